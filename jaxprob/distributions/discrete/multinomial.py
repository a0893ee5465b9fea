"""The multinomial distribution."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.constraints._discrete import Counts
from jaxprob.core.arrays import Shape
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.discrete.binomial import Binomial
from jaxprob.distributions.discrete.probs_or_logits import WithClasses
from jaxprob.distributions.discrete.sums import apportion, cross_entropy, frozen_where
from jaxprob.random.counts import multinomial
from jaxprob.special.kernels import log_multinomial, log_poisson
from jaxprob.special.logs import LOG_SQRT_2PI
from jaxprob.special.sums import max_last, sum_of_others


class Multinomial(WithClasses):
    """How n draws fall among the classes: P[X = k] = n! prod(p_i^k_i / k_i!), n = `total_count`.

    Give exactly one of `probs` and `logits`, of shape `(..., classes)`. Neither need be normalised.
    The rest of that shape broadcasts with n to the batch shape.

    >>> print(jp.Multinomial(total_count=8, probs=[1, 3]).mean())
    [2. 6.]
    """

    total_count: Parameter = parameter(constraints.nonnegative_integer, default=1)

    @property
    def support(self) -> constraints.Constraint:
        return Counts._unchecked(total=self.total_count)

    @property
    def event_shape(self) -> Shape:
        return (self._num_classes,)

    def log_prob(self, x: Any) -> Array:
        d = self
        if (logits := self._given().get("logits")) is not None:
            # So the likeliest class takes its slope from the others, which have more digits.
            d = self._with(logits=logits - max_last(logits)[..., None])
        return log_multinomial(self.total_count, jax.lax.stop_gradient(x), d.probs, d.logits)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return multinomial(key, self.total_count, self.probs, shape + self.batch_shape)

    def mean(self) -> Array:
        return self.total_count[..., None] * self.probs

    def variance(self) -> Array:
        return self.mean() * sum_of_others(self.probs)

    def mode(self) -> Array:
        probs, mean = jax.lax.stop_gradient((self.probs, self.mean()))
        return apportion(self.total_count, jnp.floor(mean), lambda k: probs / (k + 1))

    def entropy(self) -> Array:
        """The counts are independent Poissons, given their sum."""
        n = jax.lax.stop_gradient(self.total_count)
        each = Binomial._unchecked(total_count=n[..., None], probs=self.probs, logits=None)
        return _poisson_surprise(each).sum(-1) + log_poisson(n, n)


def _poisson_surprise(d: Binomial) -> Array:
    """-E[log Poisson(X; mean)]. For a large mean it is a series, good to 1 / mean^2."""
    is_large = d.mean() > jnp.finfo(d.probs.dtype).eps ** -0.5
    mean, q = jnp.where(is_large, d.mean(), 1), 1 - d.probs
    series = jnp.log(mean) / 2 + LOG_SQRT_2PI + q / 2 + (1 - q - q**2) / (12 * mean)
    d = frozen_where(is_large, d)
    summed = cross_entropy(d, d._log_mass, lambda k: log_poisson(k, d.mean()))
    return jnp.where(is_large, series, summed)

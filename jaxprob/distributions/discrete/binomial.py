"""The binomial distribution."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.constraints._discrete import WholeBetween
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.discrete.probs_or_logits import WithChance
from jaxprob.distributions.discrete.sums import entropy_by_moments
from jaxprob.distributions.tails import WithLogTail
from jaxprob.random.counts import binomial
from jaxprob.special.incomplete import log_beta_tail
from jaxprob.special.kernels import log_binomial


class Binomial(WithLogTail, WithChance):
    """The successes in n trials: P[X = k] = C(n, k) p^k (1 - p)^(n - k), where n is `total_count`.

    Give exactly one of `probs` and `logits`. It broadcasts with n to the batch shape.

    >>> print(f"{jp.Binomial(total_count=4, probs=0.5).cdf(1):.4f}")
    0.3125
    """

    total_count: Parameter = parameter(constraints.nonnegative_integer, default=1)

    @property
    def support(self) -> constraints.Constraint:
        return WholeBetween.of(0, self.total_count)

    def log_prob(self, x: Any) -> Array:
        return self._log_mass(x)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return binomial(key, self.total_count, *self._chances(), self._draw_shape(shape))

    def mean(self) -> Array:
        return self.total_count * self.probs

    def variance(self) -> Array:
        return self.total_count * jnp.multiply(*self._chances())

    def mode(self) -> Array:
        return jnp.minimum(jnp.floor((self.total_count + 1) * self.probs), self.total_count)

    def entropy(self) -> Array:
        # It counts the rarer outcome, since floats cannot tell the counts near a large n apart.
        ((name, given),) = self._given().items()
        opposite = 1 - given if name == "probs" else -given
        rarer = self._with(**{name: jnp.where(self.probs > 0.5, opposite, given)})
        return entropy_by_moments(rarer, Binomial._log_mass)

    def _log_mass(self, x: Array) -> Array:
        k, n = jax.lax.stop_gradient((x, self.total_count))
        return log_binomial(k, n - k, *self._shares())

    def _log_tail(self, x: Array, upper: Any) -> Array:
        k, n = jax.lax.stop_gradient((x, self.total_count))
        return log_beta_tail(k + 1, jnp.maximum(n - k, 1), self.logits, jnp.logical_not(upper))

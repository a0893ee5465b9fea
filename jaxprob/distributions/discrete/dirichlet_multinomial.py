"""The Dirichlet-multinomial distribution."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.constraints._discrete import Counts
from jaxprob.core.arrays import Shape
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.discrete.beta_binomial import BetaBinomial
from jaxprob.distributions.discrete.sums import apportion, cross_entropy
from jaxprob.distributions.distribution import Distribution
from jaxprob.random.counts import multinomial
from jaxprob.random.gamma import gamma
from jaxprob.special.kernels import log_dirichlet, log_multinomial, log_negative_binomial, shares_of
from jaxprob.special.logs import log_ratio
from jaxprob.special.sums import sum_of_others


class DirichletMultinomial(Distribution):
    """Multinomial counts whose probabilities are Dirichlet(concentration).

    `concentration` has the shape `(..., classes)`. The rest of that shape broadcasts with
    `total_count` to the batch shape.

    >>> print(f"{jnp.exp(jp.DirichletMultinomial([1, 1], total_count=3).log_prob([1, 2])):.2f}")
    0.25
    """

    concentration: Parameter = parameter(constraints.positive, event_ndim=1)
    total_count: Parameter = parameter(constraints.nonnegative_integer, default=1)

    @property
    def support(self) -> constraints.Constraint:
        return Counts._unchecked(total=self.total_count)

    @property
    def event_shape(self) -> Shape:
        return self.concentration.shape[-1:]

    def log_prob(self, x: Any) -> Array:
        """By Bayes' rule it is likelihood * prior / posterior at any shares: take likely ones."""
        k, a = jax.lax.stop_gradient(x), self.concentration
        p = jax.lax.stop_gradient((a + k) / (a + k).sum(-1, keepdims=True))
        update = log_dirichlet(a, p, jnp.log(p)) - log_dirichlet(a + k, p, jnp.log(p))
        return log_multinomial(self.total_count, k, p, jnp.log(p)) + update

    def sample(self, key: Any, shape: Any = ()) -> Array:
        share_key, count_key = jax.random.split(key)
        shares, _ = gamma(share_key, self.concentration, self._draw_shape(shape)).shares()
        return multinomial(count_key, self.total_count, shares, shares.shape[:-1])

    def mean(self) -> Array:
        return self.total_count[..., None] * self.concentration / self._total

    def variance(self) -> Array:
        spread = (self.total_count[..., None] + self._total) / (1 + self._total)
        return self.mean() * (sum_of_others(self.concentration) / self._total) * spread

    def mode(self) -> Array:
        """Classes whose concentration is at most 1 get nothing, unless all are such."""
        a, n = jax.lax.stop_gradient((self.concentration, self.total_count))
        largest = jax.nn.one_hot(a.argmax(-1), a.shape[-1], dtype=a.dtype)
        pull = jnp.where((a > 1).any(-1, keepdims=True), jnp.maximum(a - 1, 0), largest)
        shares = pull / pull.sum(-1, keepdims=True)
        return apportion(n, jnp.floor(n[..., None] * shares), lambda k: shares / (k + 1))

    def entropy(self) -> Array:
        """The counts are independent negative binomials of any one chance, given their sum."""
        a, n = self.concentration, jax.lax.stop_gradient(self.total_count[..., None])
        rest = jnp.maximum(sum_of_others(a), jnp.finfo(a.dtype).tiny)
        each = BetaBinomial._unchecked(concentration1=a, concentration0=rest, total_count=n)
        shares = shares_of(jax.lax.stop_gradient(log_ratio(n + 1, self._total)))
        parts = cross_entropy(each, each._log_mass, lambda k: log_negative_binomial(k, a, *shares))
        return parts.sum(-1) + log_negative_binomial(n, self._total, *shares)[..., 0]

    @property
    def _total(self) -> Array:
        return self.concentration.sum(-1, keepdims=True)

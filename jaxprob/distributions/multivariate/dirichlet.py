"""The Dirichlet distribution."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy import special

from jaxprob import constraints
from jaxprob.bijectors._vectors import ToSimplex
from jaxprob.core.arrays import Shape
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.distribution import Distribution
from jaxprob.random.gamma import gamma
from jaxprob.special.gamma_ratios import gamma_entropy
from jaxprob.special.kernels import log_dirichlet
from jaxprob.special.sums import sum_of_others


class Dirichlet(Distribution):
    """Shares that sum to 1: p(x) = prod(x_i^(a_i - 1)) / B(a), where a is the concentration.

    `concentration` has the shape `batch_shape + (n,)`, and a value is a vector of n shares.

    >>> print(jp.Dirichlet([1, 1, 2]).mean())
    [0.25 0.25 0.5 ]
    """

    concentration: Parameter = parameter(constraints.positive, event_ndim=1)
    support = constraints.simplex

    @property
    def event_shape(self) -> Shape:
        return self.concentration.shape[-1:]

    def log_prob(self, x: Any) -> Array:
        a = self.concentration
        inside = log_dirichlet(a, x, jnp.log(jnp.where(x == 0, 1, x)))
        vanishes, explodes = ((x == 0) & (a > 1)).any(-1), ((x == 0) & (a < 1)).any(-1)
        return inside + jnp.where(vanishes, -jnp.inf, 0) + jnp.where(explodes, jnp.inf, 0)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return self.sample_and_log_prob(key, shape)[0]

    def sample_and_log_prob(self, key: Any, shape: Any = ()) -> tuple[Array, Array]:
        x, log_x = gamma(key, self.concentration, self._draw_shape(shape)).shares()
        return x, log_dirichlet(self.concentration, x, log_x)

    def mean(self) -> Array:
        return self.concentration / self._total

    def variance(self) -> Array:
        return self.mean() * sum_of_others(self.mean()) / (self._total + 1)

    def mode(self) -> Array:
        """The mode, which is NaN if the density is flat or unbounded."""
        excess = self.concentration - 1
        total = excess.sum(-1, keepdims=True)
        peaked = (excess >= 0).all(-1, keepdims=True) & (total > 0)
        return jnp.where(peaked, excess / jnp.where(peaked, total, 1), jnp.nan)

    def entropy(self) -> Array:
        a, total = self.concentration, self._total[..., 0]
        parts = [gamma_entropy(c) for c in (a, total)]
        return parts[0].sum(-1) - parts[1] - (a.shape[-1] - 1) * special.digamma(total)

    @property
    def _total(self) -> Array:
        return self.concentration.sum(-1, keepdims=True)

    def _log_prob_of_unconstrained(self, z: Array) -> Array:
        log_x = ToSimplex().log_forward(z)
        return log_dirichlet(self.concentration, jnp.exp(log_x), log_x)

"""The beta distribution."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy import special

from jaxprob import constraints
from jaxprob._parameters import Parameter, parameter
from jaxprob.distributions.distribution import Distribution
from jaxprob.random import variates
from jaxprob.special.gamma_ratios import log_beta
from jaxprob.special.logistic import log_sigmoid, sigmoid
from jaxprob.special.logs import xlog1my, xlogy


class Beta(Distribution):
    """p(x) = x^(a - 1) (1 - x)^(b - 1) / B(a, b) on [0, 1].

    a is `concentration1` and b is `concentration0`. They broadcast to the batch shape, and a value
    is a scalar.

    >>> print(jp.Beta(concentration1=1, concentration0=3).mean())
    0.25
    """

    concentration1: Parameter = parameter(constraints.positive)
    concentration0: Parameter = parameter(constraints.positive)
    support = constraints.unit_interval

    def log_prob(self, x: Any) -> Array:
        a, b = self.concentration1, self.concentration0
        return xlogy(a - 1, x) + xlog1my(b - 1, x) - log_beta(a, b)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return self.sample_and_log_prob(key, shape)[0]

    def sample_and_log_prob(self, key: Any, shape: Any = ()) -> tuple[Array, Array]:
        both = jnp.stack(jnp.broadcast_arrays(self.concentration1, self.concentration0), -1)
        log_gammas = variates.log_gamma(key, both, (*self._draw_shape(shape), 2))
        logit = log_gammas[..., 0] - log_gammas[..., 1]
        return sigmoid(logit), self._log_prob_of_unconstrained(logit)

    def cdf(self, x: Any) -> Array:
        return special.betainc(self.concentration1, self.concentration0, x)

    def sf(self, x: Any) -> Array:
        cdf = self.cdf(x)  # near 0 it sees digits of x that 1 - x has lost
        mirrored = jnp.where(cdf < 0.5, 0.5, 1 - x)
        upper = special.betainc(self.concentration0, self.concentration1, mirrored)
        return jnp.where(cdf < 0.5, 1 - cdf, upper)

    def mean(self) -> Array:
        return self.concentration1 / (self.concentration1 + self.concentration0)

    def variance(self) -> Array:
        total = self.concentration1 + self.concentration0
        return self.mean() * (self.concentration0 / total) / (total + 1)

    def mode(self) -> Array:
        """The mode, which is NaN if the density is flat or has a peak at both ends."""
        a, b = self.concentration1, self.concentration0
        interior = (a > 1) & (b > 1)
        at_edge = jnp.where((jnp.maximum(a, b) < 1) | (a == b), jnp.nan, a > b)
        return jnp.where(interior, (a - 1) / jnp.where(interior, a + b - 2, 1), at_edge)

    def entropy(self) -> Array:
        a, b, digamma = self.concentration1, self.concentration0, special.digamma
        return (
            log_beta(a, b)
            - (a - 1) * digamma(a)
            - (b - 1) * digamma(b)
            + (a + b - 2) * digamma(a + b)
        )

    def _log_prob_of_unconstrained(self, z: Array) -> Array:
        a, b = self.concentration1, self.concentration0
        return (a - 1) * log_sigmoid(z) + (b - 1) * log_sigmoid(-z) - log_beta(a, b)

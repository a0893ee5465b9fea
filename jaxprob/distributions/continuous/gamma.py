"""The gamma distribution."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy import special

from jaxprob import constraints
from jaxprob._parameters import Parameter, parameter
from jaxprob.distributions.distribution import Distribution
from jaxprob.random import variates
from jaxprob.special.logs import xlogy


class Gamma(Distribution):
    """p(x) = rate^a x^(a - 1) exp(-rate x) / Gamma(a), for x >= 0, where a is the concentration.

    The parameters broadcast to the batch shape, and a value is a scalar.

    >>> print(jp.Gamma(concentration=2, rate=[1, 4]).mean())
    [2.  0.5]
    """

    concentration: Parameter = parameter(constraints.positive)
    rate: Parameter = parameter(constraints.positive, default=1.0)
    support = constraints.nonnegative

    def log_prob(self, x: Any) -> Array:
        return xlogy(self.concentration - 1, x) - self.rate * x - self._log_normaliser()

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return self.sample_and_log_prob(key, shape)[0]

    def sample_and_log_prob(self, key: Any, shape: Any = ()) -> tuple[Array, Array]:
        log_unit = variates.log_gamma(key, self.concentration, self._draw_shape(shape))
        log_x = log_unit - jnp.log(self.rate)
        return jnp.exp(log_x), self._log_prob_of_unconstrained(log_x)

    def cdf(self, x: Any) -> Array:
        return special.gammainc(self.concentration, self.rate * x)

    def sf(self, x: Any) -> Array:
        return special.gammaincc(self.concentration, self.rate * x)

    def mean(self) -> Array:
        return self.concentration / self.rate

    def variance(self) -> Array:
        return self.concentration / self.rate**2

    def mode(self) -> Array:
        return jnp.maximum(self.concentration - 1, 0) / self.rate

    def entropy(self) -> Array:
        a = self.concentration
        return a - jnp.log(self.rate) + special.gammaln(a) + (1 - a) * special.digamma(a)

    def _log_prob_of_unconstrained(self, z: Array) -> Array:
        return (self.concentration - 1) * z - self.rate * jnp.exp(z) - self._log_normaliser()

    def _log_normaliser(self) -> Array:
        return special.gammaln(self.concentration) - self.concentration * jnp.log(self.rate)

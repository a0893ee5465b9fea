"""The exponential distribution."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.distribution import Distribution
from jaxprob.random import variates
from jaxprob.special.double_logs import log_inverse_cloglog


class Exponential(Distribution):
    """The waiting time at a constant rate: p(x) = rate exp(-rate x), for x >= 0.

    The batch shape is that of `rate`, and a value is a scalar.

    >>> print(jp.Exponential(rate=[1, 4]).mean())
    [1.   0.25]
    """

    rate: Parameter = parameter(constraints.positive, default=1.0)
    support = constraints.nonnegative

    def log_prob(self, x: Any) -> Array:
        return jnp.log(self.rate) - self.rate * x

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return variates.exponential(key, self._draw_shape(shape), self._dtype) / self.rate

    def log_sf(self, x: Any) -> Array:
        return -self.rate * x

    def log_cdf(self, x: Any) -> Array:
        return log_inverse_cloglog(jnp.log(self.rate) + jnp.log(x))

    def cdf(self, x: Any) -> Array:
        return -jnp.expm1(-self.rate * x)

    def icdf(self, q: Any) -> Array:
        return -jnp.log1p(-q) / self.rate

    def isf(self, q: Any) -> Array:
        return -jnp.log(q) / self.rate

    def mean(self) -> Array:
        return 1 / self.rate

    def variance(self) -> Array:
        return self.rate**-2

    def stddev(self) -> Array:
        return 1 / self.rate

    def mode(self) -> Array:
        return jnp.zeros_like(self.rate)

    def entropy(self) -> Array:
        return 1 - jnp.log(self.rate)

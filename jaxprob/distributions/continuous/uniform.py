"""The uniform distribution."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.constraints._intervals import Interval
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.distribution import Distribution
from jaxprob.random import variates


class Uniform(Distribution):
    """p(x) = 1 / (high - low), for low <= x <= high.

    The bounds broadcast to the batch shape, and a value is a scalar.

    >>> print(jp.Uniform(low=0, high=[2, 4]).cdf(1))
    [0.5  0.25]
    """

    low: Parameter = parameter(constraints.real, default=0.0)
    high: Parameter = parameter(lambda d: constraints.greater_than(d.low), default=1.0)

    _fitted_ends = ("low", "high")

    @property
    def support(self) -> constraints.Constraint:
        return Interval._unchecked(closed=True, low=self.low, high=self.high)

    def log_prob(self, x: Any) -> Array:
        return -jnp.log(self._width)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return self.icdf(variates.uniform(key, self._draw_shape(shape), self._dtype))

    def cdf(self, x: Any) -> Array:
        return (x - self.low) / self._width

    def sf(self, x: Any) -> Array:
        return (self.high - x) / self._width

    def icdf(self, q: Any) -> Array:
        return self.low + q * self._width

    def isf(self, q: Any) -> Array:
        return self.high - q * self._width

    def mean(self) -> Array:
        return self.low / 2 + self.high / 2

    def variance(self) -> Array:
        return self._width**2 / 12

    def stddev(self) -> Array:
        return self._width / 12**0.5

    def mode(self) -> Array:
        """NaN, since no point is likelier than another."""
        return jnp.nan * self.low

    def entropy(self) -> Array:
        return jnp.log(self._width)

    @property
    def _width(self) -> Array:
        return self.high - self.low

"""The log-uniform distribution."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.constraints._intervals import Interval
from jaxprob.core.derivatives import as_if
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.distribution import Distribution
from jaxprob.random import variates
from jaxprob.special.quotients import langevin_over


class LogUniform(Distribution):
    """Uniform in log x: p(x) = 1 / (x log(high / low)), for 0 < low <= x <= high.

    The bounds broadcast to the batch shape, and a value is a scalar.

    >>> print(f"{jp.LogUniform(low=1, high=100).cdf(10):.2f}")
    0.50
    """

    low: Parameter = parameter(constraints.positive)
    high: Parameter = parameter(lambda d: constraints.greater_than(d.low))

    _fitted_ends = ("low", "high")

    @property
    def support(self) -> constraints.Constraint:
        return Interval.closed_between(self.low, self.high)

    def log_prob(self, x: Any) -> Array:
        return -jnp.log(x) - jnp.log(self._width)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return self.icdf(variates.uniform(key, self._draw_shape(shape), self._dtype))

    def cdf(self, x: Any) -> Array:
        return _log_span(self.low, x) / self._width

    def sf(self, x: Any) -> Array:
        return _log_span(x, self.high) / self._width

    def icdf(self, q: Any) -> Array:
        return jnp.exp(jnp.log(self.low) + q * self._width)

    def isf(self, q: Any) -> Array:
        return jnp.exp(jnp.log(self.high) - q * self._width)

    def mean(self) -> Array:
        return (self.high - self.low) / self._width

    def variance(self) -> Array:
        half = self._width / 2
        return self.mean() ** 2 * half**2 * langevin_over(half)

    def mode(self) -> Array:
        return self.low

    def entropy(self) -> Array:
        return jnp.log(self.low) + self._width / 2 + jnp.log(self._width)

    @property
    def _width(self) -> Array:
        return _log_span(self.low, self.high)


def _log_span(low: Array, high: Array) -> Array:
    """log(high / low) with one logarithm, also where they are close or their ratio overflows."""
    is_wide = high > 1e32 * low
    rise = jnp.where(is_wide, jnp.sqrt(high) / jnp.sqrt(low), (high - low) / low)
    return as_if(jnp.log(high) - jnp.log(low), jnp.where(is_wide, 2, 1) * jnp.log1p(rise))

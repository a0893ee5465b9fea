"""The Laplace distribution."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.tails import WithLogTail
from jaxprob.random import variates
from jaxprob.special.logs import log1mexp
from jaxprob.special.scaling import scaled


class Laplace(WithLogTail, Distribution):
    """Two exponential tails: p(x) = exp(-|x - loc| / scale) / (2 scale).

    The parameters broadcast to the batch shape, and a value is a real scalar.

    >>> print(jp.Laplace(loc=0, scale=3).variance())
    18.0
    """

    loc: Parameter = parameter(constraints.real, default=0.0)
    scale: Parameter = parameter(constraints.positive, default=1.0)
    support = constraints.real

    def log_prob(self, x: Any) -> Array:
        left, right = self._scales()
        return -self._distance(x) - jnp.log(left + right)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        left, right = self._scales()
        first, second = variates.exponential(key, (2, *self._draw_shape(shape)), self._dtype)
        return self.loc + (right * first - left * second)

    def mean(self) -> Array:
        left, right = self._scales()
        return self.loc + (right - left)

    def variance(self) -> Array:
        left, right = self._scales()
        return left**2 + right**2

    def stddev(self) -> Array:
        return jnp.hypot(*self._scales())

    def mode(self) -> Array:
        return self.loc

    def entropy(self) -> Array:
        return 1 + jnp.log(jnp.add(*self._scales()))

    def _scales(self) -> tuple[Array, Array]:
        """Of the left tail, and of the right."""
        return self.scale, self.scale

    def _distance(self, x: Array) -> Array:
        left, right = self._scales()
        below = x < self.loc
        return jnp.where(below, scaled(self.loc - x, left), scaled(x - self.loc, right))

    def _log_mass(self, above: Array) -> Array:
        left, right = self._scales()
        return -jnp.log1p(jnp.where(above, left / right, right / left))

    def _log_tail(self, x: Array, upper: Any) -> Array:
        outer = self._log_mass(x >= self.loc) - self._distance(x)
        return jnp.where((x >= self.loc) == upper, outer, log1mexp(outer))

    def _solve_tail(self, log_q: Array, upper: Array) -> Array:
        above = (log_q < self._log_mass(upper)) == upper
        distance = self._log_mass(above) - jnp.where(above == upper, log_q, log1mexp(log_q))
        left, right = self._scales()
        return self.loc + distance * jnp.where(above, right, -left)

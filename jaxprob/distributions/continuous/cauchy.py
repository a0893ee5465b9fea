"""The Cauchy distribution."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.distribution import Distribution
from jaxprob.random import variates
from jaxprob.special.logs import LOG_PI, log1p_square


class Cauchy(Distribution):
    """Tails too heavy for a mean: p(x) = 1 / (pi scale (1 + z^2)), where z = (x - loc) / scale.

    The parameters broadcast to the batch shape, and a value is a real scalar.

    >>> print(f"{jp.Cauchy(loc=0, scale=2).cdf(2):.2f}")
    0.75
    """

    loc: Parameter = parameter(constraints.real, default=0.0)
    scale: Parameter = parameter(constraints.positive, default=1.0)
    support = constraints.real

    def log_prob(self, x: Any) -> Array:
        return -log1p_square(x - self.loc, self.scale) - (jnp.log(self.scale) + LOG_PI)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return self.loc + self.scale * variates.cauchy(key, self._draw_shape(shape), self._dtype)

    def cdf(self, x: Any) -> Array:
        return jnp.arctan2(self.scale, self.loc - x) / math.pi

    def sf(self, x: Any) -> Array:
        return jnp.arctan2(self.scale, x - self.loc) / math.pi

    def icdf(self, q: Any) -> Array:
        return self.loc - self.scale * cot_pi(q)

    def isf(self, q: Any) -> Array:
        return self.loc + self.scale * cot_pi(q)

    def mean(self) -> Array:
        return jnp.nan * self.loc

    def variance(self) -> Array:
        return jnp.nan * self.scale

    def mode(self) -> Array:
        return self.loc

    def entropy(self) -> Array:
        return jnp.log(4 * math.pi * self.scale)


def cot_pi(q: Array) -> Array:
    """cot(pi q) for 0 < q < 1, with each angle measured from the nearest zero of its sine."""
    return jnp.sin(math.pi * (0.5 - q)) / jnp.sin(math.pi * jnp.where(q < 0.5, q, 1 - q))

"""The half-Cauchy distribution."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.continuous.cauchy import cot_pi
from jaxprob.distributions.distribution import Distribution
from jaxprob.random import variates
from jaxprob.special.logs import LOG_2, LOG_PI, log1p_square


class HalfCauchy(Distribution):
    """|X| for a centred Cauchy X: p(x) = 2 / (pi scale (1 + (x / scale)^2)), for x >= 0.

    The batch shape is that of `scale`, and a value is a scalar.

    >>> print(f"{jp.HalfCauchy(scale=5).icdf(0.5):.1f}")
    5.0
    """

    scale: Parameter = parameter(constraints.positive, default=1.0)
    support = constraints.nonnegative

    def log_prob(self, x: Any) -> Array:
        return -log1p_square(x, self.scale) - (jnp.log(self.scale) + (LOG_PI - LOG_2))

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return self.scale * jnp.abs(variates.cauchy(key, self._draw_shape(shape), self._dtype))

    def cdf(self, x: Any) -> Array:
        return jnp.arctan2(x, self.scale) * (2 / math.pi)

    def sf(self, x: Any) -> Array:
        return jnp.arctan2(self.scale, x) * (2 / math.pi)

    def icdf(self, q: Any) -> Array:
        return self.scale * jnp.sin(math.pi / 2 * q) / jnp.sin(math.pi / 2 * (1 - q))

    def isf(self, q: Any) -> Array:
        return self.scale * cot_pi(q / 2)

    def mean(self) -> Array:
        return jnp.full_like(self.scale, jnp.inf)

    def variance(self) -> Array:
        return jnp.full_like(self.scale, jnp.inf)

    def mode(self) -> Array:
        return jnp.zeros_like(self.scale)

    def entropy(self) -> Array:
        return jnp.log(2 * math.pi * self.scale)

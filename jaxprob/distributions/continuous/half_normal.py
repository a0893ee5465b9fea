"""The half-normal distribution."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy import special

from jaxprob import constraints
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.distribution import Distribution
from jaxprob.random import variates
from jaxprob.special.logs import LOG_2, LOG_SQRT_2PI, log1m
from jaxprob.special.normal_tail import log_ndtr


class HalfNormal(Distribution):
    """|X| for a centred normal X: p(x) = sqrt(2 / pi) exp(-(x / scale)^2 / 2) / scale, x >= 0.

    The batch shape is that of `scale`, and a value is a scalar.

    >>> print(f"{jp.HalfNormal(scale=1).cdf(1.96):.3f}")
    0.950
    """

    scale: Parameter = parameter(constraints.positive, default=1.0)
    support = constraints.nonnegative

    def log_prob(self, x: Any) -> Array:
        return -0.5 * (x / self.scale) ** 2 - (jnp.log(self.scale) + (LOG_SQRT_2PI - LOG_2))

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return self.scale * jnp.abs(variates.normal(key, self._draw_shape(shape), self._dtype))

    def cdf(self, x: Any) -> Array:
        return special.erf(x / self.scale / math.sqrt(2))

    def log_sf(self, x: Any) -> Array:
        cdf = self.cdf(x)
        return jnp.where(cdf < 0.5, log1m(cdf), LOG_2 + log_ndtr(-x / self.scale))

    def icdf(self, q: Any) -> Array:
        return self.scale * math.sqrt(2) * special.erfinv(q)

    def isf(self, q: Any) -> Array:
        return -self.scale * special.ndtri(q / 2)

    def mean(self) -> Array:
        return self.scale * math.sqrt(2 / math.pi)

    def variance(self) -> Array:
        return self.scale**2 * (1 - 2 / math.pi)

    def stddev(self) -> Array:
        return self.scale * math.sqrt(1 - 2 / math.pi)

    def mode(self) -> Array:
        return jnp.zeros_like(self.scale)

    def entropy(self) -> Array:
        return jnp.log(self.scale) + LOG_SQRT_2PI - LOG_2 + 0.5

"""The skew-normal distribution."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special

from jaxprob import constraints
from jaxprob.core.derivatives import custom_jvp
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.tails import WithLogTail
from jaxprob.random import variates
from jaxprob.special.bisection import first_float_where
from jaxprob.special.elementwise import elementwise
from jaxprob.special.log_concave import log_integral
from jaxprob.special.logs import LOG_2, LOG_PI, LOG_SQRT_2PI, log1mexp, log_add, log_sub
from jaxprob.special.normal_tail import log_ndtr


class SkewNormal(WithLogTail, Distribution):
    """p(x) = 2 phi(z) Phi(c z) / scale, where z = (x - loc) / scale, and c is the concentration.

    A positive c skews it to the right. The parameters broadcast to the batch shape.

    >>> print(f"{jp.SkewNormal(loc=0, scale=1, concentration=1).cdf(0):.2f}")
    0.25
    """

    loc: Parameter = parameter(constraints.real, default=0.0)
    scale: Parameter = parameter(constraints.positive, default=1.0)
    concentration: Parameter = parameter(constraints.real, default=0.0)
    support = constraints.real

    def log_prob(self, x: Any) -> Array:
        return _log_density(self.concentration, (x - self.loc) / self.scale) - jnp.log(self.scale)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        first, second = variates.normal(key, (2, *self._draw_shape(shape)), self._dtype)
        c = self.concentration
        return self.loc + self.scale * (c * jnp.abs(first) + second) / jnp.hypot(1, c)

    def mean(self) -> Array:
        return self.loc + self.scale * self._shift

    def variance(self) -> Array:
        return self.scale**2 * (1 - self._shift**2)

    def mode(self) -> Array:
        return self.loc + self.scale * _peak(self.concentration)

    def entropy(self) -> Array:
        """-E[log 2 Phi(c Z)] is an integral over w = c z, by the trapezoidal rule."""
        c, grid = self.concentration, np.arange(-10, 10, 0.1).astype(self._dtype)
        z = grid.reshape(-1, *[1] * c.ndim) / jnp.hypot(1, c)
        mean_log = (jnp.exp(_log_density(c, z)) * log_ndtr(c * z)).sum(0) * 0.1 / jnp.hypot(1, c)
        return jnp.log(self.scale) + LOG_SQRT_2PI + 0.5 - LOG_2 - mean_log

    def _from_moments(self, mean: Array, sd: Array, skewness: Array) -> dict[str, Array]:
        """The likelihood is stationary at c = 0, so no fit crosses to the other sign."""
        offset = jnp.cbrt(2 * skewness.clip(-0.95, 0.95) / (4 - math.pi))  # in standard deviations
        return {
            "loc": mean - sd * offset,
            "scale": sd * jnp.hypot(1, offset),
            "concentration": offset / jnp.sqrt(2 / math.pi * (1 + offset**2) - offset**2),
        }

    @property
    def _shift(self) -> Array:
        return math.sqrt(2 / math.pi) * self.concentration / jnp.hypot(1, self.concentration)

    def _log_tail(self, x: Array, upper: Any) -> Array:
        way = jnp.where(upper, -1, 1)
        z = way * (x - self.loc) / self.scale
        return _log_cdf(*jnp.broadcast_arrays(way * self.concentration, z))


def _log_density(c: Array, z: Array) -> Array:
    return LOG_2 - LOG_SQRT_2PI - z**2 / 2 + log_ndtr(c * z)


@elementwise
def _peak(c: Array) -> Array:
    """Bisection finds it, and Newton's steps from there give it its derivatives."""

    def slope(c: Array, z: Array) -> Array:
        return jax.jvp(lambda z: _log_density(c, z), (z,), (jnp.ones_like(z),))[1]

    z = first_float_where(lambda z: slope(jax.lax.stop_gradient(c), jnp.clip(z, -1, 1)) <= 0, c)
    for _ in range(2):
        z -= jnp.divide(*jax.jvp(lambda z: slope(c, z), (z,), (jnp.ones_like(z),)))
    return z


@custom_jvp
def _log_cdf(c: Array, z: Array) -> Array:
    """Owen's function gives the light tail, beyond |z|, as an integral with no difference in it."""
    start = jnp.arcsinh(jnp.abs(c))

    def exponent(t: Array) -> Array:
        bend = jnp.log1p(2 * jnp.sinh(t / 2) ** 2 + jnp.tanh(start) * jnp.sinh(t))
        return -(z * jnp.sinh(2 * start + t)) * (z * jnp.sinh(t)) / 2 - bend

    front = -((z * jnp.hypot(1, c)) ** 2) / 2 - jnp.log(jnp.hypot(1, c)) - LOG_PI
    light = jnp.where(front == -jnp.inf, front, front + log_integral(exponent, jnp.ones_like(z)))
    heavy = log_sub(LOG_2 + log_ndtr(-jnp.abs(z)), light)
    inner = log_add(light, jnp.log(special.erf(jnp.abs(z) / math.sqrt(2))))
    right = jnp.where(c < 0, log1mexp(light), jnp.where(inner < -1, inner, log1mexp(heavy)))
    return jnp.where(z > 0, right, jnp.where(c < 0, heavy, light))


@_log_cdf.defjvp
def _log_cdf_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (c, z), (dc, dz), result = primals, tangents, _log_cdf(*primals)
    finite = jnp.where(result == -jnp.inf, 0, result)
    by_c = jnp.exp(-(z**2) * (1 + c**2) / 2 - LOG_PI - jnp.log1p(c**2) - finite)
    return result, jnp.exp(_log_density(c, z) - finite) * dz - by_c * dc

"""The logarithm of the normal cdf."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import special

from jaxprob.core.derivatives import custom_jvp
from jaxprob.special.logs import LOG_SQRT_2PI, log1mexp

_FAR = 8.0  # erfc is still far from underflow here, and the fraction has converged
_TERMS = 16


def _far_hazard(t: Array) -> Array:
    """phi(t) / P[Z > t] for t >= _FAR, by Laplace's fraction t + 1 / (t + 2 / (t + ...))."""
    result = t
    for k in range(_TERMS, 0, -1):
        result = t + k / result
    return result


@custom_jvp
def log_ndtr(z: Array) -> Array:
    """log P[Z <= z] for a standard normal Z."""
    smaller_tail = special.erfc(jnp.abs(z) / math.sqrt(2)) / 2
    far = -z * (z / 2) - LOG_SQRT_2PI - jnp.log(_far_hazard(-z))
    near = jnp.where(z > 0, jnp.log1p(-smaller_tail), jnp.log(smaller_tail))
    return jnp.where(z < -_FAR, far, near)


@log_ndtr.defjvp
def _log_ndtr_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (z,), (dz,) = primals, tangents
    is_far = z < -_FAR
    near = jnp.where(is_far, 0, z)
    near_slope = jnp.exp(-(near**2) / 2 - LOG_SQRT_2PI - log_ndtr(near))
    return log_ndtr(z), jnp.where(is_far, _far_hazard(jnp.where(is_far, -z, _FAR)), near_slope) * dz


def invert_log_ndtr(log_q: Array) -> Array:
    """The z at which log P[Z <= z] is `log_q`, without derivatives."""
    smaller = jnp.minimum(log_q, log1mexp(log_q))
    z = -jnp.sqrt(-2 * smaller - jnp.log(-4 * math.pi * smaller))
    z = jnp.where(smaller > -60, special.ndtri(jnp.exp(smaller)), z)
    for _ in range(2):  # Newton's steps
        value, slope = jax.jvp(log_ndtr, (z,), (jnp.ones_like(z),))
        z -= jnp.where(smaller > -60, 0, (value - smaller) / slope)
    return jnp.where(log_q > smaller, -z, z)

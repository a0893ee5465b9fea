"""The modified Bessel function of order 0."""

import itertools
import operator

import jax.numpy as jnp
from jax import Array
from jax.scipy import special

from jaxprob.special.logs import LOG_SQRT_2PI
from jaxprob.special.quotients import polynomial

_LARGE = 25.0
_HANKEL = list(
    itertools.accumulate(((2 * k - 1) ** 2 / (8 * k) for k in range(1, 21)), operator.mul)
)


def log_i0e(x: Array) -> Array:
    """log(I0(x) exp(-x)), for x >= 0.

    JAX's slope is I1 / I0 - 1, which cancels for a large x. There it is Hankel's series.
    """
    large = x > _LARGE
    far = jnp.where(large, x, _LARGE)
    series = jnp.log1p(polynomial(_HANKEL, 1 / far) / far) - jnp.log(far) / 2 - LOG_SQRT_2PI
    # JAX takes |x|, whose slope at 0 is not the one from the right.
    small = jnp.where(x < 1e-3, x, 0)
    near = jnp.log1p(small**2 / 4 * (1 + small**2 / 16)) - small
    middle = jnp.log(special.i0e(jnp.where(x < 1e-3, 1, x)))
    return jnp.where(large, series, jnp.where(x < 1e-3, near, middle))

"""The mean log slope of tanh under a normal, which is what squashing takes from its entropy."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.special.log_concave import legendre_rule
from jaxprob.special.logs import LOG_2, LOG_SQRT_2PI

_WIDTHS, _FLAT = 8.5, 18.0  # beyond which the normal, and softplus(-2 x), are below any rounding


def mean_log_slope_of_tanh(loc: Array, scale: Array) -> Array:
    """E[log(1 - tanh(x)^2)] = 2 (log 2 - E|x| - E[softplus(-2 |x|)]), for x ~ Normal(loc, scale).

    E|x| has a formula. The rest is smooth on either side of 0, and is integrated on each, over
    just the stretch on which neither it nor the normal vanishes. So any scale has its digits.
    """
    ratio = loc / scale
    size = 2 * scale * _bell(ratio) + loc * jax.lax.erf(ratio / math.sqrt(2))
    return 2 * (LOG_2 - size - _above_zero(loc, scale) - _above_zero(-loc, scale))


def _above_zero(loc: Array, scale: Array) -> Array:
    nodes, weights = (x.astype(loc.dtype) for x in legendre_rule(48))
    loc, scale = loc[..., None], scale[..., None]
    low, high = (jnp.clip((end - loc) / scale, -_WIDTHS, _WIDTHS) for end in (0, _FLAT))
    z = low + (high - low) * nodes
    return ((high - low) * weights * _bell(z) * jax.nn.softplus(-2 * (loc + scale * z))).sum(-1)


def _bell(z: Array) -> Array:
    return jnp.exp(-(z**2) / 2 - LOG_SQRT_2PI)

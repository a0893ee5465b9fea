"""Between log p and log(-log(1 - p)), for any p that has a logarithm."""

import jax.numpy as jnp
from jax import Array

from jaxprob.special.logs import log1mexp

_TINY = -40.0  # below this logarithm, -log(1 - p) is p in any precision


def cloglog_of_log(log_p: Array) -> Array:
    """log(-log(1 - p))."""
    is_tiny = log_p < _TINY
    return jnp.where(is_tiny, log_p, jnp.log(-log1mexp(jnp.where(is_tiny, -1, log_p))))


def log_inverse_cloglog(x: Array) -> Array:
    """log(1 - exp(-exp(x)))."""
    is_tiny = x < _TINY
    return jnp.where(is_tiny, x, log1mexp(-jnp.exp(jnp.where(is_tiny, 0, jnp.minimum(x, 10)))))

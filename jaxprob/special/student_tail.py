"""The density and the tails of Student's t distribution."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob.special.gamma_ratios import log_gamma_half_step
from jaxprob.special.incomplete import invert_beta_tail, log_beta_tail
from jaxprob.special.logs import LOG_2, LOG_SQRT_2PI, log1mexp, log1p_square, log_ratio


def student_log_density(df: Array, x: Array, scale: Any = 1.0) -> Array:
    log_normaliser = jnp.log(scale) + LOG_SQRT_2PI - log_gamma_half_step(df / 2)
    return -(df + 1) / 2 * log1p_square(x, scale * jnp.sqrt(df)) - log_normaliser


def log_folded_tail(df: Array, x: Array, scale: Array, upper: Any) -> Array:
    """A tail of |T| at x / scale > 0, since T^2 / (df + T^2) is Beta(1/2, df/2)."""
    logit = 2 * log_ratio(x, scale * jnp.sqrt(df))
    return log_beta_tail(jnp.full_like(df, 0.5), df / 2, logit, upper)


def invert_folded_tail(df: Array, log_q: Array, upper: Any) -> Array:
    """log |t|, without derivatives."""
    return (invert_beta_tail(jnp.full_like(df, 0.5), df / 2, log_q, upper) + jnp.log(df)) / 2


def student_log_cdf(df: Array, x: Array, scale: Array) -> Array:
    """log P[T <= x / scale]. At the centre, where log |x| has no slope, it is a Taylor series."""
    central = (x / scale) ** 2 * (1 + 1 / df) < jnp.finfo(x.dtype).eps ** 0.5
    z = jnp.where(central, x, 0) / scale
    rise = jnp.exp(student_log_density(df, 0 * z)) * z * (1 - z**2 * (1 + 1 / df) / 6)
    beyond = log_folded_tail(df, jnp.where(central, scale, jnp.abs(x)), scale, True) - LOG_2
    return jnp.where(central, jnp.log(0.5 + rise), jnp.where(x < 0, beyond, log1mexp(beyond)))

"""The cdf of Student's t distribution."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.scipy import special

from jaxprob.special.gamma_ratios import log_gamma_half_step
from jaxprob.special.logs import LOG_SQRT_2PI, log1p_square


def student_log_density(df: Array, x: Array, scale: Any = 1.0) -> Array:
    log_normaliser = jnp.log(scale) + LOG_SQRT_2PI - log_gamma_half_step(df / 2)
    return -(df + 1) / 2 * log1p_square(x, scale * jnp.sqrt(df)) - log_normaliser


@jax.custom_jvp
def student_cdf(df: Array, z: Array) -> Array:
    """P[T <= z]. Each branch hands the incomplete beta function the argument that is not near 1."""
    ratio = z**2 / df
    centre = 1 - special.betainc(0.5, df / 2, 1 / (1 + 1 / ratio))
    tail = special.betainc(df / 2, 0.5, 1 / (1 + ratio))
    beyond_overflow = 2 * jnp.exp(student_log_density(df, z) + jnp.log(jnp.abs(z) / df))
    both_tails = jnp.where(ratio > 1e20, beyond_overflow, jnp.where(centre > 0.3, centre, tail))
    return jnp.where(z < 0, both_tails / 2, 1 - both_tails / 2)


def _student_cdf_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (df, z), (d_df, dz) = primals, tangents
    if not isinstance(d_df, SymbolicZero):
        raise NotImplementedError("StudentT's cdf has no derivative with respect to df.")
    return student_cdf(df, z), jnp.exp(student_log_density(df, z)) * dz


student_cdf.defjvp(_student_cdf_jvp, symbolic_zeros=True)

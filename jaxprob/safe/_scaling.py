"""Exact scaling by powers of two, which keeps long products inside the float range."""

import jax
import jax.numpy as jnp
from jax import Array


def binary_exponent(x: Array) -> Array:
    """The integer e that puts |x| / 2^e in [1/2, 1). It is 0 for zero, inf and NaN."""
    x = jax.lax.stop_gradient(x)
    return jnp.where(jnp.isfinite(x) & (x != 0), jnp.frexp(x)[1], 0)


def times_power_of_two(x: Array, exponent: Array) -> Array:
    """x * 2^exponent, exactly and linearly in x, even where 2^exponent is out of range."""
    info = jnp.finfo(x.dtype)
    for _ in range(3):  # three finite factors span every ratio of two floats
        part = jnp.clip(exponent, info.minexp, info.maxexp - 1)
        bits = (part + info.maxexp - 1).astype(f"int{info.bits}") << info.nmant
        # The barrier keeps the compiler from merging constant factors into one that overflows.
        x = jax.lax.optimization_barrier(x * jax.lax.bitcast_convert_type(bits, x.dtype))
        exponent = exponent - part
    return x

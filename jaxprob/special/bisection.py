"""Exact inversion of a monotone function, in a fixed number of steps."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.core import loops


def first_float_where(holds: Callable[[Array], Array], like: Array) -> Array:
    """For each element, the smallest float at which `holds` is true, if it stays true above.

    Floats are ordered like their bit patterns, so one halving per bit needs no bracket and no
    tolerance. The result has the shape and dtype of `like`.
    """
    info = jnp.finfo(like.dtype)
    integer = f"int{info.bits}"

    def to_float(rank: Array) -> Array:
        return jnp.sign(rank) * jax.lax.bitcast_convert_type(jnp.abs(rank), like.dtype)

    def halve(_: Any, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = (low & high) + ((low ^ high) >> 1)  # their mean, without overflow
        above = holds(to_float(middle))
        return jnp.where(above, low, middle), jnp.where(above, middle, high)

    top = jax.lax.bitcast_convert_type(jnp.full_like(like, jnp.inf), integer)
    return to_float(loops.fori_loop(info.bits, halve, (-top, top))[1])

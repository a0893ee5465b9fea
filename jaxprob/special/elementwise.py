"""Derivatives of any order, in any mode, for an element-wise function that has a loop in it."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxprob.core.derivatives import custom_jvp
from jaxprob.tracing.jaxprs import pick, replace


def elementwise(f: Callable[..., Any]) -> Callable[..., Any]:
    """Differentiate `f` by its partial derivatives, which forward mode gives in one more pass.

    So `f` may use `while_loop`, no iteration is stored, and a NaN in a branch that `where` drops
    does no harm. The arguments broadcast. Those that are not floats are held fixed.
    """
    function = custom_jvp(f)

    def jvp(args: Any, tangents: Any) -> Any:
        moving = [type(t) is not SymbolicZero and t.dtype != jax.dtypes.float0 for t in tangents]

        def with_slopes(*args: Array) -> Any:
            points = pick(moving, args)

            def along(axis: Array) -> Any:
                units = [jnp.full_like(x, axis == i) for i, x in enumerate(points)]
                return jax.jvp(lambda *moved: f(*replace(moving, args, moved)), points, units)

            return jax.vmap(along, out_axes=(None, 0))(jnp.arange(len(points)))

        def change(slopes: Array) -> Any:
            return sum(slope * t for slope, t in zip(slopes, pick(moving, tangents), strict=True))

        value, slopes = elementwise(with_slopes)(*args)
        return value, jax.tree.map(change, slopes)

    function.defjvp(jvp, symbolic_zeros=True)
    return functools.wraps(f)(lambda *args: function(*jnp.broadcast_arrays(*args)))

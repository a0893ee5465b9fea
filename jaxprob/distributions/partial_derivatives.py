"""Differentiate the log density of a scalar family by its partial derivatives.

On a CPU, the time of a cheap formula goes into the arrays that XLA writes between its loops.
Reverse mode writes one for every use of every parameter. A partial derivative, taken in forward
mode, is one loop for each parameter. The edges are selected afterwards, in the same loop, so
nothing that the formula does outside the support can reach a derivative of any order.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxprob.core.derivatives import custom_jvp

Formula = Callable[[list[Array]], Array]


def with_slopes(value: Array, formula: Callable[..., Array], *args: Any) -> Array:
    """`value`, with the derivatives of `formula(*args)`: but 0 where it is -inf, and NaN at NaN.

    Each element of the formula's result may depend on one element of each leaf only.
    """
    leaves, structure = jax.tree.flatten(args)
    return _derivative(lambda xs: formula(*jax.tree.unflatten(structure, xs)), 0, value, leaves)


@functools.partial(custom_jvp, nondiff_argnums=(0, 1))
def _derivative(formula: Formula, order: int, value: Array, leaves: list[Array]) -> Array:
    if order == 0:
        return value
    slope = jnp.where(jnp.isnan(value), value, formula(leaves).astype(value.dtype))
    return jnp.where(value == -jnp.inf, 0, slope)


def _jvp(formula: Formula, order: int, args: Any, tangents: Any) -> tuple[Array, Array]:
    result = _derivative(formula, order, *args)
    changes = [
        _derivative(_partial(formula, i), order + 1, *args) * tangent.astype(result.dtype)
        for i, tangent in enumerate(tangents[1])
        if type(tangent) is not SymbolicZero and tangent.dtype != jax.dtypes.float0
    ]
    return result, functools.reduce(jnp.add, changes) if changes else jnp.zeros_like(result)


_derivative.defjvp(_jvp, symbolic_zeros=True)


def _partial(formula: Formula, i: int) -> Formula:
    def slope(leaves: list[Array]) -> Array:
        def moved(leaf: Array) -> Array:
            return formula([*leaves[:i], leaf, *leaves[i + 1 :]])

        return jax.jvp(moved, (leaves[i],), (jnp.ones_like(leaves[i]),))[1]

    return slope

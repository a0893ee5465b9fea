"""JAX's loops, for formulas that may run inside `shard_map`.

There a value's type says over which devices it varies, and a loop's carry must keep its type. So
one that starts as a constant is first marked as varying in the way that the loop will make it.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name

T = TypeVar("T")
Y = TypeVar("Y")

ANY_OPEN = "whether any element of a jaxprob loop is open"


def while_loop(goes_on: Callable[[T], Any], body: Callable[[T], T], start: T) -> T:
    start = _settled(body, start)
    if jax.sharding.get_abstract_mesh().manual_axes:
        start = varying_like(start, goes_on(start))
    return lax.while_loop(goes_on, body, _settled(body, start))


def varying_like(tree: T, like: Array) -> T:
    """`vmap` makes a selection of a loop or a branch, whose operands then vary as its test does."""
    axes = _axes(jax.typeof(like))
    return jax.tree.map(lambda x: _varying_over(x, axes - _axes(jax.typeof(x))), tree)


def while_any(is_open: Callable[[T], Array], body: Callable[[T], T], start: T) -> T:
    """Until no element is open. `body` must leave the result of a closed one as it is.

    So no element depends on another through the number of steps, which the trace is marked to show.
    """
    return while_loop(lambda state: checkpoint_name(is_open(state).any(), ANY_OPEN), body, start)


def fori_loop(count: int, body: Callable[[Any, T], T], start: T) -> T:
    return lax.fori_loop(0, count, body, _settled(lambda carry: body(0, carry), start))


def scan(
    step: Callable[[T, Any], tuple[T, Y]], start: T, xs: Any, reverse: bool = False
) -> tuple[T, Y]:
    def body(carry: T) -> T:
        return step(carry, jax.tree.map(lambda x: x.sum(0, dtype=x.dtype), xs))[0]

    return lax.scan(step, _settled(body, start), xs, reverse=reverse)


def _settled(body: Callable[[T], T], carry: T) -> T:
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return carry
    while True:
        leaves, structure = jax.tree.flatten(carry)
        after = jax.make_jaxpr(body)(carry).out_avals
        lacking = [
            _axes(new) - _axes(jax.typeof(old)) for old, new in zip(leaves, after, strict=True)
        ]
        if not any(lacking):
            return carry
        carry = jax.tree.unflatten(structure, map(_varying_over, leaves, lacking))


def _axes(aval: Any) -> frozenset[str]:
    return aval.manual_axis_type.varying


def _varying_over(x: Array, axes: frozenset[str]) -> Array:
    return lax.pcast(x, tuple(axes), to="varying") if axes else x

"""Loops that JAX compiles inside a trace, and that Python runs outside one."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxprob._arrays import is_inside_trace, is_traced

T = TypeVar("T")


def repeat_while(goes_on: Callable[[T], Any], body: Callable[[T], T], carry: T) -> T:
    while not (is_traced(carry) or is_inside_trace()):
        if not goes_on(carry):
            return carry
        carry = body(carry)
    return jax.lax.while_loop(goes_on, body, carry)


def scan(step: Callable[[T, Any], tuple[T, Any]], carry: T, count: int) -> tuple[T, Any]:
    """`lax.scan` over the numbers below `count`."""
    if is_traced(carry) or is_inside_trace():
        return jax.lax.scan(step, carry, jnp.arange(count, dtype=np.int32))
    outputs = []
    for number in np.arange(count, dtype=np.int32):
        carry, output = step(carry, number)
        outputs.append(output)
    return carry, jax.tree.map(lambda *rows: np.stack(rows), *outputs)


def write_at(array: Any, part: Any, start: Any) -> Any:
    if is_traced(array, part, start):
        return jax.lax.dynamic_update_slice_in_dim(array, part, start, 0)
    return np.concatenate([array[:start], part, array[start + len(part) :]])


def on_host(tree: T) -> T:
    """NumPy arrays, unless they are traced: JAX would compile every operation on them."""
    return tree if is_traced(tree) else jax.device_get(tree)

"""`vmap` in bounded memory."""

import math
from collections.abc import Callable
from typing import TypeVar

import jax

from jaxprob.core.arrays import PyTree, Shape

X = TypeVar("X")
Y = TypeVar("Y")

# Calls in one block are vectorised. The blocks take turns, which bounds the memory for temporaries.
_LARGEST_BLOCK = 64


def map_at_once(f: Callable[[X], Y], inputs: X, size: int) -> Y:
    """`vmap`, or a loop if `f` holds a callback that has no rule for it."""
    try:
        return jax.vmap(f, axis_size=size)(inputs)
    except NotImplementedError:
        return jax.lax.scan(lambda _, x: (None, f(x)), None, inputs, size)[1]


def map_in_blocks(f: Callable[[X], Y], inputs: X, shape: Shape, at_once: int | None = None) -> Y:
    """Map `f` over the leading `shape` of every leaf of `inputs`, at most so many `at_once`."""
    if shape == ():
        return f(inputs)
    count = math.prod(shape)
    if jax.export.is_symbolic_dim(count):  # which cannot be cut into blocks
        for size in reversed(shape):
            f = jax.vmap(f, axis_size=size)
        return f(inputs)
    most = min(at_once or _LARGEST_BLOCK, _LARGEST_BLOCK)
    block = max(size for size in range(1, most + 1) if count % size == 0)

    def reshape(tree: PyTree, ndim: int, new: Shape) -> PyTree:
        return jax.tree.map(lambda leaf: leaf.reshape(new + leaf.shape[ndim:]), tree)

    blocks = reshape(inputs, len(shape), (count // block, block))
    _, outputs = jax.lax.scan(
        lambda _, x: (None, map_at_once(f, x, block)), None, blocks, count // block
    )
    return reshape(outputs, 2, shape)

"""`vmap` in bounded memory."""

import math
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.core.arrays import Shape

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
    steps = max(-(-count // min(at_once or _LARGEST_BLOCK, _LARGEST_BLOCK)), 1)
    block = -(-count // steps)

    def in_blocks(leaf: Array) -> Array:
        """The last one is filled up with copies of the first element."""
        rows = leaf.reshape(count, *leaf.shape[len(shape) :])
        if spare := steps * block - count:
            rows = jnp.concatenate([rows, jnp.broadcast_to(rows[:1], (spare, *rows.shape[1:]))])
        return rows.reshape(steps, block, *rows.shape[1:])

    def joined(leaf: Array) -> Array:
        return leaf.reshape(steps * block, *leaf.shape[2:])[:count].reshape(shape + leaf.shape[2:])

    blocks = jax.tree.map(in_blocks, inputs)
    _, outputs = jax.lax.scan(lambda _, x: (None, map_at_once(f, x, block)), None, blocks, steps)
    return jax.tree.map(joined, outputs)

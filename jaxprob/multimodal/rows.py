"""A function of one point, applied to any number of them by one compiled program."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import PyTree, gathered
from jaxprob.targets.target import Target
from jaxprob.tracing.staging import traced_once

_MOST_ROWS, _MOST_NUMBERS = 256, 2**18  # in one call


def over_rows(f: Callable[[Target, PyTree], PyTree], target: Target) -> Callable[[PyTree], PyTree]:
    """`f(target, row)` for the rows of NumPy arrays. Nothing is traced until the first call."""
    room = int(np.clip(_MOST_NUMBERS // max(target.size, 1), 1, _MOST_ROWS))
    program = traced_once(functools.partial(_first_rows, f))

    def apply(rows: PyTree) -> PyTree:
        total, parts = len(jax.tree.leaves(rows)[0]), []
        for start in range(0, total, room):
            count = min(total - start, room)
            part = jax.tree.map(functools.partial(_padded, start, room, target.dtype), rows)
            found = jax.device_get(gathered(program(target, part, np.int32(count))))
            parts.append(jax.tree.map(lambda x, count=count: x[:count], found))
        return jax.tree.map(lambda *xs: np.concatenate(xs), *parts)

    return apply


def _padded(start: int, room: int, dtype: np.dtype, rows: np.ndarray) -> np.ndarray:
    padded, part = np.zeros((room, *rows.shape[1:]), dtype), rows[start : start + room]
    padded[: len(part)] = part
    return padded


def _first_rows(
    f: Callable[[Target, PyTree], PyTree], target: Target, rows: PyTree, count: Array
) -> PyTree:
    @jax.jit  # so that it is traced once
    @target.compact
    def of_row(i: Array) -> PyTree:
        return f(target, jax.tree.map(lambda x: x[i], rows))

    def add(i: Array, results: PyTree) -> PyTree:
        return jax.tree.map(lambda so_far, x: so_far.at[i].set(x), results, of_row(i))

    room = len(jax.tree.leaves(rows)[0])
    blank = jax.tree.map(lambda x: jnp.zeros((room, *x.shape), x.dtype), of_row.eval_shape(count))
    return jax.lax.fori_loop(np.int32(0), count, add, blank)

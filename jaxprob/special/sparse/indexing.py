"""Reading and adding at places that are known while tracing.

A gather's gradient is a scatter, and neither fuses with the arithmetic around it. So places that
are all the same, or that make a few ranges, become a broadcast or slices.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import take

_MOST_RANGES = 6
_MOST_ROWS = 10  # of places, that are looked at one by one


def read_at(vector: Array, places: np.ndarray) -> Array:
    """vector[places], for one row of places or several."""
    if places.ndim == 2 and len(places) <= _MOST_ROWS and all(map(_is_regular, places)):
        return jnp.stack([read_at(vector, row) for row in places])
    if places.ndim == 2 or not _is_regular(places):
        return take(vector, places.astype(np.int32))
    if _is_constant(places):
        return jnp.broadcast_to(vector[places[0]], places.shape)
    return jnp.concatenate([vector[run[0] : run[-1] + 1] for run in _ranges(places)])


def add_at(vector: Array, places: np.ndarray, values: Array) -> Array:
    """vector.at[places].add(values), for rows of places."""
    if len(places) > _MOST_ROWS:
        return _scattered(vector, places, values)
    for row, own in zip(places, jnp.unstack(values), strict=True):
        if _is_constant(row):
            row, own = row[:1], own.sum(keepdims=True)
        if len(_ranges(row)) == 1:
            vector += jnp.pad(own, (row[0], len(vector) - 1 - row[-1]))
        else:
            vector = _scattered(vector, row, own)
    return vector


def _scattered(vector: Array, places: np.ndarray, values: Array) -> Array:
    return vector.at[places].add(values, mode="promise_in_bounds", wrap_negative_indices=False)


def _is_constant(places: np.ndarray) -> bool:
    return bool((places == places[0]).all())


def _is_regular(places: np.ndarray) -> bool:
    return len(places) > 0 and (_is_constant(places) or (np.diff(places) != 1).sum() < _MOST_RANGES)


def _ranges(places: np.ndarray) -> list[np.ndarray]:
    return np.split(places, np.flatnonzero(np.diff(places) != 1) + 1)

"""Indexing and reshaping a batch, through its parameters. What the batch shares stays shared."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import AnyArray, Shape, concretely, is_float, is_traced
from jaxprob.core.inputs import describe_first, read
from jaxprob.core.strictness import lenient

if TYPE_CHECKING:
    from jaxprob.distributions.distribution import Distribution

D = TypeVar("D", bound="Distribution")

# For one axis, a slice or integers. None adds an axis, and an Ellipsis here stands for no axes.
Entry: TypeAlias = Any


@lenient
def take(d: D, index: Any) -> D:
    batch = d.batch_shape
    entries = _by_axis(index, batch)

    def pick(array: Array, own: Shape) -> Array:
        sizes = iter(zip(own, batch, strict=True))
        mine = [_within(entry, *next(sizes)) if _takes_axis(entry) else entry for entry in entries]
        where = (*mine, *[slice(None)] * (array.ndim - len(own)))
        # A traced index cannot be checked. Out of range it gives NaN, where JAX would clamp it.
        return array.at[where].get(mode="fill") if is_traced(mine) else array[where]

    traced = (np.zeros(x.shape, int) if is_traced(x) else x for x in entries)
    wanted = np.broadcast_to(False, batch)[tuple(traced)].shape
    return _rebatched(d, pick, wanted, entries)


@lenient
def reshape(d: D, shape: Any) -> D:
    batch = d.batch_shape
    try:
        wanted = np.broadcast_to(False, batch).reshape(shape).shape
    except TypeError as error:
        raise TypeError(f"batch_shape must be a tuple of Python ints, but is {shape!r}.") from error
    except ValueError:
        raise ValueError(
            f"The batch shape {batch} has {math.prod(batch)} elements, so it cannot be reshaped to"
            f" {shape}."
        ) from None

    def lay_out(array: Array, own: Shape) -> Array:
        event = array.shape[len(own) :]
        if math.prod(own) == 1:
            return array.reshape((1,) * len(wanted) + event)
        return jnp.broadcast_to(array, batch + event).reshape(wanted + event)

    return _rebatched(d, lay_out, wanted)


def _rebatched(d: D, f: Callable[[Array, Shape], Array], wanted: Shape, *operands: Entry) -> D:
    """`f` gets each parameter, and the batch shape of that alone, with all of d's batch axes."""
    rank = len(d.batch_shape)

    def change(array: Array, ndim: int) -> Array:
        with concretely(array, *operands):  # so that concrete bounds can still be checked
            padded = jnp.reshape(array, (1,) * (rank + ndim - array.ndim) + array.shape)
            return f(padded, padded.shape[:rank])

    result = d._map_parameters(change)
    if result.batch_shape != wanted:
        raise ValueError(
            f"{type(d).__name__} has no parameter to take the batch shape {wanted}. Only fields"
            " that are declared with jp.parameter have batch axes."
        )
    return result


def _takes_axis(entry: Entry) -> bool:
    return entry is not None and entry is not Ellipsis


def _within(entry: Entry, own: int, size: int) -> Entry:
    """The entry for a parameter that has `own` elements along an axis of this size."""
    if own == size:
        return entry
    return slice(None) if isinstance(entry, slice) else np.zeros((1,) * np.ndim(entry), int)


def _by_axis(index: Any, batch: Shape) -> list[Entry]:
    """One entry for each batch axis, among those that take none."""
    given = [_read_entry(entry) for entry in (index if isinstance(index, tuple) else (index,))]
    used = sum(x.ndim if _is_mask(x) else _takes_axis(x) for x in given)
    ellipses = sum(entry is Ellipsis for entry in given)
    if used > len(batch) or ellipses > 1:
        raise IndexError(
            f"A distribution is indexed over its batch axes alone, with at most one ellipsis. The"
            f" batch shape is {batch}, but the index takes {used} axes and has {ellipses} ellipses."
        )
    entries: list[Entry] = []
    for entry in given if ellipses else [*given, Ellipsis]:
        axis = sum(map(_takes_axis, entries))
        if entry is Ellipsis:  # one of no axes still keeps the arrays around it apart
            entries += [slice(None)] * (len(batch) - used) or [Ellipsis]
        elif _is_mask(entry):
            entries += _positions(entry, batch[axis : axis + entry.ndim])
        else:
            entries.append(entry)
            if isinstance(entry, np.ndarray):
                _require_in_range(entry, axis, batch)
    return entries


def _read_entry(entry: Any) -> Entry:
    if entry is None or entry is Ellipsis or isinstance(entry, slice):
        return entry
    array = np.zeros(0, int) if isinstance(entry, list) and not entry else read(entry, "An index")
    if is_float(array) or (array.dtype == bool and (is_traced(array) or array.ndim == 0)):
        raise TypeError(
            "An index must hold integers, slices, None, an ellipsis or a concrete boolean array,"
            f" but has {entry!r:.80}."
        )
    return array if is_traced(array) else np.asarray(array)


def _is_mask(entry: Entry) -> bool:
    return isinstance(entry, np.ndarray) and entry.dtype == bool


def _positions(mask: np.ndarray, sizes: Shape) -> tuple[AnyArray, ...]:
    if mask.shape != sizes:
        raise IndexError(
            f"A boolean index has shape {mask.shape}, but its batch axes have {sizes}."
        )
    return mask.nonzero()


def _require_in_range(numbers: np.ndarray, axis: int, batch: Shape) -> None:
    if (outside := (numbers < -batch[axis]) | (numbers >= batch[axis])).any():
        raise IndexError(
            f"The index {describe_first(numbers, outside)} is out of range for axis {axis} of the"
            f" batch shape {batch}."
        )

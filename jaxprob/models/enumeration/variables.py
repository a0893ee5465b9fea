"""One number for each discrete variable, so that ids are arrays of integers.

`z[group]` has ids that only the data can tell. Each of its elements gets a number of its own, a
*stand-in*, which is resolved when the model runs. So what is found holds for any data of that
shape, traced or not, and other groups compile nothing new.
"""

import dataclasses
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np

from jaxprob.core.arrays import AnyArray
from jaxprob.models.enumeration.outcomes import Block
from jaxprob.tracing.graph import Node

NOBODY = -1


class Conflict(Exception):
    """Its arguments are variables that were to be kept apart, and meet."""


class _Range(NamedTuple):
    first: int
    size: int
    block: int
    compute: Callable[["Resolver"], AnyArray] | None = None  # for stand-ins


class Variables:
    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks = blocks
        self.ranges: list[_Range] = []
        self._count = 0
        for number, block in enumerate(blocks):
            self._add(number, block.size)
        self._first_stand_in = self._count

    def of_block(self, block: int) -> np.ndarray:
        first, size, *_ = self.ranges[block]
        return np.arange(first, first + size, dtype=np.int32)

    def stand_ins(
        self, block: int, size: int, compute: Callable[["Resolver"], AnyArray]
    ) -> np.ndarray:
        """`compute` will give the place in the block of each, or NOBODY."""
        return self.of_block(self._add(block, size, compute))

    def ranges_of(self, ids: np.ndarray) -> np.ndarray:
        return np.searchsorted([own.first for own in self.ranges], ids, "right") - 1

    def blocks_of(self, ids: np.ndarray) -> np.ndarray:
        return np.array([*(own.block for own in self.ranges), NOBODY])[self.ranges_of(ids)]

    def block_of(self, ids: np.ndarray) -> int:
        """For ids of which all are in one block, but for NOBODY."""
        return int(self.blocks_of(ids.max()))

    def are_known(self, ids: np.ndarray) -> bool:
        return bool(ids.max() < self._first_stand_in)

    def places_of(self, ids: np.ndarray) -> np.ndarray:
        """In their block, for ids that are known."""
        return np.maximum(ids - self.ranges[self.block_of(ids)].first, NOBODY)

    def _add(self, block: int, size: int, compute: Callable | None = None) -> int:
        self.ranges.append(_Range(self._count, size, block, compute))
        self._count += size
        return len(self.ranges) - 1


@dataclasses.dataclass
class Resolver:
    """Turns ids into places in their block: with NumPy to check the data, or else in a trace."""

    variables: Variables
    value_of: Callable[[Node], AnyArray]
    xp: ModuleType
    _resolved: dict[int, AnyArray] = dataclasses.field(default_factory=dict)

    def __call__(self, ids: np.ndarray) -> AnyArray:
        if self.variables.are_known(ids):
            return self.variables.places_of(ids)
        ranges, tables, size = self.variables.ranges_of(ids), [], 0
        index = np.full(ids.shape, NOBODY, np.int32)
        for number in np.unique(ranges[ids != NOBODY]):
            own = self.variables.ranges[number]
            index = np.where(ranges == number, ids - own.first + size, index)
            tables.append(self._table(number))
            size += own.size
        if len(tables) == 1 and np.array_equal(index.ravel(), np.arange(size)):
            return tables[0].reshape(ids.shape)
        return self.xp.concatenate([*tables, np.array([NOBODY], np.int32)])[index]

    def _table(self, number: int) -> AnyArray:
        if number not in self._resolved:
            _, size, _, compute = self.variables.ranges[number]
            self._resolved[number] = compute(self) if compute else np.arange(size, dtype=np.int32)
        return self._resolved[number]


def merge(a: np.ndarray | None, b: np.ndarray | None) -> np.ndarray | None:
    """The ids of something that depends on both."""
    if a is None or b is None or a is b:
        return b if a is None else a
    if (clashes := clash(a, b)).any():
        raise Conflict(*(int(x[clashes][0]) for x in np.broadcast_arrays(a, b)))
    return np.maximum(a, b)


def clash(a: AnyArray, b: AnyArray) -> AnyArray:
    return (a != b) & (a != NOBODY) & (b != NOBODY)


def merge_along(ids: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    """The axes stay, with size 1."""
    merged = ids.max(tuple(axes), keepdims=True, initial=NOBODY)
    merge(ids, merged)
    return merged


def compact(ids: np.ndarray) -> np.ndarray:
    """With size 1 along every axis on which they do not change."""
    for axis, size in enumerate(ids.shape):
        first = ids[(*[slice(None)] * axis, slice(1))]
        if size > 1 and (ids.strides[axis] == 0 or (ids == first).all()):
            ids = first
    return ids

"""In which order to remove the blocks: variable elimination, a whole block at a time.

A block can go if each of its variables touches a few others at most, its *parents*, or if its
variables form chains whose steps all have the same parents. What is left is a factor on those.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxprob.core.arrays import AnyArray
from jaxprob.models.enumeration.axes import Labels, Obstacle, is_too_large
from jaxprob.models.enumeration.buckets import Chains, Plate
from jaxprob.models.enumeration.outcomes import MOST_JOINT
from jaxprob.models.enumeration.variables import NOBODY, Conflict, Resolver, Variables, clash

Check = Callable[[Resolver], AnyArray]  # whether the data is as the order assumes


class Factor(NamedTuple):
    """Some rows of a table whose last axis has rows. Each axis before it is of one block."""

    table: Hashable  # the name of a term, or the number of the block that left it
    rows: np.ndarray
    ids: Sequence[np.ndarray | None]  # for each axis of outcomes, those of the rows
    blocks: Sequence[int]


class Entry(NamedTuple):
    """A factor, in the table of the block that it is removed with."""

    factor: Factor
    variables: np.ndarray  # to which each row is added
    labels: Labels


class Removal(NamedTuple):
    """Its table has the axes of the layout, then one for each parent, then the variables."""

    block: int
    layout: Plate | Chains
    entries: Sequence[Entry]
    parents: Sequence[np.ndarray]  # one for each of the layout's groups
    counts: tuple[int, ...]  # of the table's axes of outcomes
    checks: Sequence[Check]

    @property
    def numbers(self) -> int:
        return math.prod(self.counts) * self.layout.size


class Order(NamedTuple):
    removals: Sequence[Removal]
    rest: Sequence[Factor]  # which depend on no variable


def find_order(variables: Variables, terms: Mapping[Hashable, Sequence[np.ndarray]]) -> Order:
    """`terms` has the flat ids of each axis of each."""
    factors = [f for name, own in terms.items() for f in _split(variables, name, own)]
    waiting, removals = set(range(len(variables.blocks))), []
    attempts: dict[int, Removal | Obstacle] = {}
    while waiting:
        for block in waiting - attempts.keys():
            attempts[block] = _attempt(variables, block, [f for f in factors if block in f.blocks])
        possible = [found for found in attempts.values() if isinstance(found, Removal)]
        if not possible:
            raise _combined([found for found in attempts.values() if isinstance(found, Obstacle)])
        removal = min(possible, key=lambda x: (bool(x.checks), x.numbers / x.layout.size, x.block))
        removals.append(removal)
        waiting.remove(removal.block)
        for block in removal.block, *map(variables.block_of, removal.parents):
            attempts.pop(block, None)
        factors = [f for f in factors if removal.block not in f.blocks]
        factors += _split(variables, removal.block, removal.parents, removal.layout.groups)
    return Order(removals, factors)


def _combined(obstacles: Sequence[Obstacle]) -> Obstacle:
    blocks = sorted({block for obstacle in obstacles for block in obstacle.blocks})
    return Obstacle(blocks, None, min(obstacle.outcomes for obstacle in obstacles))


def _split(
    variables: Variables, table: Hashable, ids: Sequence[np.ndarray], size: int = 1
) -> Iterator[Factor]:
    """A factor for each combination of blocks that the rows have."""
    blocks = [variables.blocks_of(own) for own in ids]
    kinds = np.zeros(len(ids[0]) if ids else size, int)
    for own in (own for own in blocks if own.min() < own.max()):
        kinds = np.unique(kinds * (own.max() + 2) + own + 1, return_inverse=True)[1]
    for kind in range(kinds.max(initial=-1) + 1):
        rows = np.flatnonzero(kinds == kind)
        found = [int(own[rows[0]]) for own in blocks]
        kept = [None if b == NOBODY else own[rows] for own, b in zip(ids, found, strict=True)]
        yield Factor(table, rows, kept, found)


def _attempt(variables: Variables, block: int, factors: Sequence[Factor]) -> Removal | Obstacle:
    try:
        removal = _Bucket(variables, block).fill(factors)
    except Conflict as conflict:
        return Obstacle([block, *map(int, variables.blocks_of(np.array(conflict.args)))], None)
    if is_too_large(removal.counts, removal.numbers):
        blocks = [block, *map(variables.block_of, removal.parents)]
        return Obstacle(blocks, None, math.prod(removal.counts))
    return removal


class _Bucket:
    """Gathers the factors of one block. It raises `Conflict` if they do not fit in one table."""

    def __init__(self, variables: Variables, number: int) -> None:
        self.variables, self.number, self.block = variables, number, variables.blocks[number]
        self.layout: Plate | Chains = Plate(self.block.size)
        self.parents: list[np.ndarray] = []
        self.checks: list[Check] = []

    def fill(self, factors: Sequence[Factor]) -> Removal:
        latest = [self._latest(factor) for factor in factors]
        entries, ndim = [], self.layout.ndim
        for factor, (own, lags) in zip(factors, latest, strict=True):
            labels: list[int | None] = []
            for axis, other in enumerate(factor.ids):
                if axis in lags:
                    labels.append(ndim - 1 - lags[axis])
                else:
                    labels.append(None if other is None else ndim + self._parent(own, other))
            entries.append(Entry(factor, own, tuple(labels)))
        blocks = [*[self.number] * ndim, *map(self.variables.block_of, self.parents)]
        counts = tuple(self.variables.blocks[block].num_outcomes for block in blocks)
        return Removal(self.number, self.layout, entries, self.parents, counts, self.checks)

    def _latest(self, factor: Factor) -> tuple[np.ndarray, dict[int, int]]:
        """The last of the block's variables in each row, and how far before it each axis is."""
        axes = [axis for axis, block in enumerate(factor.blocks) if block == self.number]
        ids = np.stack([factor.ids[axis] for axis in axes])  # type: ignore[misc]
        latest = ids.max(0)
        if self.variables.are_known(ids):
            return latest, {i: self._lag(x, latest) for i, x in zip(axes, ids, strict=True)}
        if (ids != latest).any():
            latest = self._assumed_equal(ids)
        return latest, dict.fromkeys(axes, 0)

    def _lag(self, earlier: np.ndarray, later: np.ndarray) -> int:
        """It must be the same number of steps in every row, along the one axis of the chains."""
        distances, shape = later - earlier, self.block.shape
        if not (distance := int(distances.max())):
            return 0
        axis = next(i for i in range(len(shape)) if math.prod(shape[i + 1 :]) <= distance)
        lag, rest = divmod(distance, stride := math.prod(shape[axis + 1 :]))
        steps = self.variables.places_of(later) // stride % shape[axis]
        is_regular = not rest and distances.min() == distance and steps.min() >= lag
        is_short = lag == 1 or (lag + 1) * math.log2(self.block.num_outcomes) <= math.log2(
            MOST_JOINT
        )
        is_parallel = isinstance(self.layout, Plate) or self.layout.axis == axis
        if not (is_regular and is_short and is_parallel):
            raise Conflict(later[0])
        self.layout = Chains(shape, axis, max(lag, self.layout.ndim - 1))
        return lag

    def _assumed_equal(self, ids: np.ndarray) -> np.ndarray:
        def compute(resolve: Resolver) -> AnyArray:
            return resolve(ids).max(0)

        self.checks.append(lambda resolve: ~clash(resolve(ids), compute(resolve)).any())
        return self.variables.stand_ins(self.number, ids.shape[1], compute)

    def _parent(self, own: np.ndarray, other: np.ndarray) -> int:
        """The number of the parent that these rows' other variables are."""
        found, block = self._by_group(own, other), self.variables.block_of(other)
        for number, parent in enumerate(self.parents):
            if self.variables.block_of(parent) == block and not clash(parent, found).any():
                self.parents[number] = np.maximum(parent, found)
                return number
        self.parents.append(found)
        return len(self.parents) - 1

    def _by_group(self, own: np.ndarray, other: np.ndarray) -> np.ndarray:
        variables, layout = self.variables, self.layout
        if variables.are_known(own):
            groups = layout.group_of(variables.places_of(own))
            found = _largest_by_group(other, groups, layout.groups)
            if not (differs := found[groups] != other).any():
                return found
            if variables.are_known(other):
                raise Conflict(other[differs][0])
        elif other.min() == other.max():
            return np.full(layout.groups, other[0])

        def groups_of(resolve: Resolver) -> AnyArray:
            return layout.group_of(resolve(own).clip(0))

        def compute(resolve: Resolver) -> AnyArray:
            others = resolve.xp.asarray(resolve(other))
            return _largest_by_group(others, groups_of(resolve), layout.groups)

        self.checks.append(
            lambda resolve: ~clash(compute(resolve)[groups_of(resolve)], resolve(other)).any()
        )
        return variables.stand_ins(variables.block_of(other), layout.groups, compute)


def _largest_by_group(values: AnyArray, groups: AnyArray, count: int) -> AnyArray:
    if not isinstance(values, np.ndarray):
        return jnp.full(count, NOBODY, values.dtype).at[groups].max(values)
    largest = np.full(count, NOBODY, np.int32)
    np.maximum.at(largest, groups, values)
    return largest

"""H = L L^T, for a matrix that is stored as its `Ordering` will read it.

A stage holds an array (step, slot, chain). In the first width + 1 slots is the front: the nodes of
a chain that are touched and not yet eliminated. Each keeps its slot, so that nothing shifts from
step to step. The other slots are the chain's neighbours. The dense rest follows the stages, as a
square of which the lower triangle is used.
"""

import functools
import math
import operator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import AnyArray, take
from jaxprob.core.precision import every_digit
from jaxprob.core.pytree import Pytree, static
from jaxprob.special import triangular
from jaxprob.special.sparse.indexing import add_at, read_at
from jaxprob.special.sparse.ordering import PADDING, Ordering, Stage

_FEW = 4  # slots, which are taken one by one, since that fuses where a reduction is a call


class Layout:
    """Where each entry of the matrix is stored, and each node stands in a whitened vector."""

    def __init__(self, ordering: Ordering) -> None:
        self.stages, self.rest = ordering
        self.shapes = [_shape_of(stage) for stage in self.stages]
        self.slots = [stage.slots() for stage in self.stages]
        self._starts = np.cumsum([0, *map(math.prod, self.shapes)])
        self.size = int(self._starts[-1]) + len(self.rest) ** 2
        # Padding has positions too, so that a stage's nodes are a slice.
        order = np.concatenate([*(stage.nodes.ravel() for stage in self.stages), self.rest])
        self.firsts = np.cumsum([0, *(stage.nodes.size for stage in self.stages)])
        self.is_node, self.order = order != PADDING, order.clip(0)
        self.positions = np.flatnonzero(self.is_node)[np.argsort(order[self.is_node])]
        self.updates = [self._updates_of(number) for number in range(len(self.stages))]

    def places(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Of the entries between these nodes, in either order."""
        early, late = np.sort(self.positions[np.stack([first, second])], 0)
        start, count = self.firsts[-1], len(self.rest)
        places = self._starts[-1] + (late - start) * count + early - start
        for number, stage in enumerate(self.stages):
            start, end = self.firsts[number : number + 2]
            own = (early >= start) & (early < end)
            _, slots, chains = self.shapes[number]
            step, chain = np.divmod(early[own] - start, chains)
            slot = self.slots[number].take((late[own] - start) // chains, mode="clip")
            is_outside = late[own] >= end
            slot[is_outside] = _slots_of(
                stage, chain[is_outside], self.order[late[own][is_outside]]
            )
            places[own] = self._starts[number] + (step * slots + slot) * chains + chain
        return places

    def _updates_of(self, number: int) -> np.ndarray:
        """(pair of slots, chain): where a chain's products go, in the storage after its stage."""
        neighbours = self.stages[number].neighbours
        first, second = (neighbours[slots] for slots in np.tril_indices(len(neighbours)))
        places, is_pair = np.zeros(first.shape, np.int32), (first != PADDING) & (second != PADDING)
        places[is_pair] = self.places(first[is_pair], second[is_pair]) - self._starts[number + 1]
        return places


def _shape_of(stage: Stage) -> tuple[int, int, int]:
    steps, chains = stage.nodes.shape
    return steps, stage.width + 1 + len(stage.neighbours), chains


def _slots_of(stage: Stage, chains: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    slots, owners = np.nonzero(stage.neighbours != PADDING)
    keys = owners << 32 | stage.neighbours[slots, owners]
    order = np.argsort(keys)
    return stage.width + 1 + slots[order][np.searchsorted(keys[order], chains << 32 | nodes)]


class _Columns(NamedTuple):
    """Of L, for one stage."""

    pivots: Array  # (step, chain)
    front: Array  # (step, slot, chain), with 0 in the pivot's own slot
    outside: Array  # (step, neighbour, chain)


class Factor(Pytree):
    """Its vectors have one element for each node. It holds NaN unless H is positive definite."""

    layout: Layout = static()
    columns: list[_Columns]
    rest: Array

    @classmethod
    def of(cls, layout: Layout, entries: Array) -> "Factor":
        columns = []
        for number, (shape, places) in enumerate(zip(layout.shapes, layout.updates, strict=True)):
            own, entries = jnp.split(entries, [math.prod(shape)])
            columns.append(
                _eliminate(layout.stages[number], layout.slots[number], own.reshape(shape))
            )
            if places.size:
                entries = add_at(entries, places, -_outer_products(columns[-1].outside))
        lower = entries.reshape(len(layout.rest), len(layout.rest))
        return cls(layout, columns, triangular.cholesky(lower + jnp.tril(lower, -1).T))

    def log_det(self) -> Array:
        """Of L."""
        pivots = [*(own.pivots for own in self.columns), jnp.diagonal(self.rest)]
        return sum((jnp.log(x).sum() for x in pivots), start=jnp.zeros((), self.rest.dtype))

    def colour(self, white: Array) -> Array:
        """L^-T white, whose covariance is H^-1 if `white` is standard normal."""
        layout = self.layout
        *parts, last = jnp.split(self._in_order(white), layout.firsts[1:])
        solved = _solve_transposed(self.rest, last)
        for number in reversed(range(len(parts))):
            own, slots = self.columns[number], layout.slots[number]
            rest = parts[number].reshape(own.pivots.shape) - self._from_outside(number, solved)
            solved = jnp.concatenate([_substitute(slots, own, rest).ravel(), solved])
        return read_at(solved, layout.positions)

    def whiten(self, vector: Array) -> Array:
        """L^-1 vector."""
        return jax.vjp(self.colour, jnp.zeros_like(vector))[1](vector)[0]

    def uncolour(self, vector: Array) -> Array:
        """L^T vector, the inverse of `colour`."""
        layout, ordered, parts = self.layout, self._in_order(vector), []
        for number, (slots, own) in enumerate(zip(layout.slots, self.columns, strict=True)):
            start, end = layout.firsts[number : number + 2]
            x, steps = ordered[start:end].reshape(own.pivots.shape), np.arange(len(own.pivots))
            held = np.where(_is_pivot(slots)[..., 0], steps[:, None], steps[-1])
            ahead = np.minimum.accumulate(held[::-1])[::-1]  # the step whose node has each slot
            within = own.pivots * x + (own.front * x[ahead]).sum(1)
            parts.append((within + self._from_outside(number, ordered[end:])).ravel())
        last = jnp.matmul(ordered[layout.firsts[-1] :], self.rest, precision=every_digit())
        return read_at(jnp.concatenate([*parts, last]), layout.positions)

    def _in_order(self, vector: Array) -> Array:
        ordered, is_node = read_at(vector, self.layout.order), self.layout.is_node
        return ordered if is_node.all() else jnp.where(is_node, ordered, 0)

    def _from_outside(self, number: int, later: Array) -> Array:
        """A stage's rows of L^T, times the elements of a vector that come after that stage."""
        layout, own = self.layout, self.columns[number]
        if not (neighbours := layout.stages[number].neighbours).size:
            return jnp.zeros_like(own.pivots)
        places = (layout.positions[neighbours] - layout.firsts[number + 1]).clip(0)
        return _sum(own.outside * read_at(later, places)[None], 1)


def _is_pivot(slots: np.ndarray) -> np.ndarray:
    """(step, slot, 1), for the front."""
    return (slots[:, None] == np.arange(slots.max() + 1))[..., None]


def _eliminate(stage: Stage, slots: np.ndarray, entries: Array) -> _Columns:
    span, is_pivot = stage.width + 1, _is_pivot(slots)
    is_padding = is_pivot & (stage.nodes == PADDING)[:, None]
    if is_padding.any():
        entries += np.pad(is_padding, [(0, 0), (0, len(stage.neighbours)), (0, 0)])
    if span == 1:
        pivots = jnp.sqrt(entries[:, 0])
        return _Columns(pivots, jnp.zeros_like(entries[:, :1]), entries[:, 1:] / pivots[:, None])

    def step(pending: Array, now: tuple[Array, AnyArray]) -> tuple[Array, tuple[Array, Array]]:
        """`pending` is what the earlier columns take from each column that is still open."""
        own, slot = now
        column = own - _row(pending, slot)
        pivot = jnp.sqrt(_row(column, slot))
        is_other = (jnp.arange(len(own), dtype=slot.dtype) != slot)[:, None]
        column = jnp.where(is_other, column / pivot[None], 0)
        kept = jnp.where(is_other[:span, None] & is_other[None], pending, 0)
        return kept + column[:span, None] * column[None], (pivot, column)

    start = jnp.zeros((span, *entries.shape[1:]), entries.dtype)
    pivots, columns = jax.lax.scan(step, start, (entries, slots.astype(np.int32)))[1]
    return _Columns(pivots, *jnp.split(columns, [span], 1))


def _substitute(slots: np.ndarray, own: _Columns, rest: Array) -> Array:
    if not slots.any():
        return rest / own.pivots

    def step(ahead: Array, now: tuple[Array, Array, AnyArray]) -> tuple[Array, Array]:
        front, scaled, is_pivot = now
        x = scaled - _sum(front * ahead, 0)
        return jnp.where(is_pivot, x[None], ahead), x

    by_step = own.front / own.pivots[:, None], rest / own.pivots, _is_pivot(slots)
    return jax.lax.scan(step, jnp.zeros_like(own.front[0]), by_step, reverse=True)[1]


def _outer_products(outside: Array) -> Array:
    """(pair of slots, chain), summed over the steps."""
    first, second = np.tril_indices(outside.shape[1])
    if outside.shape[1] <= _FEW:
        slots = jnp.unstack(outside, axis=1)
        return jnp.stack([(slots[i] * slots[j]).sum(0) for i, j in zip(first, second, strict=True)])
    if len(outside) > 1:
        products = jnp.einsum("tic,tjc->ijc", outside, outside, precision=every_digit())
        return products[first, second]
    return take(outside[0], first) * take(outside[0], second)


def _sum(array: Array, axis: int) -> Array:
    if array.shape[axis] > _FEW:
        return array.sum(axis)
    return functools.reduce(operator.add, jnp.unstack(array, axis=axis))


def _solve_transposed(lower: Array, vector: Array) -> Array:
    return triangular.solve(lower, vector[:, None], transposed=True)[:, 0] if len(lower) else vector


def _row(array: Array, index: Array) -> Array:
    return jax.lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)

"""Follow the variables through a model, and give each value an axis for each that it depends on.

Operands share an axis where they have the same ids. Where they differ, each keeps its own, and
the result runs over both: that is how a row's class meets a shared regime, or a state the last one.
"""

import dataclasses
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxprob.core.arrays import AnyArray
from jaxprob.models.enumeration import variable_ids
from jaxprob.models.enumeration.lookups import Lookup
from jaxprob.models.enumeration.variable_ids import Operand, VariableIds
from jaxprob.models.enumeration.variables import (
    NOBODY,
    Conflict,
    Resolver,
    Variables,
    clash,
    compact,
    merge,
)
from jaxprob.tracing.graph import Graph, Node, Step

WIDEST = 2**16  # joint outcomes of the variables that meet in one element
LARGEST = 2**30  # numbers in one array
MOST_SCANNED = 2**24  # outcomes of one variable, times the rows that each of them changes
_FEW_OUTCOMES = 1024  # with which the work is no worse than linear in the rows

Labels = tuple[int | None, ...]  # where each axis of outcomes goes. None is for one that is idle


class Axis(NamedTuple):
    num_outcomes: int
    ids: np.ndarray


class Alignment(NamedTuple):
    """The axes over which a step runs, and which of them each of its values has."""

    counts: tuple[int, ...]
    inputs: Sequence[Labels]
    outputs: Sequence[Labels]


@dataclasses.dataclass
class Obstacle(Exception):
    """Why these blocks cannot be summed as they are cut."""

    blocks: Sequence[int]
    step: Step | None
    outcomes: int = 0  # if the trouble is that there are too many
    numbers: int = 0  # if it is that one variable takes that many past all the rows


@dataclasses.dataclass
class _Shared:
    """An axis of a step, with its ids in each output."""

    num_outcomes: int
    ids: list[VariableIds]
    operands: set[int]


class Axes:
    """With `reuses`, one axis also serves different variables in different elements.

    That keeps a concatenation of many pieces narrow, but fails if the pieces meet later.
    """

    def __init__(self, graph: Graph, variables: Variables, reuses: bool) -> None:
        self.graph, self.variables, self.reuses = graph, variables, reuses
        self.steps = graph.needed_for(jax.tree.leaves(graph.outputs), effects=True)
        self.alignments: dict[Step, Alignment] = {}
        self.largest = 1
        self._axes: dict[Node, list[Axis]] = {}
        self._stand_ins: dict[Hashable, np.ndarray] = {}
        self._indices = {step.inputs[1] for step in self.steps if step.name == "gather"}
        for number, block in enumerate(variables.blocks):
            for cut in block.cuts:
                own = cut.by_element(variables.of_block(number))
                self._axes[graph.followed[cut.domain.site]] = [Axis(block.num_outcomes, own)]
        for step in self.steps:
            if any(map(self.of, step.inputs)):
                self._follow(step)

    def of(self, node: Node) -> list[Axis]:
        return self._axes.get(node, [])

    def blocks_in(self, node: Node) -> list[int]:
        return self._blocks_among([axis.ids for axis in self.of(node)])

    def _blocks_among(self, arrays: Sequence[VariableIds]) -> list[int]:
        found = (np.unique(self.variables.blocks_of(x)) for x in arrays if x is not None)
        return sorted({int(block) for blocks in found for block in blocks} - {NOBODY})

    def _follow(self, step: Step) -> None:
        shared: list[_Shared] = []
        # The columns of an index are about to meet.
        reuses = self.reuses and self._indices.isdisjoint(step.outputs)
        try:
            inputs = [
                tuple(
                    _place(
                        shared, _Shared(axis.num_outcomes, self._move(step, i, axis), {i}), reuses
                    )
                    for axis in self.of(node)
                )
                for i, node in enumerate(step.inputs)
            ]
        except Conflict as conflict:
            raise Obstacle(self._blocks_among([np.array(conflict.args)]), step) from None
        counts, outputs = tuple(axis.num_outcomes for axis in shared), []
        for i, node in enumerate(step.outputs):
            kept = {n: own for n, axis in enumerate(shared) if (own := axis.ids[i]) is not None}
            self._axes[node] = [Axis(counts[n], own) for n, own in kept.items()]
            outputs.append(tuple(kept))
        self.alignments[step] = Alignment(counts, inputs, outputs)
        numbers = math.prod(counts) * max((node.size for node in step.outputs), default=1)
        self.largest = max(self.largest, numbers)
        everyone = [own for axis in shared for own in axis.ids]
        if numbers > MOST_SCANNED and any(map(_is_a_long_scan, shared)):
            raise Obstacle(self._blocks_among(everyone), step, math.prod(counts), numbers)
        if is_too_large(counts, numbers):
            raise Obstacle(self._blocks_among(everyone), step, math.prod(counts))

    def _move(self, step: Step, position: int, axis: Axis) -> list[VariableIds]:
        def constant(other: int) -> np.ndarray | None:
            node = step.inputs[other]
            return self.graph.numbers(node) if node.is_constant else None

        if position == 0 and step.name in ("gather", "dynamic_slice"):
            return [self._look_up(step, axis.ids) if 0 not in step.outputs[0].shape else None]
        return variable_ids.follow(Operand(step.equation, position, axis.ids, constant))

    def _look_up(self, step: Step, operand: np.ndarray) -> VariableIds:
        lookup, columns = Lookup.of(step.equation), _columns_of(step)
        discrete = [i for i in lookup.columns if self.of(columns[i].node)]
        operand = compact(lookup.anywhere_along(operand, discrete))
        windows = lookup.that_matter(operand)
        used = {w.column: columns[w.column] for w in windows if w.column is not None}
        if all(column.node.is_constant for column in used.values()):
            starts = {i: c.starts(self.graph.numbers(c.node)) for i, c in used.items()}
            found = compact(lookup.pick(operand, starts, np))
            return found if found.max() != NOBODY else None
        if len(blocks := self._blocks_among([operand])) > 1:
            raise Obstacle(blocks, step)

        def compute(resolve: Resolver) -> AnyArray:
            starts = {i: c.starts(resolve.value_of(c.node)) for i, c in used.items()}
            return lookup.pick(resolve(operand), starts, resolve.xp).ravel()

        # The same index into the same ids must give the same stand-ins.
        how = [window._replace(column=used.get(window.column)) for window in windows]  # type: ignore[arg-type]
        key = lookup.index_axes, *how, operand.tobytes()
        rows = {i: c.starts(np.broadcast_to(0, c.node.shape)) for i, c in used.items()}
        shape = lookup.pick(operand, rows, np).shape
        if key not in self._stand_ins:
            self._stand_ins[key] = self.variables.stand_ins(blocks[0], math.prod(shape), compute)
        return self._stand_ins[key].reshape(shape)


def _is_a_long_scan(axis: _Shared) -> bool:
    """Whether one variable has an outcome for each of many rows, as a change point has."""
    return axis.num_outcomes > _FEW_OUTCOMES and all(x is None or x.size == 1 for x in axis.ids)


def is_too_large(counts: Sequence[int], numbers: int) -> bool:
    return numbers > LARGEST or (len(counts) > 1 and math.prod(counts) > WIDEST)


class _Column(NamedTuple):
    """Of an index."""

    node: Node
    place: int | None  # on its last axis, unless it is a scalar

    def starts(self, value: AnyArray) -> AnyArray:
        return value if self.place is None else value[..., self.place]


def _columns_of(step: Step) -> list[_Column]:
    """In `table[rows, z]`, the rows are known though the index as a whole is not."""
    if step.name == "dynamic_slice":
        return [_Column(node, None) for node in step.inputs[1:]]
    index, parts = step.inputs[1], [step.inputs[1]]
    maker, last = index.maker, len(index.shape) - 1
    if maker and maker.name == "concatenate" and maker.equation.params["dimension"] == last:
        parts = list(maker.inputs)
    return [_Column(part, place) for part in parts for place in range(part.shape[-1])]


def _place(shared: list[_Shared], new: _Shared, reuses: bool) -> int | None:
    """The number of the axis that an operand's is to be. It joins one if it can."""
    if all(own is None for own in new.ids):
        return None
    free = [n for n, axis in enumerate(shared) if _may_join(axis, new)]
    alike = [n for n in free if _overlap(shared[n], new)]
    for n in (alike or (free if reuses else []))[:1]:
        shared[n].ids = [*map(merge, shared[n].ids, new.ids)]
        shared[n].operands |= new.operands
        return n
    shared.append(new)
    return len(shared) - 1


def _pairs(a: _Shared, b: _Shared) -> list[tuple[np.ndarray, np.ndarray]]:
    pairs = zip(a.ids, b.ids, strict=True)
    return [(x, y) for x, y in pairs if x is not None and y is not None]


def _may_join(a: _Shared, b: _Shared) -> bool:
    if a.num_outcomes != b.num_outcomes or a.operands & b.operands:
        return False
    return not any(x is not y and clash(x, y).any() for x, y in _pairs(a, b))


def _overlap(a: _Shared, b: _Shared) -> bool:
    return any(x is y or ((x == y) & (x != NOBODY)).any() for x, y in _pairs(a, b))

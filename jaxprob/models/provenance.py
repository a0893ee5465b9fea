"""Which axes of the data and of the unknowns each axis of a model's values runs along.

Sizes alone cannot tell rows from columns, least of all for one new row. So each axis is followed
from step to step, until a sum or an index uses it up.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Generic, NamedTuple, TypeVar

from jaxprob.core.arrays import Shape
from jaxprob.models.flow import Source
from jaxprob.models.graph import ModelGraph
from jaxprob.tracing.graph import Graph, Node, Step
from jaxprob.tracing.primitives import BODIES, ELEMENTWISE, REDUCTIONS

G = TypeVar("G", bound=Graph)

PICK = "an element"  # how an index or a slice of one uses up an axis
_INDEXING = frozenset(
    [
        "add",
        "broadcast_in_dim",
        "concatenate",
        "convert_element_type",
        "lt",
        "reshape",
        "select_n",
        "stack",
    ]
)
_KEEP_THEIR_AXES = (
    *("concatenate", "cumlogsumexp", "cummax", "cummin", "cumprod", "cumsum", "pad", "rev"),
    *("dynamic_update_slice", "sort", "split"),
)


class Origin(NamedTuple):
    source: Source
    axis: int


Origins = frozenset[Origin]
Link = tuple[int, int, int]  # an operand, its axis, and the axis of the result that it becomes


class Meeting(NamedTuple):
    """A product sums over both, or the second is an index into the first."""

    step: Step
    first: Origins
    second: Origins


class Provenance(Generic[G]):
    def __init__(self, graph: G, inputs: Mapping[Node, tuple[Origins, ...]]) -> None:
        self.graph = graph
        self.products: list[Meeting] = []
        self.lookups: list[Meeting] = []
        self._axes = dict(inputs)
        self._used_up: dict[Node, Origins] = {}
        self._sorted: set[Node] = set()
        for step in graph.steps:
            if step.outputs and step.outputs[0] not in self._axes and step.outputs[0].sources:
                self._follow(step)

    @staticmethod
    def of(graph: ModelGraph) -> "Provenance[ModelGraph]":
        def own_axes(node: Node, source: Source) -> tuple[Origins, ...]:
            return tuple(frozenset([Origin(source, axis)]) for axis in range(len(node.shape)))

        return Provenance(graph, {node: own_axes(node, x) for node, x in graph.named.items()})

    def inside(self, step: Step) -> "Provenance[Graph]":
        """Of a call with a derivative rule. Each source there is the place of an operand."""
        body = Graph(step.equation.params[BODIES[step.name]], (), range(len(step.inputs)))
        return Provenance(body, {x: self.axes(step.inputs[i]) for i, x in body.followed.items()})

    def axes(self, node: Node) -> tuple[Origins, ...]:
        return self._axes.get(node, (frozenset(),) * len(node.shape))

    def along(self, node: Node) -> Origins:
        """Of all its axes together."""
        return frozenset().union(*self._axes.get(node, ()))

    def used_up(self, node: Node) -> Origins:
        """By the step that makes it."""
        return self._used_up.get(node, frozenset())

    def manner_of(self, step: Step) -> str:
        """How it uses up an axis, in words that do not depend on the number of rows."""
        if step.name not in ("dynamic_slice", "gather", "reshape", "slice", "squeeze", "unstack"):
            return step.name.removeprefix("reduce_")
        return "an order statistic" if step.inputs[0] in self._sorted else PICK

    def is_plain_index(self, index: Node) -> bool:
        """Whether it is an array of codes as they are, but for counting from the end."""
        steps = [x for x in self.graph.needed_for([index]) if x.outputs[0].sources]
        names = [step.name for step in steps]
        return set(names) <= _INDEXING and names.count("add") <= names.count("select_n")

    def _follow(self, step: Step) -> None:
        operands = [self.axes(node) for node in step.inputs]
        if step.name == "sort" or not self._sorted.isdisjoint(step.inputs):
            self._sorted.update(step.outputs)
        for node in step.outputs:
            axes: list[Origins] = [frozenset()] * len(node.shape)
            dropped = {(i, axis) for i, own in enumerate(operands) for axis in range(len(own))}
            for operand, axis, result in _links(step, node.shape):
                axes[result] |= operands[operand][axis]
                dropped.discard((operand, axis))
            if step.name == "gather":
                dropped -= self._look_up(step, axes)
            self._axes[node] = tuple(axes)
            self._used_up[node] = frozenset().union(*(operands[i][axis] for i, axis in dropped))
        if step.name == "dot_general":
            summed, _ = step.equation.params["dimension_numbers"]
            pairs = zip(*summed, strict=True)
            self.products += [Meeting(step, operands[0][i], operands[1][j]) for i, j in pairs]

    def _look_up(self, step: Step, axes: list[Origins]) -> set[tuple[int, int]]:
        """Data that is looked up for each row runs along the rows. Order statistics do not."""
        (table, index), numbers = step.inputs, step.equation.params["dimension_numbers"]
        batch = [axis for axis in range(len(axes)) if axis not in numbers.offset_dims]
        is_by_row = bool(self.along(index)) or index.size > len(numbers.start_index_map)
        if not (batch and is_by_row) or (
            table in self._sorted and not self.along(index) & self.along(table)
        ):
            return set()
        for axis in numbers.start_index_map:
            origins = self.axes(table)[axis]
            self.lookups.append(Meeting(step, origins, self.along(index)))
            axes[batch[0]] |= {x for x in origins if x.source.kind == "argument"}
        return {(0, axis) for axis in numbers.start_index_map}


def _links(step: Step, shape: Shape) -> Iterator[Link]:
    name, params = step.name, step.equation.params
    shapes = [node.shape for node in step.inputs]
    if name in ELEMENTWISE or name in _KEEP_THEIR_AXES:
        for operand, own in enumerate(shapes):
            yield from ((operand, axis, axis) for axis in range(len(own)))
    elif name in ("slice", "dynamic_slice"):
        kept = (axis for axis, size in enumerate(shapes[0]) if shape[axis] > 1 or size == 1)
        yield from ((0, axis, axis) for axis in kept)
    elif name in (*REDUCTIONS, "squeeze", "unstack"):
        gone = params.get("axes") or params.get("dimensions") or (params.get("axis", -1),)
        yield from _in_turn(0, shapes[0], gone, itertools.count())
    elif name == "stack":
        for operand, own in enumerate(shapes):
            yield from (
                (operand, axis, axis + (axis >= params["axis"])) for axis in range(len(own))
            )
    elif name == "broadcast_in_dim":
        yield from ((0, axis, result) for axis, result in enumerate(params["broadcast_dimensions"]))
    elif name == "transpose":
        yield from ((0, axis, result) for result, axis in enumerate(params["permutation"]))
    elif name == "reshape":
        yield from _of_a_reshape(shapes[0], shape)
    elif name == "dot_general":
        summed, batch = params["dimension_numbers"]
        results = itertools.count(len(batch[0]))
        for operand in 0, 1:
            yield from ((operand, axis, result) for result, axis in enumerate(batch[operand]))
            yield from _in_turn(
                operand, shapes[operand], (*summed[operand], *batch[operand]), results
            )
    elif name == "gather":
        numbers = params["dimension_numbers"]
        gone = *numbers.collapsed_slice_dims, *numbers.operand_batching_dims
        sliced = _in_turn(0, shapes[0], gone, iter(numbers.offset_dims))
        yield from (link for link in sliced if link[1] not in numbers.start_index_map)
        batch = (axis for axis in range(len(shape)) if axis not in numbers.offset_dims)
        yield from _in_turn(1, shapes[1][:-1], (), batch)
    elif name.startswith("scatter-"):  # it adds up the rows of each group
        yield from ((0, axis, axis) for axis in range(len(shape)))
    else:
        for operand, own in enumerate(shapes):
            yield from _by_size(operand, own, shape)


def _in_turn(
    operand: int, shape: Shape, gone: tuple[int, ...], results: Iterator[int]
) -> Iterator[Link]:
    return ((operand, axis, next(results)) for axis in range(len(shape)) if axis not in gone)


def _of_a_reshape(old: Shape, new: Shape) -> Iterator[Link]:
    """Each axis goes to the one in which its first step falls."""
    if not new:
        return
    ends = [math.prod(new[: axis + 1]) for axis in range(len(new))]
    ones = [axis for axis, size in enumerate(new) if size == 1]
    for axis, size in enumerate(old):
        before = math.prod(old[:axis])
        alike = next((x for x in ones if ends[x] == before), None) if size == 1 else None
        if alike is not None:
            ones.remove(alike)
            yield 0, axis, alike
        else:
            yield 0, axis, next((x for x, end in enumerate(ends) if end > before), len(new) - 1)


def _by_size(operand: int, old: Shape, new: Shape) -> Iterator[Link]:
    """For an operation with no rule, such as a scan or a factorisation."""
    for axis, size in enumerate(old):
        if new[axis : axis + 1] == (size,):
            yield operand, axis, axis
        elif size in new:
            yield operand, axis, new.index(size)

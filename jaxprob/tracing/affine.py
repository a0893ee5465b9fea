"""A long array of a graph as `matrix @ x + offset`, where only the few numbers x are followed."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from jaxprob.core.arrays import AnyArray
from jaxprob.tracing import numpy_rules
from jaxprob.tracing.graph import Graph, Node, Step
from jaxprob.tracing.primitives import REARRANGING

_LINEAR_IN_ALL = (
    *("add", "sub", "neg", "copy", "convert_element_type", "reduce_sum", "select_n"),
    *("gather", "dynamic_slice", "pad", "rev", "stack", *REARRANGING),
)
_LINEAR_IN_ONE = ("mul", "dot_general")


class Affine(NamedTuple):
    output: Node
    sources: list[Node]  # x is their elements, one after the other
    steps: list[Step]  # from them to the output

    @classmethod
    def find(cls, graph: Graph, output: Node, largest: int) -> Self | None:
        """The sources are the last followed values that have at most `largest` elements."""
        wanted, steps = {output}, list[Step]()
        for step in reversed(graph.needed_for([output])):
            reached = [x for x in step.outputs if x in wanted and x.is_followed]
            if any(x.size > largest for x in reached):
                if not _is_linear(step):
                    return None
                steps.insert(0, step)
                wanted.update(step.inputs)
        read = dict.fromkeys([output, *(x for step in steps for x in step.inputs)])
        sources = [x for x in read if x.is_followed and x.maker not in steps]
        is_sound = all(x.size <= largest and x.is_real for x in sources)
        return cls(output, sources, steps) if is_sound else None

    @property
    def size(self) -> int:
        return sum(node.size for node in self.sources)

    @property
    def work(self) -> int:
        """The numbers that the steps read."""
        return sum(x.size for step in self.steps for x in step.inputs)

    def unpack(self, x: AnyArray) -> dict[Node, AnyArray]:
        """The value of each source. A NumPy vector keeps its own precision."""
        ends = np.cumsum([node.size for node in self.sources], dtype=int)
        parts = {n: x[end - n.size : end] for n, end in zip(self.sources, ends, strict=True)}
        keeps = isinstance(x, np.ndarray)
        return {
            n: v.reshape(n.shape).astype(v.dtype if keeps else n.aval.dtype)
            for n, v in parts.items()
        }

    def coefficients(self, graph: Graph) -> Iterator[np.ndarray]:
        """The offset, and then each column, in float64. Nothing, if the data is traced."""
        needed = [self.output, *(x for step in self.steps for x in step.inputs)]
        fixed = {x: graph.numbers(x) for x in needed if not x.is_followed}
        data = {x: _widened(numbers) for x, numbers in fixed.items() if numbers is not None}
        if len(data) == len(fixed):
            origin = np.zeros(self.size)
            yield self._at(data, origin)
            # Without the terms that are added, beside which a small coefficient would be lost.
            fill = self._at(data, origin, adds_data=False)
            yield from (self._at(data, unit, adds_data=False) - fill for unit in np.eye(self.size))

    def _at(
        self, data: dict[Node, np.ndarray], x: np.ndarray, adds_data: bool = True
    ) -> np.ndarray:
        values = data | self.unpack(x)
        for step in self.steps:
            (output,), inputs = step.outputs, [values[node] for node in step.inputs]
            if not adds_data and step.name in _LINEAR_IN_ALL:
                inputs = [
                    np.zeros_like(value) if node.is_real and not node.is_followed else value
                    for node, value in zip(step.inputs, inputs, strict=True)
                ]
            if numpy_rules.has_rule(step.equation):
                values[output] = np.asarray(numpy_rules.apply_rule(step.equation, inputs, 0))
            else:
                narrow = [x.astype(n.aval.dtype) for x, n in zip(inputs, step.inputs, strict=True)]
                values[output] = _widened(numpy_rules.evaluate(step.equation, narrow, 0)[0])
        return values[self.output]


def _is_linear(step: Step) -> bool:
    followed = [x for x in step.inputs if x.is_followed]
    if not all(x.is_real for x in (*followed, *step.outputs)):
        return False
    if step.name == "div":
        return not step.inputs[1].is_followed
    return step.name in _LINEAR_IN_ALL or (step.name in _LINEAR_IN_ONE and len(followed) == 1)


def _widened(x: np.ndarray) -> np.ndarray:
    return x.astype(np.float64) if x.dtype.kind == "f" else x

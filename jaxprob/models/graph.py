"""One run of a model as a graph, each of whose values knows the data and unknowns behind it."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, JaxprEqn

from jaxprob.core.arrays import is_traced
from jaxprob.models.flow import Source
from jaxprob.models.outline import Outline, unknown_named_by
from jaxprob.models.requirements import required_by
from jaxprob.tracing.graph import Graph, Node
from jaxprob.tracing.jaxprs import equations_in


class ModelGraph(Graph):
    """Its nodes' `sources` are of the kind `Source`."""

    def __init__(self, code: ClosedJaxpr, sources: Mapping[int, Source]) -> None:
        """`sources` has the model's arguments and observations, by the identity of their arrays."""
        self._sources = sources
        self.named: dict[Node, Source] = {}  # the values of arguments, observations and unknowns
        self.uses: dict[
            str, list[Node]
        ] = {}  # by site: its distribution's parameters, or its value
        self.required: list[Node] = []  # the conditions of `site.require`
        super().__init__(code, (), ())

    @classmethod
    def of_outline(cls, outline: Outline, sources: Mapping[int, Source]) -> "ModelGraph":
        graph = cls(outline.code, sources)
        graph.uses = {name: [] for name in outline.sites}
        for name, node in zip(outline.owners, graph.outputs, strict=True):
            graph.uses[name].append(node)
        return graph

    def used_by(self, sites: Iterable[str]) -> list[Node]:
        return [node for site in sites for node in self.uses[site]]

    def _lift(self, value: Any) -> Node:
        source = self._sources.get(id(value), Source("traced") if is_traced(value) else None)
        if source is None:
            return super()._lift(value)
        if id(value) not in self._made:
            node = Node(jax.typeof(value), sources=frozenset([source]))
            self.leaves[node], self.named[node], self._made[id(value)] = value, source, [node]
        return self._made[id(value)][0]

    def _add(self, equation: JaxprEqn, inputs: list[Node], origin: JaxprEqn) -> list[Node]:
        outputs = super()._add(equation, inputs, origin)
        if required_by(equation) is not None:
            self.required += outputs
        marks = filter(None, map(unknown_named_by, equations_in([equation])))
        if unknowns := frozenset(Source("unknown", site) for site in marks):
            is_mark = unknown_named_by(equation) is not None  # or else a scan with sites inside
            for node in outputs:
                node.is_constant, node.sources = (
                    False,
                    unknowns if is_mark else node.sources | unknowns,
                )
            self.named.update(zip(outputs, unknowns if is_mark else (), strict=False))
        return outputs


def arguments_of(node: Node) -> set[str]:
    return {source.name for source in node.sources if source.kind == "argument"}


def is_data(node: Node) -> bool:
    """Whether the model computes it from its arguments alone."""
    return bool(node.sources) and all(source.kind == "argument" for source in node.sources)

"""Which effects of a model belong to single rows or groups, and so can be integrated out."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxprob.core.arrays import is_traced, to_device
from jaxprob.models.flow import Source
from jaxprob.models.graph import arguments_of
from jaxprob.models.model import Model
from jaxprob.models.outline import Outline
from jaxprob.models.prediction.effects import MOST_DIMENSIONS, Effect, Effects
from jaxprob.models.provenance import Origin, Provenance
from jaxprob.tracing.graph import Node
from jaxprob.tracing.primitives import CUSTOM_RULES, ELEMENTWISE, REARRANGING, REDUCTIONS

_KEEP_ROWS_APART = frozenset(
    [
        *ELEMENTWISE,
        *REARRANGING,
        *REDUCTIONS,
        *CUSTOM_RULES,
        "dot_general",
        "dynamic_slice",
        "gather",
    ]
) | {"split", "stack", "unstack"}


class Reach(NamedTuple):
    """How the elements of an unknown along one axis reach the rows of the data."""

    axis: int
    codes: np.ndarray  # for each row, the one element that it depends on
    observed: frozenset[str]
    unknowns: frozenset[str]  # that depend on it


class Reaches:
    def __init__(self, model: Model, outline: Outline) -> None:
        self.model, self.outline = model, outline
        self.provenance = Provenance.of(model._graph(outline))

    def of(self, site: str, axis: int) -> Reach | None:
        """None unless the elements are independent, and each row depends on just one of them."""
        graph, sites = self.provenance.graph, self.outline.sites
        info, source = sites[site], Source("unknown", site)
        if info.num_scans or info.is_improper or axis >= len(info.shape) - info.event_ndim:
            return None
        children = {
            n: [x for x in graph.uses[n] if source in x.sources]
            for n in sites
            if sites[n].kind != "record"
        }
        children = {name: nodes for name, nodes in children.items() if nodes}
        follower = _Follower(self, Origin(source, axis))
        if not follower.follow([x for nodes in children.values() for x in nodes]):
            return None
        observed = [name for name in children if sites[name].kind == "observed"]
        codes = [follower.codes_of(x) for name in observed for x in children[name]]
        for name, nodes in children.items():
            own = sites[name]
            is_by_row = (
                own.kind != "factor" and not own.sample_ndim and len(own.shape) > own.event_ndim
            )
            if not (is_by_row and all(follower.axes[x] == 0 for x in nodes)):
                return None
        if not all(np.array_equal(x, codes[0]) for x in codes):
            return None
        unknowns = frozenset(children).difference(observed)
        return Reach(
            axis, codes[0] if codes else np.arange(info.shape[axis]), frozenset(observed), unknowns
        )

    def effects(
        self, wanted: Mapping[str, tuple[Reach, np.ndarray]], units: np.ndarray
    ) -> Effects | None:
        """`wanted` flags the elements to integrate out. None if one of them spans two units."""
        sites, count = {}, units.max() + 1
        for name, (reach, flags) in wanted.items():
            info = self.outline.sites[name]
            if info.unconstrained_shape is None or len(reach.codes) != len(units):
                return None
            if not all(x in wanted and wanted[x][1].all() and flags.all() for x in reach.unknowns):
                return None
            rows = np.flatnonzero(flags[reach.codes])
            pairs = np.unique(np.stack([units[rows], reach.codes[rows]]), axis=1)
            if any(len(set(side)) < len(side) for side in pairs.tolist()):
                return None
            places = np.full(count, len(flags), np.int32)
            places[pairs[0]] = pairs[1]
            sites[name] = Effect(to_device(places), reach.axis, info.unconstrained_shape)
        is_small = sum(effect.size for effect in sites.values()) <= MOST_DIMENSIONS
        return Effects(sites, to_device(units, np.dtype("int32"))) if sites and is_small else None


class _Follower:
    """Follows one axis of an unknown, through at most one lookup by a grouping's codes."""

    def __init__(self, reaches: Reaches, origin: Origin) -> None:
        self.provenance, self.origin = reaches.provenance, origin
        self.groupings = reaches.model.arguments.groupings_by_array()
        named = self.provenance.graph.named
        self.axes = {node: origin.axis for node, source in named.items() if source == origin.source}
        self.lookups: dict[Node, str | None] = dict.fromkeys(self.axes)

    def codes_of(self, node: Node) -> np.ndarray:
        name = self.lookups[node]
        return np.arange(node.shape[0]) if name is None else np.asarray(self.groupings[name].codes)

    def follow(self, nodes: list[Node]) -> bool:
        for step in self.provenance.graph.needed_for(nodes, list(self.axes)):
            if not (inputs := [x for x in step.inputs if x in self.axes]):
                continue
            lookups, size = {self.lookups[x] for x in inputs}, inputs[0].shape[self.axes[inputs[0]]]
            if step.name not in _KEEP_ROWS_APART or len(lookups) > 1:
                return False
            (lookup,) = lookups
            if (
                step.name == "gather"
                and self.axes.get(step.inputs[0])
                in step.equation.params["dimension_numbers"].start_index_map
            ):
                names = arguments_of(step.inputs[1]) & self.groupings.keys()
                if lookup or len(names) != 1 or not self.provenance.is_plain_index(step.inputs[1]):
                    return False
                (lookup,) = names
                if is_traced(codes := self.groupings[lookup].codes):
                    return False
                size = len(codes)
            origin = self.origin if lookup is None else Origin(Source("argument", lookup), 0)
            for node in step.outputs:
                found = [i for i, own in enumerate(self.provenance.axes(node)) if origin in own]
                if (
                    len(found) != 1
                    or node.shape[found[0]] != size
                    or origin in self.provenance.used_up(node)
                ):
                    return False
                self.axes[node], self.lookups[node] = found[0], lookup
        return all(node in self.axes for node in nodes)

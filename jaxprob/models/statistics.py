"""What a model computes from all its rows together, as a mean, and other rows would change."""

import collections
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from jax.extend.core import Jaxpr, JaxprEqn, Literal

from jaxprob.debug._labels import line_of
from jaxprob.models.graph import ModelGraph, arguments_of, is_data
from jaxprob.models.provenance import PICK, Origins, Provenance
from jaxprob.tracing.graph import Node, Step
from jaxprob.tracing.jaxprs import equations_in, split_scan
from jaxprob.tracing.primitives import CUSTOM_RULES, REDUCTIONS

_RESHAPES = "broadcast_in_dim", "reshape"


class Tangle(NamedTuple):
    """A step that gives each row something that depends on the others, and is no statistic."""

    step: Step
    what: str

    def __str__(self) -> str:
        names = sorted(set().union(*map(arguments_of, self.step.inputs)))
        place = f", at {line}" if (line := line_of(self.step.origin)) else ""
        return f"{self.what} the rows of {', '.join(map(repr, names))}{place}"


class Statistics:
    """The values in which an axis of `rows` has been used up, each taken as far as it goes alone.

    So a mean is one, and its sum is not. Their names are the same for any number of rows.
    """

    def __init__(
        self,
        provenance: Provenance[ModelGraph],
        rows: Origins,
        is_allowed: Callable[[Node], bool] | None = None,
    ) -> None:
        self._provenance, self._rows = provenance, rows
        self._manners: dict[Node, frozenset[str]] = {}
        for step in provenance.graph.steps if rows else ():
            for node in filter(is_allowed or self._is_of_the_data, step.outputs):
                if manners := self._manners_of(step, node):
                    self._manners[node] = manners

        alike = collections.defaultdict(list)
        for node in self._final_ones():
            sources = sorted(source.name for source in node.sources)
            alike[f"{', '.join(sorted(self._manners[node]))} of {', '.join(sources)}"].append(node)
        self.by_name = {
            f"{kind} ({number} of {len(nodes)})": node
            for kind, nodes in alike.items()
            for number, node in enumerate(nodes, 1)
        }

    def feeding(self, nodes: Collection[Node]) -> dict[str, Node]:
        """Those on which these values depend, other than through another statistic."""
        steps = self._provenance.graph.needed_for(nodes, self.by_name.values())
        read = {*nodes, *(node for step in steps for node in step.inputs)}
        return {name: node for name, node in self.by_name.items() if node in read}

    def tangles(self, nodes: Iterable[Node]) -> list[Tangle]:
        """Those on which these values depend."""
        steps = (
            self._provenance.graph.needed_for(nodes, self.by_name.values()) if self._rows else []
        )
        return [Tangle(step, what) for step in steps if (what := self._tangle_in(step))]

    def _manners_of(self, step: Step, node: Node) -> frozenset[str]:
        """How the rows were used up on the way to it. It is empty for what is no statistic."""
        if self._has_rows(node):
            return frozenset()
        earlier = [x for x in step.inputs if x in self._manners]
        manners = frozenset[str]().union(*(self._manners[x] for x in earlier))
        if self._provenance.used_up(node) & self._rows:
            return manners | {self._provenance.manner_of(step)}
        # It stops short of other arguments, which may change, and of any array as long as the rows.
        sources = frozenset().union(*(x.sources for x in earlier))
        shapes = {(), *(x.shape for x in earlier)}
        is_alone = all(x.sources <= sources and x.shape in shapes for x in step.inputs)
        has_grown = node.size > max((x.size for x in earlier), default=0)
        return manners if is_alone and not has_grown else frozenset()

    def _final_ones(self) -> list[Node]:
        graph = self._provenance.graph
        final: dict[Node, None] = {}
        outputs = {*graph.outputs, *graph.required}
        for node, manners in self._manners.items():
            users = [x for x in graph.users(node) if x.outputs[0] not in self._manners]
            # The first value of a series belongs to that series, and not to the fit.
            users = [x for x in users if manners != {PICK} or not _starts_a_series(node, x)]
            if users or node in outputs:
                while (
                    node.maker
                    and node.maker.name in _RESHAPES
                    and node.maker.inputs[0] in self._manners
                ):
                    node = node.maker.inputs[0]
                final[node] = None
        return list(final)

    def _is_of_the_data(self, node: Node) -> bool:
        with_rows = {origin.source for origin in self._rows}
        return all(source.kind == "argument" or source in with_rows for source in node.sources)

    def _has_rows(self, node: Node) -> bool:
        return not self._provenance.along(node).isdisjoint(self._rows)

    def _tangle_in(self, step: Step) -> str | None:
        provenance, result = self._provenance, next(filter(self._has_rows, step.outputs), None)
        if self._takes_a_statistic_inside(step):
            return (
                "computes inside a loop or a branch, where the fit cannot keep it, a statistic of"
            )
        if result is None:
            return None
        if self._takes_a_statistic_under_a_rule(
            step, [is_data(x) for x in step.inputs], provenance
        ):
            return "computes under a derivative rule, where the fit cannot keep it, a statistic of"
        if not is_data(result):
            is_centred = step.name == "sub" and self._is_mean_of_rows(step.inputs[1])
            return "centres a value that depends on its unknowns over" if is_centred else None
        axes = [bool(origins & self._rows) for origins in provenance.axes(step.inputs[0])]
        if step.name == "sort" and axes[step.equation.params["dimension"]]:
            return "ranks"
        if step.name in ("geqrf", "qr", "svd") and sum(axes) == 1:
            return "factorises"
        is_pairwise = provenance.used_up(result) & provenance.along(result) & self._rows
        return (
            "compares"
            if is_pairwise and provenance.manner_of(step) != PICK and step.name != "scan"
            else None
        )

    def _takes_a_statistic_inside(self, step: Step) -> bool:
        """Of rows that are the same at every step."""
        has_rows = [is_data(x) and self._has_rows(x) for x in step.inputs]
        return any(has_rows) and _reduces_inside(step.equation, has_rows)

    def _takes_a_statistic_under_a_rule(
        self, step: Step, are_data: list[bool], provenance: Provenance
    ) -> bool:
        """As a softmax over the rows does. To open the call would be to lose its rule."""
        if step.name not in CUSTOM_RULES or not any(are_data):
            return False
        inside = provenance.inside(step)
        for inner in inside.graph.steps:
            own = [x.is_followed and all(are_data[i] for i in x.sources) for x in inner.inputs]
            if self._takes_a_statistic_under_a_rule(inner, own, inside):
                return True
            for node in inner.outputs:
                is_of_data = node.is_real and all(are_data[i] for i in node.sources)
                if is_of_data and inside.used_up(node) & self._rows - inside.along(node):
                    return True
        return False

    def _is_mean_of_rows(self, node: Node) -> bool:
        while node.maker and node.maker.name in (*_RESHAPES, "div") and not self._has_rows(node):
            node = node.maker.inputs[0]
        is_sum = node.maker is not None and node.maker.name == "reduce_sum"
        return (
            is_sum
            and not self._is_of_the_data(node)
            and bool(self._provenance.used_up(node) & self._rows)
        )


def _reduces_inside(equation: JaxprEqn, has_rows: list[bool]) -> bool:
    """Whether one of its bodies sums or sorts rows of the data alone."""
    for body, flags in _bodies(equation, has_rows):
        rows = {id(variable) for variable, flag in zip(body.invars, flags, strict=False) if flag}
        for inner in body.eqns:
            own = [id(x) in rows for x in inner.invars]
            if any(own) and _reduces_inside(inner, own):
                return True
            operands = [x for x in inner.invars if not isinstance(x, Literal)]
            if operands and all(id(x) in rows for x in operands):
                if _uses_up_rows(inner):
                    return True
                rows.update(map(id, inner.outvars))
    return False


def _bodies(equation: JaxprEqn, flags: list[bool]) -> list[tuple[Jaxpr, list[bool]]]:
    """Each with the flags of its first inputs, which do not change from step to step."""
    name, params = equation.primitive.name, equation.params
    if name == "scan":
        return [(params["jaxpr"].jaxpr, list(split_scan(equation, flags)[0]))]
    if name == "cond":
        return [(branch.jaxpr, flags[1:]) for branch in params["branches"]]
    if name == "while":
        split = params["cond_nconsts"]
        return [
            (params["cond_jaxpr"].jaxpr, flags[:split]),
            (params["body_jaxpr"].jaxpr, flags[split : split + params["body_nconsts"]]),
        ]
    return []


def _uses_up_rows(equation: JaxprEqn) -> bool:
    """To one number, or to one for each column of a table."""
    before, after = (getattr(x[0].aval, "shape", ()) for x in (equation.invars, equation.outvars))
    is_shorter = not after or (len(before) > 1 and after in (before[1:], (1, *before[1:])))
    steps = (x.primitive.name for x in equations_in([equation]))
    return is_shorter and any(name in (*REDUCTIONS, "sort") for name in steps)


def _starts_a_series(node: Node, user: Step) -> bool:
    if user.name == "scan":
        return node in split_scan(user.equation, user.inputs)[1]
    return user.name in ("concatenate", "dynamic_update_slice", "scatter")

"""How values flow through a model: where each comes from, and its numbers if the data fix them.

It is read from the trace of an outline, with calls and scans opened up. A value that depends on an
unknown, on a loop's carry or on traced data has no numbers.
"""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Literal, NamedTuple

import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn

from jaxprob.core.arrays import AnyArray
from jaxprob.debug._labels import line_of
from jaxprob.models.outline import Outline, unknown_named_by
from jaxprob.tracing import numpy_rules
from jaxprob.tracing.jaxprs import interpret, split_scan
from jaxprob.tracing.primitives import BODIES


class Source(NamedTuple):
    kind: Literal["unknown", "observed", "argument", "constant", "set", "traced"]
    name: str = ""  # an array that the function closes over has none


@dataclasses.dataclass(eq=False, slots=True)
class Value:
    """Its numbers have a leading axis for each scan around it, and are computed only if needed."""

    parents: list["Value"]
    compute: Callable[[], np.ndarray] | None = None
    needs_jax: bool = False  # which would compile
    source: Source | None = None
    operation: str = ""  # that made it from its parents

    def numbers(self) -> np.ndarray:
        assert self.compute is not None
        return self.compute()

    @property
    def is_at_hand(self) -> bool:
        return self.compute is not None and not self.needs_jax


class Step(NamedTuple):
    equation: JaxprEqn
    inputs: list[Value]
    outputs: list[Value]
    depth: int

    @property
    def name(self) -> str:
        return self.equation.primitive.name

    @property
    def place(self) -> str:
        """For a message."""
        return f", at {line}" if (line := line_of(self.equation)) else ""


class Flow(NamedTuple):
    steps: list[Step]
    uses: dict[str, list[Value]]  # by site: its distribution's parameters, or its value

    @classmethod
    def of(
        cls, outline: Outline, sources: Mapping[int, Source], assumed: Mapping[str, int] = {}
    ) -> "Flow":
        """`sources` has the model's arguments and observations, by the identity of their arrays.

        Each element of an unknown that is `assumed` has that value.
        """
        flow = cls([], {name: [] for name in outline.sites})
        outputs = _read(outline.code, [], 0, _Context(sources, assumed, flow.steps))
        for name, value in zip(outline.owners, outputs, strict=True):
            flow.uses[name].append(value)
        return flow

    def parents(self, site: str) -> set[Source]:
        return sources_of(self.uses[site])

    def descendants(self, sites: Iterable[str], fixed: Collection[str] = ()) -> set[str]:
        """These sites, and all that depend on one of them other than through a `fixed` one."""
        parents = {name: sites_among(self.parents(name)) for name in self.uses if name not in fixed}
        found = set(sites)
        while more := {name for name in parents if parents[name] & found} - found:
            found |= more
        return found


def ancestors_of(values: Iterable[Value]) -> set[Value]:
    """With the values themselves."""
    waiting = list(values)
    seen = set(waiting)
    while waiting:
        parents = set(waiting.pop().parents) - seen
        seen |= parents
        waiting += parents
    return seen


def sources_of(values: Iterable[Value]) -> set[Source]:
    return {value.source for value in ancestors_of(values) if value.source}


def sites_among(sources: Iterable[Source]) -> set[str]:
    return {source.name for source in sources if source.kind in ("unknown", "observed")}


def origin_of(*values: Value) -> str:
    """For a message."""
    names = sorted({source.name for source in sources_of(values) if source.name})
    return f" from {', '.join(map(repr, names))}" if names else ""


class _Context(NamedTuple):
    sources: Mapping[int, Source]
    assumed: Mapping[str, int]
    steps: list[Step]  # to which a reading adds as it goes


def _read(code: ClosedJaxpr, inputs: list[Value], depth: int, context: _Context) -> list[Value]:
    """The outputs."""
    sources, assumed, steps = context

    def lift(x: AnyArray) -> Value:
        source = sources.get(id(x), Source("constant") if getattr(x, "ndim", 0) else None)
        if not numpy_rules.is_readable(x):
            return Value([], source=source)
        return Value([], lambda: np.asarray(x)[(None,) * depth], source=source)

    def apply(equation: JaxprEqn, inputs: list[Value]) -> list[Value]:
        name = equation.primitive.name
        if name in BODIES:
            return _read(equation.params[BODIES[name]], inputs, depth, context)
        if name == "scan":
            return through_scan(equation, inputs)
        if (site := unknown_named_by(equation)) is not None:
            shape, dtype = (result := numpy_rules.output_of(equation)).shape, result.dtype
            filled = functools.partial(np.full, (1,) * depth + shape, assumed.get(site), dtype)
            return [Value([], filled if site in assumed else None, source=Source("unknown", site))]
        outputs = _outputs(equation, inputs, depth)
        steps.append(Step(equation, inputs, outputs, depth))
        return outputs

    def through_scan(equation: JaxprEqn, inputs: list[Value]) -> list[Value]:
        constants, first, xs = split_scan(equation, inputs)
        carry = [Value([value]) for value in first]
        inner = [*(_at_every_step(value, depth) for value in constants), *carry, *xs]
        results = _read(equation.params["jaxpr"], inner, depth + 1, context)
        for value, last in zip(carry, results, strict=False):
            value.parents.append(last)
        outputs = [Value([value]) for value in [*carry, *results[len(carry) :]]]
        steps.append(Step(equation, [*inputs, *results], outputs, depth))
        return outputs

    return interpret(code, inputs, apply, lift)


def _outputs(equation: JaxprEqn, inputs: list[Value], depth: int) -> list[Value]:
    outputs = [Value(inputs, operation=equation.primitive.name) for _ in equation.outvars]
    if not numpy_rules.can_evaluate(equation) or not all(value.compute for value in inputs):
        return outputs

    @functools.cache
    def compute_all() -> list[np.ndarray]:
        return numpy_rules.evaluate(equation, [value.numbers() for value in inputs], depth)

    needs_jax = any(value.needs_jax for value in inputs) or not numpy_rules.has_rule(equation)
    for i, value in enumerate(outputs):
        value.compute = functools.partial(lambda i: compute_all()[i], i)
        value.needs_jax = needs_jax
    return outputs


def _at_every_step(value: Value, axis: int) -> Value:
    if value.compute is None:
        return value
    return Value([value], lambda: np.expand_dims(value.numbers(), axis), value.needs_jax)

"""A traced function as one list of steps, with its calls opened up and nothing computed twice.

Calls that carry a derivative rule stay whole, so that running the steps keeps the rule.
"""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn

from jaxprob.core.arrays import AnyArray, PyTree, Shape, is_traced
from jaxprob.tracing import numpy_rules
from jaxprob.tracing.jaxprs import CALLS, bind, interpret, split_scan, touches_ref
from jaxprob.tracing.parallel_scan import ParallelScan


@dataclasses.dataclass(eq=False, slots=True)
class Node:
    aval: jax.core.ShapedArray
    maker: "Step | None" = None
    is_constant: bool = False  # fixed by the function itself, whatever its arguments
    is_followed: bool = False  # computed from one of the followed arguments

    @property
    def shape(self) -> Shape:
        return getattr(self.aval, "shape", ())


@dataclasses.dataclass(eq=False, slots=True)
class Step:
    equation: JaxprEqn
    inputs: Sequence[Node]
    outputs: list[Node]
    origin: JaxprEqn  # itself, or the call around it, whose line is the user's

    @property
    def name(self) -> str:
        return self.equation.primitive.name


class Circuit:
    """Of `f(given, followed)`. A scan over something followed becomes parallel where it can."""

    def __init__(
        self, f: Callable[[PyTree, PyTree], PyTree], given: PyTree, followed: Mapping[str, PyTree]
    ) -> None:
        self.code, shapes = jax.make_jaxpr(f, return_shape=True)(given, dict(followed))
        self.leaves: dict[Node, AnyArray] = {}  # the constants, and what was given
        self._steps: list[Step] = []
        self._made: dict[Hashable, list[Node]] = {}
        self._numbers: dict[Node, np.ndarray] = {}

        values, inputs = jax.tree.leaves(given), [Node(aval) for aval in self.code.in_avals]
        self._inputs = inputs
        self.leaves.update(zip(inputs, values, strict=False))
        self.followed = dict(zip(sorted(followed), inputs[len(values) :], strict=True))
        for node in self.followed.values():
            node.is_followed = True
        self.outputs = jax.tree.unflatten(jax.tree.structure(shapes), self._read(self.code, inputs))

    def needed_for(self, nodes: Iterable[Node]) -> list[Step]:
        """The steps that compute them, in order."""
        wanted, needed = set(nodes), []
        for step in reversed(self._steps):
            if not wanted.isdisjoint(step.outputs):
                wanted.update(step.inputs)
                needed.append(step)
        return needed[::-1]

    def evaluate(
        self, nodes: Sequence[Node], given: PyTree, followed: Mapping[str, PyTree]
    ) -> list[jax.Array]:
        """At other arguments, of the same shapes. Only what these need is computed."""
        arguments = jax.tree.leaves((given, dict(followed)))
        values = self.leaves | dict(zip(self._inputs, arguments, strict=True))
        for step in self.needed_for(nodes):
            outputs = bind(step.equation, [values[x] for x in step.inputs])
            values.update(zip(step.outputs, outputs, strict=True))
        return [values[node] for node in nodes]

    def numbers(self, node: Node) -> np.ndarray | None:
        """Worked out on the host. None if it depends on anything that is followed or traced."""
        known = self._numbers
        steps = [step for step in self.needed_for([node]) if step.outputs[0] not in known]
        leaves = [x for x in (node, *(x for step in steps for x in step.inputs)) if not x.maker]
        if not all(numpy_rules.is_readable(self.leaves.get(leaf)) for leaf in leaves):
            return None
        known.update((leaf, np.asarray(self.leaves[leaf], leaf.aval.dtype)) for leaf in leaves)
        with np.errstate(all="ignore"):
            for step in steps:
                found = numpy_rules.evaluate(step.equation, [known[x] for x in step.inputs], 0)
                known.update(zip(step.outputs, found, strict=True))
        return known[node]

    def _read(
        self, code: ClosedJaxpr, inputs: Sequence[Node], origin: JaxprEqn | None = None
    ) -> list[Node]:
        def apply(equation: JaxprEqn, nodes: list[Node]) -> list[Node]:
            name = equation.primitive.name
            if name in CALLS and not (touches_ref(equation) or _guards_a_rule(equation)):
                return self._read(equation.params[CALLS[name]], nodes, origin or equation)
            if _is_only_for_speed(equation):
                return self._read(equation.params["call_jaxpr"], nodes, origin or equation)
            if name == "scan" and _should_open(equation, nodes):
                return self._open(equation, nodes, origin)
            return self._add(equation, nodes, origin or equation)

        return interpret(code, inputs, apply, self._lift)

    def _open(self, equation: JaxprEqn, nodes: list[Node], origin: JaxprEqn | None) -> list[Node]:
        scan, histories = ParallelScan(equation), []
        if scan.recursive:
            used = [nodes[i] for i in scan.inputs_of_recursion]

            def keep_whole(inner: JaxprEqn, nodes: list[Node]) -> list[Node]:
                return self._add(inner, nodes, origin or equation)

            histories = interpret(_trace(scan.recur, used), used, keep_whole, self._lift)
        return self._read(_trace(scan.finish, nodes, histories), [*nodes, *histories], origin)

    def _add(self, equation: JaxprEqn, inputs: list[Node], origin: JaxprEqn) -> list[Node]:
        key = _identity_of(equation, inputs)
        if key not in self._made:
            step = Step(equation, inputs, [], origin)
            is_constant = all(x.is_constant for x in inputs) and not equation.effects
            is_followed = any(x.is_followed for x in inputs)
            step.outputs += [Node(v.aval, step, is_constant, is_followed) for v in equation.outvars]  # type: ignore[arg-type]
            self._steps.append(step)
            self._made[key] = step.outputs
        return self._made[key]

    def _lift(self, value: Any) -> Node:
        aval = jax.typeof(value)
        is_number = numpy_rules.is_readable(value) and aval.size == 1
        key = (aval, np.asarray(value).tobytes()) if is_number else id(value)
        if key not in self._made:
            node = Node(aval, is_constant=not is_traced(value))
            self.leaves[node], self._made[key] = value, [node]
        return self._made[key][0]


def _guards_a_rule(equation: JaxprEqn) -> bool:
    """`core.derivatives.custom_jvp` puts a checkpoint around its rule, on older JAX."""
    inside = [
        inner.primitive.name for inner in equation.params[CALLS[equation.primitive.name]].eqns
    ]
    return equation.primitive.name == "remat2" and inside == ["custom_jvp_call"]


def _is_only_for_speed(equation: JaxprEqn) -> bool:
    """The rule of `special.sums.sum_last` gives the derivative of its body."""
    has_rule = equation.primitive.name == "custom_jvp_call"
    return has_rule and equation.params["call_jaxpr"].jaxpr.debug_info.func_name == "_by_columns"


def _should_open(equation: JaxprEqn, inputs: list[Node]) -> bool:
    is_plain = equation.params["length"] and not equation.params["reverse"]
    runs_over_followed = any(x.is_followed for x in split_scan(equation, inputs)[2])
    return bool(is_plain) and runs_over_followed and not touches_ref(equation)


def _trace(f: Callable[..., list[jax.Array]], *groups: Sequence[Node]) -> ClosedJaxpr:
    return jax.make_jaxpr(f)(*([node.aval for node in group] for group in groups))


def _identity_of(equation: JaxprEqn, inputs: list[Node]) -> Hashable:
    """Equal only for steps that are sure to give the same values and derivatives."""
    key = equation.primitive, *inputs, *equation.params.items()
    try:
        hash(key)
    except TypeError:
        return object()
    return object() if equation.effects else key

"""A traced function as one list of steps, with its calls opened up and nothing computed twice.

Calls that carry a derivative rule stay whole, so that running the steps keeps the rule.
"""

import collections
import dataclasses
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn

from jaxprob.core.arrays import AnyArray, PyTree, Shape, is_traced
from jaxprob.tracing import numpy_rules
from jaxprob.tracing.jaxprs import bind, detached, interpret, snapshot, touches_ref
from jaxprob.tracing.primitives import CALLS


@dataclasses.dataclass(eq=False, slots=True)
class Node:
    aval: jax.core.ShapedArray
    maker: "Step | None" = None
    is_constant: bool = False  # fixed by the function itself, whatever its arguments
    sources: frozenset = frozenset()  # the names of the followed arguments on which it depends

    @property
    def is_followed(self) -> bool:
        return bool(self.sources)

    @property
    def shape(self) -> Shape:
        return getattr(self.aval, "shape", ())

    @property
    def size(self) -> int:
        return getattr(self.aval, "size", 0)

    @property
    def is_real(self) -> bool:
        """Whether it holds floats of single or double precision."""
        return getattr(self.aval, "dtype", None) in (np.float32, np.float64)

    def before(self, primitive: str) -> "Node":
        """The operand from which it was made by that primitive, or else itself."""
        return self.maker.inputs[0] if self.maker and self.maker.name == primitive else self


@dataclasses.dataclass(eq=False, slots=True)
class Step:
    equation: JaxprEqn
    inputs: Sequence[Node]
    outputs: list[Node]
    origin: JaxprEqn  # itself, or the call around it, whose line is the user's

    @property
    def name(self) -> str:
        return self.equation.primitive.name


class Graph:
    """Every output of a loop, or of a call that stays whole, depends on all of its inputs."""

    def __init__(self, code: ClosedJaxpr, given: Sequence[AnyArray], names: Sequence) -> None:
        """The first inputs have the `given` values. The others are followed, by these names."""
        self.code = code
        self.leaves: dict[Node, AnyArray] = {}  # the constants, and what was given
        self.steps: list[Step] = []
        self._users: dict[Node, list[Step]] = collections.defaultdict(list)
        self._made: dict[Hashable, list[Node]] = {}
        self._lifted: list[AnyArray] = []  # so that their identities stay their own
        self._numbers: dict[Node, np.ndarray] = {}

        self._inputs = [Node(aval) for aval in code.in_avals]
        self.leaves.update(zip(self._inputs, given, strict=False))
        self.followed = dict(zip(names, self._inputs[len(given) :], strict=True))
        for name, node in self.followed.items():
            node.sources = frozenset([name])
        self.outputs: PyTree = self._read(code, self._inputs)

    @classmethod
    def of(
        cls, f: Callable[[PyTree, PyTree], PyTree], given: PyTree, followed: Mapping[str, PyTree]
    ) -> Self:
        """Of `f(given, followed)`. Its `outputs` have the structure of that result."""
        code, shapes = jax.make_jaxpr(f, return_shape=True)(given, dict(followed))
        graph = cls(detached(code), jax.tree.leaves(given), sorted(followed))
        graph.outputs = jax.tree.unflatten(jax.tree.structure(shapes), graph.outputs)
        return graph

    def users(self, node: Node) -> list[Step]:
        return self._users.get(node, [])

    def needed_for(
        self, nodes: Iterable[Node], known: Iterable[Node] = (), effects: bool = False
    ) -> list[Step]:
        """The steps that compute them from the `known` ones, in order, and any with `effects`."""
        known = set(known)
        wanted, needed = set(nodes) - known, []
        for step in reversed(self.steps):
            if not wanted.isdisjoint(step.outputs) or (effects and step.equation.effects):
                wanted.update(x for x in step.inputs if x not in known)
                needed.append(step)
        return needed[::-1]

    def evaluate(
        self,
        nodes: Sequence[Node],
        given: PyTree,
        followed: Mapping[Any, PyTree],
        known: Mapping[Node, AnyArray] = {},
        effects: bool = False,
    ) -> list[jax.Array]:
        """At other arguments of the same shapes, and with some nodes set. It computes no more."""
        values = self.leaves | dict(zip(self._inputs, jax.tree.leaves(given), strict=False))
        values |= {self.followed[name]: x for name, x in followed.items()} | dict(known)
        for step in self.needed_for(nodes, known, effects):
            outputs = bind(step.equation, [values[x] for x in step.inputs])
            values.update(x for x in zip(step.outputs, outputs, strict=True) if x[0] not in known)
        return [values[node] for node in nodes]

    def numbers(self, node: Node) -> np.ndarray | None:
        """Worked out on the host. None if it depends on anything that is followed or traced."""
        known = self._numbers
        if node.is_followed or node in known:
            return known.get(node)
        steps = self.needed_for([node], known)
        read = (node, *(x for step in steps for x in step.inputs))
        leaves = [x for x in read if not x.maker and x not in known]
        is_readable = all(numpy_rules.is_readable(self.leaves.get(leaf)) for leaf in leaves)
        if not is_readable or not all(numpy_rules.can_evaluate(step.equation) for step in steps):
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
            return self._apply(equation, nodes, origin)

        return interpret(code, inputs, apply, self._lift)

    def _apply(self, equation: JaxprEqn, nodes: list[Node], origin: JaxprEqn | None) -> list[Node]:
        name = equation.primitive.name
        if name in CALLS and not (touches_ref(equation) or _guards_a_rule(equation)):
            return self._read(equation.params[CALLS[name]], nodes, origin or equation)
        if _is_only_for_speed(equation):
            return self._read(equation.params["call_jaxpr"], nodes, origin or equation)
        return self._add(equation, nodes, origin or equation)

    def _add(self, equation: JaxprEqn, inputs: list[Node], origin: JaxprEqn) -> list[Node]:
        key = _identity_of(equation, inputs)
        if key not in self._made:
            step = Step(equation, inputs, [], origin)
            is_constant = all(x.is_constant for x in inputs) and not equation.effects
            sources = sources_of(inputs)
            step.outputs += [Node(v.aval, step, is_constant, sources) for v in equation.outvars]  # type: ignore[arg-type]
            self.steps.append(step)
            for node in dict.fromkeys(inputs):
                self._users[node].append(step)
            self._made[key] = step.outputs
        return self._made[key]

    def _lift(self, value: Any) -> Node:
        aval = jax.typeof(value)
        is_number = numpy_rules.is_readable(value) and aval.size == 1
        key = (aval, np.asarray(value).tobytes()) if is_number else id(value)
        if key not in self._made:
            node = Node(aval, is_constant=not is_traced(value))
            self._lifted.append(value)
            self.leaves[node], self._made[key] = snapshot(value), [node]
        return self._made[key][0]


def sources_of(nodes: Iterable[Node]) -> frozenset:
    """The names of the followed arguments on which any of them depends."""
    found: frozenset = frozenset()
    for node in nodes:  # most steps add none, and so share a set
        found = node.sources if found <= node.sources else found | node.sources
    return found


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


def _identity_of(equation: JaxprEqn, inputs: list[Node]) -> Hashable:
    """Equal only for steps that are sure to give the same values and derivatives."""
    key = equation.primitive, *inputs, *equation.params.items()
    try:
        hash(key)
    except TypeError:
        return object()
    return object() if equation.effects else key

"""A scan with all of its steps at once.

A carry that only hands on what the last step was given, such as the last state of a Markov chain,
is that step's value shifted by one, and likewise a window of the last few. Only a carry that feeds
on itself still needs a loop.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, JaxprEqn

from jaxprob.core.arrays import AnyArray
from jaxprob.tracing.graph import Graph, Node, Step
from jaxprob.tracing.jaxprs import calls_back, interpret, split_scan, touches_ref
from jaxprob.tracing.lags import Lags

T = TypeVar("T")


class Recursion(NamedTuple):
    """Of one carry that feeds on itself."""

    first: Node
    history: Node  # as each step found it
    following: Node  # as each step left it, computed from the history


class ParallelGraph(Graph):
    """A graph in which a scan over something followed becomes parallel where it can."""

    def __init__(self, code: ClosedJaxpr, given: Sequence[AnyArray], names: Sequence) -> None:
        self.recursions: dict[Step, list[Recursion]] = {}  # by the loop that is left
        super().__init__(code, given, names)

    def _apply(self, equation: JaxprEqn, nodes: list[Node], origin: JaxprEqn | None) -> list[Node]:
        if equation.primitive.name != "scan" or not _should_open(equation, nodes):
            return super()._apply(equation, nodes, origin)
        scan, histories = ParallelScan(equation), []
        if scan.recursive:
            used = [nodes[i] for i in scan.inputs_of_recursion]

            def keep_whole(inner: JaxprEqn, nodes: list[Node]) -> list[Node]:
                return self._add(inner, nodes, origin or equation)

            histories = interpret(_trace(scan.recur, used), used, keep_whole, self._lift)
        found = self._read(_trace(scan.finish, nodes, histories), [*nodes, *histories], origin)
        count = len(equation.outvars)
        if (
            histories
            and (loop := histories[0].maker)
            and loop.outputs[-len(histories) :] == histories
        ):
            firsts = (nodes[i] for i in scan.recursive)
            self.recursions[loop] = [*map(Recursion, firsts, histories, found[count:])]
        return found[:count]


def without_loops(f: Callable[[Mapping[str, Array]], T], followed: Mapping[str, Array]) -> T:
    """`f(followed)`, in which a scan over those arrays is a loop only if it has to be."""
    graph = ParallelGraph.of(lambda _, own: f(own), (), followed)
    nodes, structure = jax.tree.flatten(graph.outputs)
    return jax.tree.unflatten(structure, graph.evaluate(nodes, (), followed, effects=True))


def _should_open(equation: JaxprEqn, inputs: list[Node]) -> bool:
    is_plain = equation.params["length"] and not equation.params["reverse"]
    runs_over_followed = any(x.is_followed for x in split_scan(equation, inputs)[2])
    is_safe = not touches_ref(equation) and not calls_back(equation)
    return bool(is_plain) and runs_over_followed and is_safe


def _trace(f: Callable[..., list[Array]], *groups: Sequence[Node]) -> ClosedJaxpr:
    return jax.make_jaxpr(f)(*([node.aval for node in group] for group in groups))


class ParallelScan:
    """Inputs go by their number in the equation. A history is a carry as each step found it."""

    def __init__(self, equation: JaxprEqn) -> None:
        body, numbers = equation.params["jaxpr"], range(len(equation.invars))
        self._graph, self._length = Graph(body, (), numbers), equation.params["length"]
        self._constants, self._carries, self._xs = split_scan(equation, numbers)
        self._results = self._graph.outputs
        self._next = dict(zip(self._carries, self._results, strict=False))
        lags = {i: Lags.of(self._graph, i, self._next[i]) for i in self._carries}
        self._lags = {i: own for i, own in lags.items() if own is not None}
        self._needs = {i: self._needed_by(i) for i in self._carries}
        needed = {j for i, needs in self._needs.items() if i in needs for j in needs}
        self.inputs_of_recursion = sorted(needed)
        self.recursive = [i for i in self._carries if i in needed]

    def recur(self, inputs: Sequence[Array]) -> list[Array]:
        """From the inputs of the recursion to the histories of the recursive carries."""
        given = dict(zip(self.inputs_of_recursion, inputs, strict=True))

        def step(carry: dict[int, Array], x: dict[int, Array]) -> tuple[dict, list[Array]]:
            found = self._evaluate([self._next[i] for i in carry], given | carry | x)
            return dict(zip(carry, found, strict=True)), [*carry.values()]

        first, xs = ({i: given[i] for i in own if i in given} for own in (self.recursive, self._xs))
        return jax.lax.scan(step, first, xs, self._length)[1]

    def finish(self, inputs: Sequence[Array], histories: Sequence[Array]) -> list[Array]:
        """The outputs of the scan, and then the recursive carries as each step left them."""
        constants = {i: inputs[i] for i in self._constants}
        by_step = {i: inputs[i] for i in self._xs}
        by_step |= zip(self.recursive, histories, strict=True)

        def at_every_step(results: Sequence[Node]) -> list[Array]:
            return jax.vmap(lambda own: self._evaluate(results, constants | own))(by_step)

        # What a carry needs comes before it, since it needs less.
        for i in sorted(self._needs.keys() - by_step.keys(), key=lambda i: len(self._needs[i])):
            by_step[i] = jnp.zeros((self._length, *inputs[i].shape), inputs[i].dtype)
            (after,) = at_every_step([self._next[i]])
            if i in self._lags:
                by_step[i] = self._lags[i].history(inputs[i], after)
            else:
                by_step[i] = jnp.concatenate([inputs[i][None], after[:-1]])
        results, count = at_every_step(self._results), len(self._carries)
        following = [results[self._carries.index(i)] for i in self.recursive]
        return [*(x[-1] for x in results[:count]), *results[count:], *following]

    def _evaluate(self, results: Sequence[Node], given: dict[int, Array]) -> list[Array]:
        found = self._graph.evaluate(results, (), given)
        return [jnp.asarray(x, v.aval.dtype) for x, v in zip(found, results, strict=True)]

    def _needed_by(self, carry: int) -> set:
        """The inputs that its next value depends on, over any number of steps."""
        found: set = set()
        waiting = {carry}
        while waiting:
            direct = (self._next[i].sources - ({i} & self._lags.keys()) for i in waiting)
            more = set().union(*direct) - found
            found |= more
            waiting = {i for i in self._carries if i in more}
        return found

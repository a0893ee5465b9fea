"""A scan with all of its steps at once.

A carry that only hands on what the last step was given, such as the last state of a Markov chain,
is that step's value shifted by one. Only a carry that feeds on itself still needs a loop.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import JaxprEqn

from jaxprob.tracing.graph import Graph
from jaxprob.tracing.jaxprs import split_scan


class ParallelScan:
    """Inputs go by their number in the equation. A history is a carry as each step found it."""

    def __init__(self, equation: JaxprEqn) -> None:
        body, numbers = equation.params["jaxpr"], range(len(equation.invars))
        self._graph, self._length = Graph(body, numbers), equation.params["length"]
        self._constants, self._carries, self._xs = split_scan(equation, numbers)
        self._results = body.jaxpr.outvars
        self._next = dict(zip(self._carries, self._results, strict=False))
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
        """The outputs of the scan."""
        constants = {i: inputs[i] for i in self._constants}
        by_step = {i: inputs[i] for i in self._xs}
        by_step |= zip(self.recursive, histories, strict=True)

        def at_every_step(results: Sequence[object]) -> list[Array]:
            return jax.vmap(lambda own: self._evaluate(results, constants | own))(by_step)

        # What a carry needs comes before it, since it needs less.
        for i in sorted(self._needs.keys() - by_step.keys(), key=lambda i: len(self._needs[i])):
            (after,) = at_every_step([self._next[i]])
            by_step[i] = jnp.concatenate([inputs[i][None], after[:-1]])
        results, count = at_every_step(self._results), len(self._carries)
        return [*(x[-1] for x in results[:count]), *results[count:]]

    def _evaluate(self, results: Sequence, given: dict[int, Array]) -> list[Array]:
        inputs = [given.get(i) for i in range(len(self._graph.code.in_avals))]
        found = self._graph.evaluate(results, inputs)  # type: ignore[arg-type]
        return [jnp.asarray(x, v.aval.dtype) for x, v in zip(found, results, strict=True)]

    def _needed_by(self, carry: int) -> set:
        """The inputs that its next value depends on, over any number of steps."""
        found: set = set()
        waiting = {carry}
        while waiting:
            more = self._graph.sources(*(self._next[i] for i in waiting)) - found
            found |= more
            waiting = {i for i in self._carries if i in more}
        return found

"""A traced function as a graph: what each value depends on, and what uses it."""

import collections
from collections.abc import Hashable, Iterator, Sequence
from typing import TypeAlias

from jax import Array
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, Var, jaxprs_in_params

from jaxprob.tracing.jaxprs import bind

Value: TypeAlias = Var | Literal


class Graph:
    """Every output of a call or a loop is taken to depend on all of its inputs."""

    def __init__(self, code: ClosedJaxpr, labels: Sequence[Hashable | None]) -> None:
        """`labels` has one for each input whose influence is to be followed."""
        self.code, inputs = code, zip(code.jaxpr.invars, labels, strict=True)
        self._sources = {v: frozenset({label} - {None}) for v, label in inputs}
        self._users: dict[Var, list[JaxprEqn]] = collections.defaultdict(list)
        self._makers: dict[Var, JaxprEqn] = {}
        for equation in code.jaxpr.eqns:
            self._sources |= dict.fromkeys(equation.outvars, self.sources(*equation.invars))
            self._makers |= dict.fromkeys(equation.outvars, equation)
            for v in _variables(equation.invars):
                self._users[v].append(equation)

    def sources(self, *values: Value) -> frozenset[Hashable]:
        """The labels of the inputs on which any of them depends."""
        return frozenset().union(*(self._sources.get(v, ()) for v in _variables(values)))

    def users(self, value: Value) -> list[JaxprEqn]:
        return self._users[value] if isinstance(value, Var) else []

    def before(self, value: Value, primitive: str) -> Value:
        """The operand from which it was made by that primitive, or else itself."""
        maker = self._makers.get(value) if isinstance(value, Var) else None
        return maker.invars[0] if maker and maker.primitive.name == primitive else value

    def needed_for(self, *values: Value) -> list[JaxprEqn]:
        """The equations that compute them, in order."""
        wanted, needed = set(_variables(values)), []
        for equation in reversed(self.code.jaxpr.eqns):
            if wanted.intersection(equation.outvars):
                wanted.update(_variables(equation.invars))
                needed.append(equation)
        return needed[::-1]

    def evaluate(self, values: Sequence[Value], inputs: Sequence[Array]) -> list[Array]:
        """Only what these need is computed."""
        jaxpr = self.code.jaxpr
        known = dict(
            zip([*jaxpr.constvars, *jaxpr.invars], [*self.code.consts, *inputs], strict=True)
        )

        def read(values: Sequence[Value]) -> list[Array]:
            return [v.val if isinstance(v, Literal) else known[v] for v in values]

        for equation in self.needed_for(*values):
            known.update(zip(equation.outvars, bind(equation, read(equation.invars)), strict=True))
        return read(values)


def shape_of(value: Value) -> tuple[int, ...]:
    return getattr(value.aval, "shape", ())


def primitives_in(equations: Sequence[JaxprEqn]) -> Iterator[str]:
    """Their names, at any depth."""
    for equation in equations:
        yield equation.primitive.name
        for body in jaxprs_in_params(equation.params):
            yield from primitives_in(body.eqns)


def _variables(values: Sequence[Value]) -> Iterator[Var]:
    return (v for v in values if isinstance(v, Var))

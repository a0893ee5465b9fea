"""Compute once what a function derives from its fixed arguments alone.

XLA leaves such work inside a loop on the CPU, so a sampler would take the logarithms and the
factorials of its data again at every step.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jax.extend.core import JaxprEqn

from jaxprob.tracing.jaxprs import bind, interpret
from jaxprob.tracing.primitives import BODIES, COSTLY

_MANY_OPERANDS = 8  # such as the data of many sites, joined into one array


class _Fixed(NamedTuple):
    """A value that the varying argument has no part in."""

    value: Any
    saves_work: bool  # whether anything costly went into it


def hoist(
    jaxpr: Any, constants: Sequence[Any], *fixed: Any, keeps_rules: bool = False
) -> Callable[..., list[Any]]:
    """A jaxpr as a function of its last inputs. What needs only the first is computed right now.

    Cheap terms are left in place, where they fuse into the loops that use them. Unless it
    `keeps_rules`, the jaxpr must not be differentiated afterwards.
    """
    hoisted: dict[int, list[Any]] = {}
    opened = {"jit": BODIES["jit"]} if keeps_rules else BODIES

    def walk(varying: list[Any], act: Callable[[int, JaxprEqn, list[Any]], list[Any]]) -> list[Any]:
        numbers = itertools.count()

        def apply(equation: JaxprEqn, inputs: list[Any]) -> list[Any]:
            if (name := opened.get(equation.primitive.name)) is not None:
                return interpret(equation.params[name], inputs, apply, _given)
            return act(next(numbers), equation, inputs)

        return interpret(jaxpr, [*map(_given, fixed), *varying], apply, _given, constants)

    def before(number: int, equation: JaxprEqn, inputs: list[Any]) -> list[Any]:
        if equation.effects or not all(type(x) is _Fixed for x in inputs):
            return [None] * len(equation.outvars)
        outputs = bind(equation, [x.value for x in inputs])
        is_costly = (
            equation.primitive.name in (*COSTLY, "scatter-add") or len(inputs) >= _MANY_OPERANDS
        )
        saves_work = is_costly or any(x.saves_work for x in inputs)
        if saves_work and equation.primitive.name != "broadcast_in_dim":
            hoisted[number] = outputs
        return [_Fixed(x, saves_work) for x in outputs]

    def inside(number: int, equation: JaxprEqn, inputs: list[Any]) -> list[Any]:
        return hoisted.get(number) or bind(equation, list(map(_unwrap, inputs)))

    walk([None] * (len(jaxpr.invars) - len(fixed)), before)
    return lambda *varying: list(map(_unwrap, walk(list(varying), inside)))


def _given(value: Any) -> _Fixed:
    return _Fixed(value, False)


def _unwrap(x: Any) -> Any:
    return x.value if type(x) is _Fixed else x

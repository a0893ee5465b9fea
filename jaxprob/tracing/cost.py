"""What a traced function costs, from its operations alone. A unit is about a nanosecond on a CPU.

It is counted and never timed, so that a key gives the same draws on a busy machine.
"""

import math
from typing import Any

from jax.extend.core import Jaxpr, jaxprs_in_params

from jaxprob.tracing.primitives import COSTLY, FACTORISATIONS

_ITERATIONS = 10  # supposed for a loop of unknown length


def count(jaxpr: Jaxpr) -> float:
    """For each new value of its last input. What needs only the others is computed once."""
    varying, total = {id(jaxpr.invars[-1])}, 0.0
    for equation in jaxpr.eqns:
        if not varying.isdisjoint(map(id, equation.invars)):
            varying.update(map(id, equation.outvars))
            total += _of_equation(equation)
    return total


def _of_equation(equation: Any) -> float:
    name, params = equation.primitive.name, equation.params
    if bodies := list(jaxprs_in_params(params)):
        repeats = params["length"] if name == "scan" else _ITERATIONS if name == "while" else 1
        inside = sum(_of_equation(inner) for body in bodies for inner in body.eqns)
        return repeats * inside + (name == "scatter-add") * _largest(equation)
    if name == "dot_general":
        (summed, _), _ = params["dimension_numbers"]
        terms = math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
        return 0.25 * terms * equation.outvars[0].aval.size
    if name in FACTORISATIONS:
        return 0.25 * _largest(equation) * equation.invars[0].aval.shape[-1]
    return 5 + _largest(equation) * (1 if name in (*COSTLY, "gather") else 0.05)


def _largest(equation: Any) -> int:
    return max(
        (getattr(v.aval, "size", 0) for v in (*equation.invars, *equation.outvars)), default=0
    )

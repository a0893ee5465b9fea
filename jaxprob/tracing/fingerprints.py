"""A hashable stand-in for a trace, which is equal only for the same computation."""

import hashlib
from collections.abc import Hashable, Iterable
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var

from jaxprob.tracing.jaxprs import bind, is_inexact
from jaxprob.tracing.primitives import CUSTOM_RULES

_LARGEST_VERBATIM = 64  # bytes of an array. A larger one is known by its digest


class Fingerprinter:
    """Arrays count by their contents. Derivative rules count only `with_rules`."""

    def __init__(self, with_rules: bool = False) -> None:
        self._with_rules = with_rules

    def __call__(self, value: Any) -> Hashable:
        if value is None or isinstance(value, str | int | np.dtype):
            return value
        if isinstance(value, ClosedJaxpr):
            return self._of_jaxpr(value.jaxpr), self(tuple(value.consts))
        if isinstance(value, Jaxpr):
            return self._of_jaxpr(value)
        if isinstance(value, tuple | list):
            return tuple(map(self, value))
        if isinstance(value, jax.core.Tracer):
            return object()
        if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            with jax.ensure_compile_time_eval():
                return value.dtype, self(jax.random.key_data(value))
        if hasattr(value, "__array__"):
            return _of_array(np.asarray(value))
        try:
            hash(value)
        except TypeError:
            return object()  # equal to nothing, which at worst compiles again
        return value

    def _of_jaxpr(self, jaxpr: Jaxpr) -> Hashable:
        numbers: dict[Var, int] = {}

        def of_variables(variables: Iterable[Var | Literal]) -> Hashable:
            return tuple(
                (np.asarray(v.val).tobytes(), v.aval)
                if isinstance(v, Literal)
                else (numbers.setdefault(v, len(numbers)), v.aval)
                for v in variables
            )

        def of_equation(equation: JaxprEqn) -> Hashable:
            params = self._params_of(equation)
            variables = of_variables([*equation.invars, *equation.outvars])
            return equation.primitive, variables, tuple(params), self(tuple(params.values()))

        inputs = of_variables([*jaxpr.constvars, *jaxpr.invars])
        return inputs, tuple(map(of_equation, jaxpr.eqns)), of_variables(jaxpr.outvars)

    def _params_of(self, equation: JaxprEqn) -> dict[str, Any]:
        """Without the functions among them, which are new objects in each trace."""
        name, params = equation.primitive.name, equation.params
        if name == "exclude_unused":
            return {"shortcut": params["shortcut"]}
        if name not in CUSTOM_RULES:
            return params
        rule = Fingerprinter()(_traced_rule(equation)) if self._with_rules else None
        return {"call_jaxpr": params["call_jaxpr"], "rule": rule}


def _of_array(array: np.ndarray) -> Hashable:
    if array.nbytes <= _LARGEST_VERBATIM:
        return array.dtype, array.shape, array.tobytes()
    contents = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return array.dtype, array.shape, hashlib.sha256(contents.data).digest()


def _traced_rule(equation: JaxprEqn) -> ClosedJaxpr | object:
    """The backward pass of one call, in all of its operands but those that it closes over."""
    fixed = equation.params["num_consts"]

    def backward(*operands: jax.Array) -> object:
        def call(*free: jax.Array) -> list[jax.Array]:
            return [x for x in bind(equation, [*operands[:fixed], *free]) if is_inexact(x)]

        outputs, pullback = jax.vjp(call, *operands[fixed:])
        return [x for x in pullback(outputs) if x.dtype != jax.dtypes.float0]

    try:
        return jax.make_jaxpr(backward)(*(v.aval for v in equation.invars))
    except Exception:  # a rule may refuse an operand that the model never differentiates
        return object()

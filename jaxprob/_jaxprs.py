"""Reading and running jaxprs, in the same way on every supported version of JAX."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, JaxprEqn, Literal

T = TypeVar("T")

# The primitives that only call a jaxpr, and the parameter that holds it.
CALLS = {"jit": "jaxpr", "remat2": "jaxpr", "closed_call": "call_jaxpr", "call": "call_jaxpr"}

NEEDS_VALUES = (jax.errors.ConcretizationTypeError, jax.errors.JAXIndexError)


def is_inexact(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.inexact))


def bind(equation: JaxprEqn, values: Sequence[Any]) -> list[Any]:
    """The outputs of an equation at these inputs."""
    primitive = equation.primitive
    with equation.ctx.manager:
        outputs = primitive.bind(*values, **primitive.get_bind_params(equation.params))
    return list(outputs) if primitive.multiple_results else [outputs]


def interpret(
    jaxpr: Any,
    inputs: Sequence[T],
    apply: Callable[[JaxprEqn, list[T]], Sequence[T]],
    lift: Callable[[Any], T],
) -> list[T]:
    """Run a jaxpr, open or closed, on richer values than arrays.

    `apply` gives the outputs of one equation, and `lift` makes such a value from a constant.
    """
    consts = map(lift, getattr(jaxpr, "consts", ()))
    jaxpr = jaxpr if isinstance(jaxpr, Jaxpr) else jaxpr.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *inputs], strict=True))

    def read(variables: Sequence[Any]) -> list[T]:
        return [lift(v.val) if isinstance(v, Literal) else values[v] for v in variables]

    for equation in jaxpr.eqns:
        values.update(zip(equation.outvars, apply(equation, read(equation.invars)), strict=True))
    return read(jaxpr.outvars)


def split_scan(equation: JaxprEqn, inputs: Sequence[T]) -> tuple[list[T], list[T], list[T]]:
    """The inputs of a `scan`, as its constants, its first carry and what it runs over."""
    params = equation.params
    if "ft_in" in params:
        consts, carry, _ = map(len, params["ft_in"].unpack())
    else:
        consts, carry = params["num_consts"], params["num_carry"]
    items = list(inputs)
    return items[:consts], items[consts : consts + carry], items[consts + carry :]


def pick(flags: Sequence[bool], items: Sequence[T]) -> list[T]:
    return [item for flag, item in zip(flags, items, strict=True) if flag]


def replace(flags: Sequence[bool], items: Sequence[Any], new: Sequence[Any]) -> list[Any]:
    """`items`, with the flagged ones taken from `new` in order."""
    remaining = iter(new)
    return [next(remaining) if flag else item for flag, item in zip(flags, items, strict=True)]

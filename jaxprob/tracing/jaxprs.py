"""Reading and running jaxprs, in the same way on every supported version of JAX."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import source_info_util
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var, jaxprs_in_params

from jaxprob.tracing.primitives import CALLS, CONTROL_FLOW

T = TypeVar("T")

_CONTROL = (*CALLS, *CONTROL_FLOW)

NEEDS_VALUES = (jax.errors.ConcretizationTypeError, jax.errors.JAXIndexError)


def is_inexact(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.inexact))


def shape_of(value: Var | Literal) -> tuple[int, ...]:
    return getattr(value.aval, "shape", ())


def snapshot(constant: Any) -> Any:
    """A NumPy array may be edited in place, while JAX knows how it lowered it by identity."""
    is_mutable = hasattr(constant, "__array__") and not isinstance(constant, jax.Array)
    return np.array(constant) if is_mutable and not getattr(constant, "weak_type", 0) else constant


def detached(code: ClosedJaxpr) -> ClosedJaxpr:
    """With copies of its constants, for a trace that is kept.

    While a trace holds a NumPy array, JAX gives every other trace that same conversion of it, even
    under another setting of `jax_enable_x64`.
    """
    return ClosedJaxpr(code.jaxpr, [snapshot(constant) for constant in code.consts])


def equations_in(equations: Iterable[JaxprEqn]) -> Iterator[JaxprEqn]:
    """With all those inside them, at any depth."""
    for equation in equations:
        yield equation
        for body in jaxprs_in_params(equation.params):
            yield from equations_in(body.eqns)


def calls_back(equation: JaxprEqn) -> bool:
    """Whether it has an effect or calls Python, which `vmap` would repeat, reorder or refuse."""
    inside = equations_in([equation])
    return bool(equation.effects) or any("callback" in x.primitive.name for x in inside)


def name_of(equation: JaxprEqn) -> str:
    """Of the primitive, or of the composite operation that newer JAX keeps whole, such as Ldexp."""
    if equation.primitive.name != "call_hi_primitive":
        return equation.primitive.name
    return " ".join(type(operation).__name__ for operation in equation.params.values())


def is_ref(variable: Any) -> bool:
    return isinstance(variable.aval, jax.ref.AbstractRef)


def touches_ref(equation: JaxprEqn) -> bool:
    """Whether it makes, reads or writes a mutable array, itself or in a call, loop or branch."""
    if any(map(is_ref, [*equation.invars, *equation.outvars])):
        return True
    bodies = jaxprs_in_params(equation.params) if equation.primitive.name in _CONTROL else ()
    return any(touches_ref(inner) for body in bodies for inner in body.eqns)


def bind(equation: JaxprEqn, values: Sequence[Any]) -> list[Any]:
    """The outputs of an equation at these inputs."""
    primitive = equation.primitive
    stack = source_info_util.current_name_stack() + equation.source_info.name_stack
    origin = source_info_util.user_context(equation.source_info.traceback, name_stack=stack)
    with origin, equation.ctx.manager:
        outputs = primitive.bind(*values, **primitive.get_bind_params(equation.params))
    return list(outputs) if primitive.multiple_results else [outputs]


def interpret(
    jaxpr: Any,
    inputs: Sequence[T],
    apply: Callable[[JaxprEqn, list[T]], Sequence[T]],
    lift: Callable[[Any], T],
    constants: Sequence[Any] | None = None,
) -> list[T]:
    """Run a jaxpr, open or closed, on richer values than arrays.

    `apply` gives the outputs of one equation, and `lift` makes such a value from a constant. The
    constants are the jaxpr's own, unless others are given.
    """
    consts = map(lift, getattr(jaxpr, "consts", ()) if constants is None else constants)
    jaxpr = jaxpr if isinstance(jaxpr, Jaxpr) else jaxpr.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *inputs], strict=True))

    def read(variables: Sequence[Any]) -> list[T]:
        return [lift(v.val) if isinstance(v, Literal) else values[v] for v in variables]

    for equation in jaxpr.eqns:
        values.update(zip(equation.outvars, apply(equation, read(equation.invars)), strict=True))
    return read(jaxpr.outvars)


def rewrite(code: Any, change: Callable[[JaxprEqn], JaxprEqn]) -> Any:
    """A jaxpr with each equation changed. What stays the same is not copied, and stays cached."""
    if isinstance(code, Jaxpr):
        equations = [change(equation) for equation in code.eqns]
        return code if _are_same(equations, code.eqns) else code.replace(eqns=equations)
    if isinstance(code, ClosedJaxpr):
        jaxpr = rewrite(code.jaxpr, change)
        return code if jaxpr is code.jaxpr else code.replace(jaxpr=jaxpr)
    if type(code) is tuple:
        branches = tuple(rewrite(branch, change) for branch in code)
        return code if _are_same(branches, code) else branches
    return code


def rewrite_inside(equation: JaxprEqn, change: Callable[[JaxprEqn], JaxprEqn]) -> JaxprEqn:
    """`rewrite`, for the body of a call, a loop or a branch. Other equations stay as they are."""
    if equation.primitive.name not in _CONTROL:
        return equation
    params = {name: rewrite(value, change) for name, value in equation.params.items()}
    is_same = _are_same(params.values(), equation.params.values())
    return equation if is_same else equation.replace(params=params)


def pruned(jaxpr: Jaxpr) -> Jaxpr:
    """Without the equations that have no effect and that no output needs."""
    needed, kept = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if equation.effects or not needed.isdisjoint(map(id, equation.outvars)):
            needed.update(map(id, equation.invars))
            kept.append(equation)
    return jaxpr.replace(eqns=kept[::-1])


def _are_same(new: Iterable[Any], old: Iterable[Any]) -> bool:
    return all(a is b for a, b in zip(new, old, strict=True))


def run(jaxpr: Any, *inputs: Any) -> list[Any]:
    return interpret(jaxpr, inputs, bind, lambda constant: constant)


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

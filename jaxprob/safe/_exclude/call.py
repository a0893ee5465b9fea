"""A primitive that calls a function, and whose transpose leaves unreached elements out.

Its derivative, its transpose and its batched form are each a call of the same primitive, which is
why it composes in any order. Each call holds its function twice:

- `definition(*args)` is what gets differentiated;
- `shortcut(*args, *saved)` is a jaxpr with the same values, which reuses a forward pass.

A function that needs the values of its arguments has no jaxpr, and is called as it is.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Jaxpr, JaxprEqn, Primitive
from jax.interpreters import ad, batching, mlir

from jaxprob.safe._exclude.backward import run_pruned
from jaxprob.tracing.jaxprs import interpret, is_inexact, pick, replace, touches_ref

Function = Callable[..., Sequence[Any]]

_call = Primitive("exclude_unused")
_call.multiple_results = True


def call(
    definition: Function,
    args: Sequence[Any],
    shortcut: Function | Jaxpr | None,
    saved: Sequence[Any] = (),
) -> list[Any]:
    """`definition(*args)`, computed as `shortcut(*args, *saved)`."""
    operands = [*args, *saved]
    if callable(shortcut):
        shortcut, consts = open_jaxpr(shortcut, operands)
        operands += consts
    return _call.bind(*operands, definition=definition, shortcut=shortcut, arity=len(args))


def open_jaxpr(function: Function, args: Sequence[Any]) -> tuple[Jaxpr, list[Any]]:
    """A jaxpr whose inputs are `args` and then all that `function` closes over, and the latter."""
    closed = jax.make_jaxpr(lambda *args: function(*args))(*args)
    jaxpr, consts = closed.jaxpr, list(closed.consts)
    if consts:

        def with_consts(*operands: Any) -> Any:
            return jax.core.eval_jaxpr(jaxpr, operands[len(args) :], *operands[: len(args)])

        return jax.make_jaxpr(with_consts)(*args, *consts).jaxpr, consts
    return jaxpr, consts


def as_function(jaxpr: Jaxpr) -> Function:
    return lambda *args: jax.core.eval_jaxpr(jaxpr, (), *args)


def _evaluate(*operands: Any, definition: Function, shortcut: Jaxpr | None, arity: int) -> Any:
    outputs = (definition if shortcut is None else as_function(shortcut))(*operands)
    return [jnp.asarray(y) for y in outputs]  # a jaxpr may return a literal


def _describe(*avals: Any, definition: Function, shortcut: Jaxpr | None, arity: int) -> Any:
    shortcut = shortcut or jax.make_jaxpr(definition)(*avals).jaxpr
    return [variable.aval for variable in shortcut.outvars], shortcut.effects


def _linearize(function: Function, varying: list[bool], args: Sequence[Any]) -> tuple[Any, Any]:
    """The outputs, and the linear map from the varying arguments to the inexact outputs."""

    def of_varying(*values: Any) -> Any:
        outputs = function(*replace(varying, args, values))
        return [y for y in outputs if is_inexact(jax.typeof(y))], outputs

    _, linear, outputs = jax.linearize(of_varying, *pick(varying, args), has_aux=True)
    return outputs, linear


def differentiate(
    operands: Any, tangents: Any, *, definition: Function, shortcut: Any, arity: int
) -> Any:
    args, varying = operands[:arity], [type(t) is not ad.Zero for t in tangents[:arity]]
    tangents = pick(varying, tangents[:arity])
    if not tangents:
        outputs = _call.bind(*operands, definition=definition, shortcut=shortcut, arity=arity)
        return outputs, list(map(_zero_tangent, outputs))
    values, linear = _linearize(definition, varying, [lax.stop_gradient(x) for x in args])
    jaxpr, residuals = open_jaxpr(linear, tangents)
    # As in plain JAX, an output that does not depend on the tangents has none.
    flags = [True] * len(tangents) + [False] * len(residuals)
    moves = interpret(jaxpr, flags, _may_move, lambda _: False)

    def derivative(*both: Any) -> Any:
        return pick(moves, _linearize(definition, varying, both[:arity])[1](*both[arity:]))

    def from_residuals(*everything: Any) -> Any:
        return pick(moves, as_function(jaxpr)(*everything[arity:]))

    outputs = call(definition, args, lambda *everything: everything[arity:], values)
    moved = call(derivative, [*args, *tangents], from_residuals, residuals)
    inexact = [is_inexact(jax.typeof(y)) for y in outputs]
    return outputs, replace(
        replace(inexact, inexact, moves), list(map(_zero_tangent, outputs)), moved
    )


def _may_move(equation: JaxprEqn, moving: list[bool]) -> list[bool]:
    return [any(moving) or touches_ref(equation)] * len(equation.outvars)


def _zero_tangent(value: Any) -> ad.Zero:
    return ad.Zero(jax.typeof(value).to_tangent_aval())


def _transpose(
    cotangents: Any, *operands: Any, definition: Function, shortcut: Jaxpr | None, arity: int
) -> list[Any]:
    used = [type(cotangent) is not ad.Zero for cotangent in cotangents]
    avals = [x.aval if ad.is_undefined_primal(x) else None for x in operands]
    linear = [aval is not None for aval in avals[:arity]]
    nothing = [None] * len(operands)
    if not any(used) or not any(linear):
        return nothing
    args = pick(used, cotangents) + pick([not flag for flag in linear], operands[:arity])
    transposed = _transposed(definition, avals[:arity], used)
    if shortcut is None or any(aval is not None for aval in avals[arity:]):
        results = call(transposed, args, transposed)
    else:
        quick = _transposed(as_function(shortcut), avals, used)
        results = call(transposed, args, quick, operands[arity:])
    return replace(linear, nothing[:arity], results) + nothing[arity:]


def _transposed(function: Function, avals: list[Any], used: list[bool]) -> Function:
    """A function of the used cotangents and then the known operands, those with no aval."""
    linear = [aval is not None for aval in avals]

    def pull_back(*args: Any) -> list[Any]:
        cotangents, known = args[: sum(used)], args[sum(used) :]
        operands = replace([not flag for flag in linear], avals, known)

        def forward(*values: Any) -> Any:
            return pick(used, function(*replace(linear, operands, values)))

        backward = jax.linear_transpose(forward, *pick(linear, avals))
        return run_pruned(lambda *cotangents: backward(list(cotangents)), cotangents)

    return pull_back


def _batch(
    axis: Any, operands: Any, dims: Any, *, definition: Function, shortcut: Any, arity: int
) -> Any:
    names = [getattr(effect, "name", None) for effect in shortcut.effects] if shortcut else []
    if all(dim is None for dim in dims) and axis.name not in names:
        outputs = _call.bind(*operands, definition=definition, shortcut=shortcut, arity=arity)
        return outputs, [None] * len(outputs)

    def mapped(function: Function, dims: Any) -> Function:
        options = {"axis_name": axis.name, "axis_size": axis.size, "spmd_axis_name": axis.spmd_name}
        return jax.vmap(function, tuple(dims), **options)

    quick = shortcut and mapped(as_function(shortcut), dims)
    outputs = call(mapped(definition, dims[:arity]), operands[:arity], quick, operands[arity:])
    return outputs, [0] * len(outputs)


_call.def_impl(_evaluate)
# JAX asks for this just before compiling, if the body holds a composite operation such as `ldexp`.
_call.to_lojax = _evaluate  # type: ignore[method-assign]
_call.def_effectful_abstract_eval(_describe)
mlir.register_lowering(_call, mlir.lower_fun(_evaluate, multiple_results=True))
ad.primitive_jvps[_call] = differentiate
ad.primitive_transposes[_call] = _transpose
batching.fancy_primitive_batchers[_call] = _batch

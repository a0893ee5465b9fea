"""Have `max`, `min` and a masked `logsumexp` discard what they leave out.

JAX differentiates them by multiplying with 0 or 1, which discards nothing. The rules here select
instead, and share a derivative between ties as JAX does.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Jaxpr, JaxprEqn

from jaxprob.core.arrays import is_float
from jaxprob.tracing.jaxprs import bind, rewrite, rewrite_inside


def with_selections(jaxpr: Jaxpr) -> Jaxpr:
    return rewrite(jaxpr, _select)


def _select(equation: JaxprEqn) -> JaxprEqn:
    name = equation.primitive.name
    if name in _TANGENTS and is_float(equation.outvars[0].aval):
        return _as_equation(_selecting_extreme(equation), equation)
    if name == "custom_jvp_call" and _is_masked_logsumexp(equation):
        return _as_equation(jax.jit(functools.partial(_mask_first, equation)), equation)
    return rewrite_inside(equation, _select)


def _as_equation(function: Any, old: JaxprEqn) -> JaxprEqn:
    (new,) = jax.make_jaxpr(function)(*(variable.aval for variable in old.invars)).eqns
    return old.replace(primitive=new.primitive, params=new.params)


def _is_masked_logsumexp(equation: JaxprEqn) -> bool:
    """It has a custom rule in some versions of JAX."""
    body = equation.params["call_jaxpr"].jaxpr
    has_mask = any(
        getattr(variable.aval, "dtype", None) == np.bool_ for variable in equation.invars
    )
    return has_mask and body.debug_info.func_name == "_logsumexp_impl"


def _mask_first(equation: JaxprEqn, *args: Array) -> list[Array]:
    mask = next(x for x in args if x.dtype == bool)

    def gate(x: Array) -> Array:
        fits = is_float(x) and jnp.broadcast_shapes(x.shape, mask.shape) == x.shape
        return jnp.where(mask, x, jax.lax.stop_gradient(x)) if fits else x

    return bind(equation, list(map(gate, args)))


def _selecting_extreme(equation: JaxprEqn) -> Any:
    extreme = jax.custom_jvp(lambda *args: bind(equation, args)[0])

    @extreme.defjvp
    def _(args: Any, tangents: Any) -> tuple[Array, Array]:
        value = extreme(*args)
        return value, _TANGENTS[equation.primitive.name](value, args, tangents, **equation.params)

    return extreme


def _of_pair(value: Array, args: Any, tangents: Any, **_: Any) -> Array:
    first, second = (jnp.where(x == value, t, 0) for x, t in zip(args, tangents, strict=True))
    total = first + second
    return jnp.where(args[0] == args[1], total / 2, total)


def _along_axes(value: Array, args: Any, tangents: Any, *, axes: Any, **_: Any) -> Array:
    chosen = args[0] == jnp.expand_dims(value, axes)
    total = functools.partial(jnp.sum, axis=axes, dtype=value.dtype)
    return total(jnp.where(chosen, tangents[0], 0)) / total(chosen)


def _of_scatter(value: Array, args: Any, tangents: Any, **params: Any) -> Array:
    operand, indices, updates = args

    def add(operand: Array, updates: Array) -> Array:
        numbers, mode = params["dimension_numbers"], params["mode"]
        return jax.lax.scatter_add(operand, indices, updates, numbers, mode=mode)

    _, at_updates = jax.linear_transpose(add, operand, updates)(value)
    kept, chosen = operand == value, updates == at_updates
    total = add(jnp.where(kept, tangents[0], 0), jnp.where(chosen, tangents[2], 0))
    return total / add(kept.astype(value.dtype), chosen.astype(value.dtype))


_TANGENTS: dict[str, Any] = {
    "max": _of_pair,
    "min": _of_pair,
    "reduce_max": _along_axes,
    "reduce_min": _along_axes,
    "scatter-max": _of_scatter,
    "scatter-min": _of_scatter,
}

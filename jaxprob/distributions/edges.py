"""Evaluate a family's formula, and get its edges right, once for all families.

Each function runs the formula in at least float32 on points where it is safe, and then selects the
right result for values outside the support, for NaN, and for invalid parameters.
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.core.arrays import DType, Shape, broadcast_shapes, float_dtype, is_float, working_dtype
from jaxprob.core.derivatives import as_if
from jaxprob.core.parameters import all_over_last, any_over_last
from jaxprob.core.strictness import lenient
from jaxprob.distributions.partial_derivatives import with_slopes

if TYPE_CHECKING:
    from jaxprob.distributions.distribution import Distribution

Formula = Callable[..., Any]


def precision(d: "Distribution", *values: Any) -> DType:
    return float_dtype(*jax.tree.leaves(d), *values)


def promote(tree: Any, dtype: DType) -> Any:
    working = working_dtype(dtype)
    return jax.tree.map(lambda leaf: leaf.astype(working) if is_float(leaf) else leaf, tree)


def nan_unless(valid: Array, result: Array, dtype: DType) -> Array:
    """Multiplying, unlike selecting, makes the derivatives NaN along with the value."""
    return (result * jnp.where(valid, 1.0, jnp.nan)).astype(dtype)


def with_event_axes(flags: Array, ndim: int) -> Array:
    return flags.reshape(flags.shape + (1,) * ndim)


def over_batch(d: "Distribution", x: Array) -> Array:
    return jnp.broadcast_to(x, broadcast_shapes(x.shape, d.batch_shape))


@lenient
def find_outside(d: "Distribution", x: Array, gaps: Array | None = None) -> Array:
    """Which events of `x` lie outside the support. NaN is not known to, and gaps do not count."""
    support, ndim = jax.lax.stop_gradient(d.support), len(d.event_shape)
    inside = support.contains(jax.lax.stop_gradient(x))
    for ignored in _ignored(d, gaps):
        inside |= all_over_last(ignored, support.event_ndim)
    return ~all_over_last(inside, ndim - support.event_ndim) & _has_no_nan(d, x, gaps)


def _ignored(d: "Distribution", gaps: Array | None) -> list[Array]:
    return [flags for flags in (gaps, d._masked_out) if flags is not None]


def _has_no_nan(d: "Distribution", x: Array, gaps: Array | None = None) -> Array:
    fine = functools.reduce(jnp.logical_or, _ignored(d, gaps), ~jnp.isnan(x))
    return all_over_last(fine, len(d.event_shape))


def find_partial_gaps(observed: Any, ndim: int) -> Any:
    """Where the last `ndim` axes are neither all observed nor all missing."""
    return any_over_last(observed, ndim) & ~all_over_last(observed, ndim)


@lenient
def move_inside(d: "Distribution", x: Array, outside: Array) -> Array:
    """Replace the flagged events by a point at which the formulas and their slopes are finite."""
    return _replace_by_member(d, x, with_event_axes(outside, len(d.event_shape)))


def _replace_by_member(d: "Distribution", x: Array, flags: Array) -> Array:
    return jnp.where(flags, jax.lax.stop_gradient(d.support)._some_member(x).astype(x.dtype), x)


@lenient
@functools.partial(jax.jit, inline=True)
def keep_inside(d: "Distribution", x: Array) -> Array:
    """Move continuous values that have rounded onto an edge just inside, and keep their slopes."""
    support, fixed = jax.lax.stop_gradient((d.support, x))
    return as_if(x, support._keep_inside(fixed))


@lenient
@functools.partial(jax.jit, inline=True)
def log_prob_of_unconstrained(d: "Distribution", z: Array) -> Array:
    """The guarded form of `Distribution._log_prob_of_unconstrained`."""
    dtype = working_dtype(precision(d, z))
    result = promote(d, dtype)._log_prob_of_unconstrained(z.astype(dtype))
    return nan_unless(d._is_valid(), result, dtype)


def log_prob(formula: Formula, dtype: DType, d: "Distribution", x: Array) -> Array:
    # The checks see the precision in which values came, and allow for its rounding.
    valid, d = d._is_valid() & _has_no_nan(d, x), promote(d, dtype)
    outside = find_outside(d, x)
    x = x.astype(working_dtype(dtype))
    if _is_elementwise(formula, d):
        result = jnp.where(outside, -jnp.inf, formula(*jax.lax.stop_gradient((d, x))))
        return with_slopes(jnp.where(valid, result, jnp.nan), formula, d, x).astype(dtype)
    result = formula(d, move_inside(d, x, outside))
    shape = broadcast_shapes(x.shape[: x.ndim - len(d.event_shape)], d.batch_shape)
    result = _fit(result, shape, d, formula)
    return nan_unless(valid, jnp.where(outside | (result == -jnp.inf), -jnp.inf, result), dtype)


def _is_elementwise(formula: Formula, d: "Distribution") -> bool:
    """Only our own formulas are known to allow forward mode, and points outside the support."""
    is_ours = formula.__module__.startswith("jaxprob.") and type(d).__module__.startswith(
        "jaxprob."
    )
    return is_ours and not (d.event_shape or d._parts() or any(n for _, n in d._all_arrays()))


def marginal_log_prob(
    formula: Formula, dtype: DType, d: "Distribution", x: Array, observed: Array
) -> Array:
    ndim = len(d.event_shape)
    observed = jnp.broadcast_to(observed, broadcast_shapes(observed.shape, d.event_shape))
    partial = any_over_last(find_partial_gaps(observed, d._gap_ndim), ndim - d._gap_ndim)
    valid = d._is_valid_where(observed) & _has_no_nan(d, x, ~observed) & ~partial
    d, outside = promote(d, dtype), find_outside(d, x, ~observed)
    x = x.astype(working_dtype(dtype))
    x = _replace_by_member(d, x, ~observed | with_event_axes(outside, ndim))
    shape = broadcast_shapes(valid.shape, d.batch_shape)
    result = _fit(formula(d, x, observed), shape, d, formula)
    result = jnp.where(outside | (result == -jnp.inf), -jnp.inf, result)
    return nan_unless(valid, jnp.where(any_over_last(observed, ndim), result, 0), dtype)


def tail(
    formula: Formula, dtype: DType, at_low: Any, at_high: Any, d: "Distribution", x: Array
) -> Array:
    valid, d, x = d._is_valid(), promote(d, dtype), x.astype(working_dtype(dtype))
    low, high = jax.lax.stop_gradient(d.support)._bounds()
    if d.support.is_discrete:
        x = jnp.floor(x)
    below = (x < low) | (x == -jnp.inf) if d.support._has_atoms else x <= low
    above = x >= high
    result = formula(d, move_inside(d, x, below | above))
    result = jnp.where(below, at_low, jnp.where(above, at_high, result))
    return _finish_scalar(result, valid, d, dtype, x)


def quantile(formula: Formula, dtype: DType, upper: bool, d: "Distribution", q: Array) -> Array:
    valid, d, q = d._is_valid(), promote(d, dtype), q.astype(working_dtype(dtype))
    low, high = d._extremes(-jnp.inf, jnp.inf)
    at_zero, at_one = (high, low) if upper else (low, high)
    result = formula(d, jnp.where((q <= 0) | (q >= 1), 0.5, q))
    result = jnp.where(q == 0, at_zero, jnp.where(q == 1, at_one, result))
    return _finish_scalar(result, valid & (q >= 0) & (q <= 1), d, dtype, q)


def between(formula: Formula, dtype: DType, d: "Distribution", low: Array, high: Array) -> Array:
    low, high = jnp.broadcast_arrays(*(x.astype(working_dtype(dtype)) for x in (low, high)))
    result = formula(promote(d, dtype), low, high)
    return _finish_scalar(result, d._is_valid() & ~jnp.isnan(high), d, dtype, low)


def _finish_scalar(result: Array, valid: Array, d: "Distribution", dtype: DType, x: Array) -> Array:
    result = jnp.broadcast_to(result, broadcast_shapes(x.shape, d.batch_shape))
    return nan_unless(valid & ~jnp.isnan(x), result, dtype)


@functools.partial(jax.jit, static_argnums=(0, 1), inline=True)
def statistic(formula: Formula, per_element: bool, d: "Distribution") -> Array:
    event, dtype = d.event_shape if per_element else (), precision(d)
    result = _fit(formula(promote(d, dtype)), d.batch_shape + event, d, formula)
    return finish_values(result, with_event_axes(d._is_valid(), len(event)), dtype)


@functools.partial(jax.jit, static_argnums=(0, 1), inline=True)
def sample(formula: Formula, shape: Shape, d: "Distribution", key: Array) -> Any:
    valid, dtype = d._is_valid(), precision(d)
    d = promote(_with_valid_parameters(d), dtype)
    result = formula(d, key, shape)
    x, log_prob = result if isinstance(result, tuple) else (result, None)
    if x.shape != d._draw_shape(shape):
        raise ValueError(
            f"{type(d).__name__}.{formula.__name__} must return draws of shape + batch_shape +"
            f" event_shape, here {d._draw_shape(shape)}, but returned {x.shape}."
        )
    if not d.support.is_discrete:
        x = keep_inside(d, x.astype(dtype))
    x = finish_values(x, with_event_axes(valid, len(d.event_shape)), dtype)
    if log_prob is None:
        return x
    return x, nan_unless(valid, jnp.broadcast_to(log_prob, shape + d.batch_shape), dtype)


def finish_values(x: Array, valid: Array, dtype: DType) -> Array:
    return nan_unless(valid, x, dtype) if is_float(x) else jnp.where(valid, x.astype(int), -1)


def _fit(result: Any, shape: Shape, d: "Distribution", formula: Formula) -> Array:
    try:
        return jnp.broadcast_to(result, shape)
    except ValueError:
        raise ValueError(
            f"{type(d).__name__}.{formula.__name__} must return shape {shape}, but returned"
            f" {jnp.shape(result)}. Do event_shape and each parameter's event_ndim match it?"
        ) from None


def _with_valid_parameters(d: "Distribution") -> "Distribution":
    """Stand valid values in for invalid ones, on which a rejection loop might never end."""
    for name, array, constraint in list(d._constrained()):
        if not callable(d._declared[name].constraint):
            fixed = jax.lax.stop_gradient(array)
            valid = with_event_axes(constraint.contains(fixed), constraint.event_ndim)
            stand_in = jnp.where(valid, fixed, constraint._some_member(fixed))
            d = d._with(**{name: as_if(array, stand_in)})
    return d

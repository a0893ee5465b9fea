"""Products that are right at zeros, to every order, and do not overflow on the way.

Nothing here divides by an element, so zeros need no special case. Each factor is split into a
mantissa and a power of two, and the powers are added as integers.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from jaxprob.core.arrays import working_dtype
from jaxprob.core.derivatives import custom_jvp
from jaxprob.core.inputs import as_float
from jaxprob.core.strictness import lenient_inside
from jaxprob.safe._scaling import binary_exponent, times_power_of_two


@lenient_inside
def prod(x: Any, axis: int | tuple[int, ...] | None = None) -> Array:
    """The product over `axis`, or over all axes, as a float. It costs O(n), as its gradient does.

    It overflows or underflows only if the result does, and so it is with each partial derivative.

    >>> print(jp.safe.prod([2.0**100, 2.0**100, 2.0**-100, 2.0**-100]))
    1.0
    >>> print(jax.hessian(jp.safe.prod)(jnp.array([3.0, 0.0, 0.0]))[1, 2])
    3.0
    """
    x = as_float(x, "x")
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim, "axis")
    kept = [i for i in range(x.ndim) if i not in axes]
    size = math.prod(x.shape[i] for i in axes)
    rows = x.transpose(*kept, *axes).reshape(*(x.shape[i] for i in kept), size)
    if size == 0:
        return jnp.ones(rows.shape[:-1], x.dtype)
    return _compiled_prod(rows.astype(working_dtype(x.dtype))).astype(x.dtype)


@lenient_inside
def cumprod(x: Any, axis: int | None = None) -> Array:
    """The running products y_k = x_1 ... x_k along `axis`, or of the flattened array, in O(n).

    One that overflows or underflows does not spoil those after it.

    >>> print(jax.grad(lambda x: jp.safe.cumprod(x).sum())(jnp.array([2.0, 3.0, 0.0, 0.0])))
    [4. 2. 6. 0.]
    """
    x = as_float(x, "x")
    if axis is None:
        x, axis = x.ravel(), 0
    axis = normalize_axis_index(axis, x.ndim)
    if x.size == 0:
        return x
    rows = jnp.moveaxis(x, axis, -1).astype(working_dtype(x.dtype))
    return jnp.moveaxis(_compiled_cumprod(rows), -1, axis).astype(x.dtype)


def _split(x: Array) -> tuple[Array, Array, Array]:
    """m, e and cumsum(e), where x = m * 2^e and every run of m has a product near 1, or 0."""
    exponent = binary_exponent(x)
    size = jnp.abs(times_power_of_two(jax.lax.stop_gradient(x), -exponent))
    # Mantissas lie in [1/2, 1), so their product would still drift: carry that drift into e.
    drift = jnp.cumsum(jnp.log2(jnp.where(jnp.isfinite(size) & (size > 0), size, 1)), -1)
    exponent += jnp.diff(jnp.round(drift).astype(exponent.dtype), axis=-1, prepend=0)
    # Integer sums are exact, but wrap around after millions of huge factors.
    rough, limit = jnp.cumsum(exponent.astype(x.dtype), -1), 2**30
    saturated = jnp.clip(rough, -limit, limit).astype(exponent.dtype)
    total = jnp.where(jnp.abs(rough) < limit, jnp.cumsum(exponent, -1), saturated)
    return times_power_of_two(x, -exponent), exponent, total


def _products_before(x: Array) -> Array:
    return jnp.cumprod(jnp.concatenate([jnp.ones_like(x[..., :1]), x[..., :-1]], -1), -1)


@custom_jvp
def _prod(x: Array) -> Array:
    return _cumprod(x)[..., -1]


@_prod.defjvp
def _prod_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    mantissa, exponent, total = _split(x)
    others = _products_before(mantissa) * _products_before(mantissa[..., ::-1])[..., ::-1]
    return _prod(x), jnp.sum(times_power_of_two(others, total[..., -1:] - exponent) * dx, -1)


@custom_jvp
def _cumprod(x: Array) -> Array:
    mantissa, _, total = _split(x)
    return times_power_of_two(jnp.cumprod(mantissa, -1), total)


@_cumprod.defjvp
def _cumprod_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Solve dy_k = x_k dy_(k-1) + y_(k-1) dx_k, in units midway between each row's extremes."""
    (x,), (dx,) = primals, tangents
    mantissa, exponent, total = _split(x)
    last = x.ndim - 1
    middle = (jax.lax.cummin(exponent, last) + jax.lax.cummax(exponent, last)) // 2
    carried = times_power_of_two(mantissa, jnp.diff(middle, axis=-1, prepend=middle[..., :1]))
    added = times_power_of_two(_products_before(mantissa), middle - exponent) * dx

    def compose(first: Any, second: Any) -> tuple[Array, Array]:
        return first[0] * second[0], second[0] * first[1] + second[1]

    _, tangent = jax.lax.associative_scan(compose, (carried, added), axis=last)
    return _cumprod(x), times_power_of_two(tangent, total - middle)


_compiled_prod, _compiled_cumprod = jax.jit(_prod), jax.jit(_cumprod)

"""`tangent * slope`, as a primitive whose transpose lets a zero cotangent win.

In reverse mode a discarded element arrives as a zero cotangent, and `0 * inf` would make it NaN.
A `custom_vjp` could mend that, but would rule out forward mode. Here forward mode is the ordinary
product, and everything derived from the transpose, to any order, treats `0 * anything` as 0.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

_product = Primitive("apply_slope")


def apply_slope(tangent: Array, slope: Array) -> Array:
    """The product of two arrays of the same shape and dtype."""
    return _product.bind(tangent, slope, zero_wins=False)


def _evaluate(a: Array, b: Array, *, zero_wins: bool) -> Array:
    product = jnp.multiply(a, b)
    return jnp.where((a == 0) | (b == 0), 0, product) if zero_wins else product


def _transpose(cotangent: Array, other: Array, *, zero_wins: bool) -> Array:
    return _product.bind(cotangent, other, zero_wins=True)


def _batch(args: Any, axes: Any, *, zero_wins: bool) -> tuple[Array, int]:
    pairs = list(zip(args, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    aligned = (batching.bdim_at_front(x, axis, size) for x, axis in pairs)
    return _product.bind(*aligned, zero_wins=zero_wins), 0


_product.def_impl(_evaluate)
_product.def_abstract_eval(lambda a, b, *, zero_wins: b if a.weak_type else a)
mlir.register_lowering(_product, mlir.lower_fun(_evaluate, multiple_results=False))
ad.defbilinear(
    _product,
    lambda cotangent, a, b, **params: _transpose(cotangent, b, **params),
    lambda cotangent, a, b, **params: _transpose(cotangent, a, **params),
)
batching.primitive_batchers[_product] = _batch

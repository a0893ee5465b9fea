"""Square roots and norms that a discarded element cannot poison."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.core.arrays import working_dtype
from jaxprob.core.derivatives import custom_jvp
from jaxprob.core.inputs import as_float
from jaxprob.core.strictness import lenient_inside
from jaxprob.safe._apply_slope import apply_slope
from jaxprob.safe._scaling import binary_exponent, times_power_of_two

Axis = int | tuple[int, ...] | None


@lenient_inside
def sqrt(x: Any) -> Array:
    """The square root of each element. One that is discarded adds 0 to the gradient, never NaN.

    In reverse mode a zero cotangent beats the infinite slope at 0, and the NaN below it. That is
    right when the element was dropped by indexing or `where`. It is wrong when the cotangent is
    zero by coincidence: `sqrt(x) ** 2` gets the slope 0 at 0, where the true slope is 1.

    >>> print(jax.grad(lambda x: jp.safe.sqrt(x)[1])(jnp.array([0.0, 1.0])))
    [0.  0.5]
    """
    return _power_of_root(as_float(x, "x"), 1)


@functools.partial(custom_jvp, nondiff_argnums=(1,))
def _power_of_root(x: Array, n: int) -> Array:
    """x^(n/2) for odd n. Its derivative is the same function, so every order is protected."""
    root = jnp.sqrt(x)
    return root if n == 1 else (1 / jnp.abs(root)) ** -n  # abs: the root of -0.0 is -0.0


@_power_of_root.defjvp
def _power_of_root_jvp(n: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    return _power_of_root(x, n), apply_slope(dx, n / 2 * _power_of_root(x, n - 2))


@lenient_inside
def norm(x: Any, axis: Axis = None) -> Array:
    """The Euclidean norm sqrt(sum(x^2)) over `axis`, or over all axes. Its derivatives are 0 at 0.

    The squares neither overflow nor underflow. The result has x's shape without `axis`.

    >>> print(jp.safe.norm([3e30, 4e30]), jax.grad(jp.safe.norm)(jnp.zeros(2)))
    5e+30 [0. 0.]
    """
    x = as_float(x, "x")
    axes = tuple(axis) if isinstance(axis, list) else axis
    return _compiled_norm(x.astype(working_dtype(x.dtype)), axes).astype(x.dtype)


def _rescale(x: Array, axis: Axis) -> tuple[Array, Array]:
    """x / 2^e, whose largest element is near 1, and e."""
    largest = jnp.max(jnp.abs(jax.lax.stop_gradient(x)), axis, keepdims=True, initial=0)
    exponent = binary_exponent(largest)
    return times_power_of_two(x, -exponent), exponent


@functools.partial(custom_jvp, nondiff_argnums=(1,))
def _norm(x: Array, axis: Axis) -> Array:
    scaled, exponent = _rescale(x, axis)
    return times_power_of_two(jnp.sqrt(jnp.sum(scaled**2, axis)), exponent.squeeze(axis))


@_norm.defjvp
def _norm_jvp(axis: Axis, primals: Any, tangents: Any) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    scaled, _ = _rescale(x, axis)
    squares = jnp.sum(scaled**2, axis, keepdims=True)
    direction = jnp.where(squares == 0, 0, scaled / jnp.sqrt(jnp.where(squares == 0, 1, squares)))
    return _norm(x, axis), jnp.sum(apply_slope(dx, direction), axis)


_compiled_norm = jax.jit(_norm, static_argnums=1)

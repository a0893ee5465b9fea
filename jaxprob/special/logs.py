"""Logarithms at the edge of their domain.

One convention holds throughout: the logarithm of a zero probability is -inf with derivative 0.
Each function first moves its argument off the singular point and then selects, since `where`
alone would still multiply an infinite slope by zero.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxprob.core.arrays import AnyArray
from jaxprob.core.derivatives import custom_jvp
from jaxprob.core.host import array_module
from jaxprob.core.strictness import lenient
from jaxprob.special.scaling import scaled

LOG_2 = math.log(2)
LOG_PI = math.log(math.pi)
LOG_SQRT_2PI = math.log(2 * math.pi) / 2


def log(x: Array) -> Array:
    return jnp.where(x == 0, -jnp.inf, jnp.log(jnp.where(x == 0, 1, x)))


def log1m(x: Array) -> Array:
    """log(1 - x)."""
    return jnp.where(x == 1, -jnp.inf, jnp.log1p(-jnp.where(x == 1, 0, x)))


def log1mexp(x: Array) -> Array:
    """log(1 - exp(x)) for x <= 0, accurate at both ends."""
    near_zero = x > -LOG_2
    return jnp.where(near_zero, log(-jnp.expm1(x)), log1m(jnp.exp(x)))


def log1p_square(x: Array, scale: Array) -> Array:
    """log(1 + (x / scale)^2), also where the square or the ratio overflows."""
    large = jnp.abs(x) > 1e9 * scale  # where the 1 is lost in any precision
    far = 2 * (jnp.log(jnp.abs(jnp.where(large, x, 1))) - jnp.log(scale))
    return jnp.where(large, far, jnp.log1p(scaled(jnp.where(large, 0, x), scale) ** 2))


def log_cosh(x: AnyArray) -> AnyArray:
    """For a NumPy or a JAX array. It does not overflow."""
    return array_module(x).logaddexp(x, -x) - LOG_2


def log_weighted_sum_exp(x: Array, weights: Array | None = None) -> Array:
    """log(sum(weights * exp(x))) over the last axis, with the exact derivative at a zero weight."""
    terms = x if weights is None else jnp.where(weights == 0, -jnp.inf, x + jnp.log(weights))
    largest = jnp.max(jax.lax.stop_gradient(terms), -1, keepdims=True)
    shifted = x - jnp.where(jnp.isfinite(largest), largest, 0)
    if weights is None:
        total = jnp.sum(jnp.exp(shifted), -1)
    else:  # only a term of zero weight can reach this cap, which spares it 0 * inf
        cap = math.log(jnp.finfo(x.dtype).max) - 1
        total = jnp.sum(weights * jnp.exp(jnp.where(shifted > cap, cap, shifted)), -1)
    return jnp.where(jnp.isfinite(largest[..., 0]), log(total), 0) + largest[..., 0]


def _times_logarithm(logarithm: Callable[[Array], Array], root: float) -> Callable[..., Array]:
    """a * logarithm(x), where `logarithm` is that of |x - root|. At a = 0 it is 0 for any x."""

    @custom_jvp
    def function(a: Array, x: Array) -> Array:
        return jnp.where(a == 0, 0, a * logarithm(x))

    def jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
        (a, x), (da, dx) = primals, tangents
        result = function(a, x)
        tangent = jnp.zeros_like(result)
        if not isinstance(da, SymbolicZero):
            tangent += jnp.where((x == root) & (a > 0), 0, logarithm(x)) * da
        if not isinstance(dx, SymbolicZero):
            flat = (x == root) & (a >= 0)
            tangent += jnp.where(flat, 0, a / jnp.where(flat, 1, x - root)) * dx
        return result, tangent

    function.defjvp(jvp, symbolic_zeros=True)
    return function


xlogy = _times_logarithm(log, root=0.0)
xlog1my = _times_logarithm(log1m, root=1.0)


def expected_log(probs: Array, log_probs: Array) -> Array:
    """p * log(p), to which an impossible outcome adds nothing, in value or in gradient."""
    return probs * jnp.where(log_probs == -jnp.inf, 0, log_probs)


@jax.custom_jvp
def log_ratio(a: Array, b: Array) -> Array:
    """log(a / b) for positive numbers, also where the ratio overflows or underflows."""
    ratio = a / b
    is_safe = (ratio > 1e-30) & (ratio < 1e30)
    return jnp.log(jnp.where(is_safe, ratio, a)) - jnp.where(is_safe, 0, jnp.log(b))


@log_ratio.defjvp
@lenient
def _log_ratio_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (a, b), (da, db) = primals, tangents
    return log_ratio(a, b), da / a - db / b


def log_add(a: Array, b: Array) -> Array:
    """log(exp(a) + exp(b))."""
    larger, smaller = jnp.where(a > b, a, b), jnp.where(a > b, b, a)
    alone = smaller == -jnp.inf
    return larger + jnp.log1p(jnp.exp(jnp.where(alone, -jnp.inf, smaller - larger)))


def log_sub(a: Array, b: Array) -> Array:
    """log(exp(a) - exp(b)), which is -inf if b >= a."""
    empty = b >= a
    return jnp.where(empty, -jnp.inf, a + log1mexp(jnp.where(empty, -1, b - a)))

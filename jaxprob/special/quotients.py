"""Quotients that are 0 / 0 at 0, with all their derivatives there."""

import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import Array

_NEAR = 0.1
TERMS = 20  # enough for float64 within _NEAR, even if the coefficients grow like 1.5^k


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """From the constant term up."""
    total = jnp.zeros_like(x)
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def by_series_near_zero(
    f: Callable[[Array], Array], coefficients: Sequence[float], x: Array, reach: float = _NEAR
) -> Array:
    near = jnp.abs(x) < reach
    kept = coefficients[: TERMS if x.dtype.itemsize == 8 else TERMS // 2]
    return jnp.where(near, polynomial(kept, jnp.where(near, x, 0)), f(jnp.where(near, reach, x)))


def expm1_over(x: Array) -> Array:
    """(exp(x) - 1) / x."""
    series = [1 / math.factorial(k + 1) for k in range(12)]
    return by_series_near_zero(lambda x: jnp.expm1(x) / x, series, x)


def expm1_remainder(x: Array) -> Array:
    """exp(x) - 1 - x."""
    series = [0.0, 0.0, *(1 / math.factorial(k) for k in range(2, TERMS))]
    return by_series_near_zero(lambda x: jnp.expm1(x) - x, series, x, reach=0.25)


def log1p_over(x: Array) -> Array:
    """log(1 + x) / x."""
    series = [(-1) ** k / (k + 1) for k in range(TERMS)]
    return by_series_near_zero(lambda x: jnp.log1p(x) / x, series, x)


def log1p_remainder(x: Array, order: int) -> Array:
    """log(1 + x), less its Taylor polynomial of this order."""
    series = [0.0] + [(-1) ** (k + 1) / k for k in range(1, order + 14)]
    tail = polynomial(series[order + 1 :][: 13 if x.dtype.itemsize == 8 else 6], x) * x ** (
        order + 1
    )
    return jnp.where(jnp.abs(x) < 0.06, tail, jnp.log1p(x) - polynomial(series[: order + 1], x))


def langevin_over(x: Array) -> Array:
    """(coth(x) - 1 / x) / x, which near 0 is Lambert's fraction 1 / (3 + x^2 / (5 + ...))."""
    near = jnp.abs(x) < 1
    small, large = jnp.where(near, x, 0), jnp.where(near, 1, x)
    fraction = jnp.zeros_like(x)
    for odd in range(21, 1, -2):
        fraction = 1 / (odd + small**2 * fraction)
    return jnp.where(near, fraction, (1 / jnp.tanh(large) - 1 / large) / large)

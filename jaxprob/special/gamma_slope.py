"""How a gamma quantile x moves with the concentration a, while its probability stays fixed.

The slope of log x is -(dP/da) / (x p(x)), for the cdf P and the density p. Each of the three forms
below takes a fixed number of steps, so it can be differentiated again.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.special.gamma_ratios import digamma, digamma_excess
from jaxprob.special.log_concave import legendre_rule
from jaxprob.special.quotients import log1p_over

_SMALL = 2.5


def log_quantile_slope(a: Array, x: Array, log_x: Array) -> Array:
    """d(log x) / da. It is capped where it would overflow, which takes a below 1e-16."""
    info = jnp.finfo(x.dtype)
    is_small, is_huge = x < _SMALL, a > float(info.eps) ** (-2 / 3) / 4
    series = _by_series(a, jnp.where(is_small, x, 0), log_x)
    b, y = jnp.where(is_huge, 1, a), jnp.where(is_small | is_huge, _SMALL, x)
    # The leading term of Temme's expansion, whose relative error is about 1 / (6 a).
    limit = log1p_over(jnp.where(is_huge, x / a - 1, 0)) / a
    slope = jnp.where(is_small, series, jnp.where(is_huge, limit, _by_quadrature(b, y)))
    return jnp.minimum(slope, info.max / 1e3)


def _by_series(a: Array, x: Array, log_x: Array) -> Array:
    """The sum of (digamma(a + n + 1) - log x) x^n / (a (a + 1) ... (a + n)), by Horner's rule."""
    plain = harmonic = jnp.zeros_like(x)
    for n in range(22 if x.dtype.itemsize == 8 else 14, 0, -1):
        inverse = 1 / (a + n)
        harmonic = x * inverse * (harmonic + inverse * (1 + plain))
        plain = x * inverse * (1 + plain)
    return ((digamma(a + 1) - log_x) * (1 + plain) + harmonic) / a


def _by_quadrature(a: Array, x: Array) -> Array:
    """The integral of (log x + s - digamma(a)) exp(a s - x expm1(s)) over the tail away from a."""
    is_double = x.dtype.itemsize == 8
    end = jax.lax.stop_gradient(_reach(a, x, 30.0 if is_double else 16.0))
    offset, total = jnp.log1p((x - a) / a) - digamma_excess(a), jnp.zeros_like(x)
    for node, weight in zip(*legendre_rule(22 if is_double else 12), strict=True):
        s = float(node) * end
        total += float(weight) * (offset + s) * jnp.exp(a * s - x * jnp.expm1(s))
    return total * end


def _reach(a: Array, x: Array, drop: float) -> Array:
    """Where the exponent has fallen by `drop`: from a parabola's root, by Newton's method."""
    size = 2 * drop / (jnp.abs(x - a) + jnp.sqrt((x - a) ** 2 + 2 * drop * x))
    s = jnp.where(x < a, -size, jnp.log1p((drop + a * size) / x))
    for _ in range(2):
        grown = x * jnp.expm1(s)
        s -= (grown - a * s - drop) / (grown + (x - a))
    return s

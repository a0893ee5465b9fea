"""Differences of log-gamma functions, arranged so that their large terms cancel on paper."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.scipy.special import digamma, gammaln

from jaxprob._derivatives import custom_jvp
from jaxprob.special.logs import LOG_SQRT_2PI, xlogy
from jaxprob.special.quotients import TERMS, by_series_near_zero, polynomial

_LARGE = 10.0  # from here on, the series below is exact to float64
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)


def _stirling_remainder(x: Array) -> Array:
    """log Gamma(x) - ((x - 1/2) log x - x + log sqrt(2 pi)), for x >= _LARGE."""
    inverse = 1 / x
    return polynomial(_STIRLING, inverse**2) * inverse


def _log_gamma_step(x: Array, step: Any) -> Array:
    """log(Gamma(x + step) / (Gamma(x) x^step)), for x >= _LARGE."""
    remainders = _stirling_remainder(x + step) - _stirling_remainder(x)
    return (x + step - 0.5) * jnp.log1p(step / x) - step + remainders


def log_gamma_half_step(x: Array) -> Array:
    """log(Gamma(x + 1/2) / (Gamma(x) sqrt(x))), which tends to 0."""
    large = x >= _LARGE
    direct = gammaln(x + 0.5) - gammaln(x) - jnp.log(x) / 2
    return jnp.where(large, _log_gamma_step(jnp.where(large, x, _LARGE), 0.5), direct)


def log_beta(a: Array, b: Array) -> Array:
    """log(Gamma(a) Gamma(b) / Gamma(a + b))."""
    least, most = jnp.where(a < b, a, b), jnp.where(a < b, b, a)
    large = most >= _LARGE
    base = jnp.where(large, most, _LARGE)
    rise = _log_gamma_step(base, least) + least * jnp.log(base)
    return gammaln(least) - jnp.where(large, rise, gammaln(a + b) - gammaln(most))


@custom_jvp
def log_poisson(k: Array, rate: Array) -> Array:
    """k log(rate) - rate - log k!, which for large k is a small difference of large terms."""
    direct = xlogy(k, rate) - rate - jnp.where(k > 1, gammaln(k + 1), 0)
    excess = (rate - k) / k
    saddle = k * (jnp.log1p(excess) - excess) - jnp.log(k) / 2 - LOG_SQRT_2PI
    return jnp.where((k >= _LARGE) & (excess > -0.5), saddle - _stirling_remainder(k), direct)


def _log_poisson_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (k, rate), (dk, d_rate) = primals, tangents
    result = log_poisson(k, rate)
    tangent, safe_rate = jnp.zeros_like(result), jnp.where(rate == 0, 1, rate)
    if not isinstance(d_rate, SymbolicZero):
        tangent += jnp.where(k == 0, -1, (k - rate) / safe_rate) * d_rate
    if not isinstance(dk, SymbolicZero):
        tangent += (jnp.log(safe_rate) - digamma(k + 1)) * dk
    return result, tangent


log_poisson.defjvp(_log_poisson_jvp, symbolic_zeros=True)


def log_factorial_excess(k: Array) -> Array:
    """log k! - (k log k - k), for any real k >= 0. It grows like log(2 pi k) / 2."""
    large = k >= _LARGE
    base, small = jnp.where(large, k, _LARGE), jnp.where(large | (k == 0), 1, k)
    log_k = jnp.log(jnp.where(large, base, small))
    direct = jnp.where(k == 0, 0, gammaln(small + 1) - small * (log_k - 1))
    return jnp.where(large, log_k / 2 + LOG_SQRT_2PI + _stirling_remainder(base), direct)


def log_gamma_excess(a: Array) -> Array:
    """log Gamma(a) - (a log a - a), for a > 0."""
    return log_factorial_excess(a) - jnp.log(a)


def digamma_excess(a: Array) -> Array:
    """digamma(a) - log a, which tends to -1 / (2 a)."""
    return jax.jvp(log_gamma_excess, (a,), (jnp.ones_like(a),))[1]


def gamma_entropy(a: Array) -> Array:
    """a + log Gamma(a) + (1 - a) digamma(a): the entropy of a gamma variate of rate 1."""
    return log_gamma_excess(a) + (1 - a) * digamma_excess(a) + jnp.log(a)


def log_gamma_moments(x: Array) -> tuple[Array, Array]:
    """log Gamma(1 - x) / x, and log(Gamma(1 - 2 x) / Gamma(1 - x)^2) / x^2, also at x = 0."""
    powers = range(2, TERMS + 2)
    first = [np.euler_gamma, *(_zeta(k) / k for k in powers)]
    second = [_zeta(k) * (2**k - 2) / k for k in powers]
    return (
        by_series_near_zero(lambda x: gammaln(1 - x) / x, first, x),
        by_series_near_zero(lambda x: (gammaln(1 - 2 * x) - 2 * gammaln(1 - x)) / x**2, second, x),
    )


def _zeta(s: int, n: int = 200) -> float:
    """Riemann's function, by Euler and Maclaurin's sum."""
    rest = n / (s - 1) + 1 / 2 + s / (12 * n) - s * (s + 1) * (s + 2) / (720 * n**3)
    return math.fsum(k**-s for k in range(1, n)) + rest * float(n) ** -s

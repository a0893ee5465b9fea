"""Differences of log-gamma functions, arranged so that their large terms cancel on paper."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.scipy.special import digamma, gammaln

from jaxprob.special.logs import LOG_SQRT_2PI, xlogy

_LARGE = 10.0  # from here on, the series below is exact to float64
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)


def _stirling_remainder(x: Array) -> Array:
    """log Gamma(x) - ((x - 1/2) log x - x + log sqrt(2 pi)), for x >= _LARGE."""
    inverse = 1 / x
    total = jnp.zeros_like(x)
    for coefficient in reversed(_STIRLING):
        total = total * inverse**2 + coefficient
    return total * inverse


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


@jax.custom_jvp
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

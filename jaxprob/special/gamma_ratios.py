"""Differences of log-gamma functions, arranged so that their large terms cancel on paper."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln

from jaxprob.core.derivatives import custom_jvp
from jaxprob.special.logs import LOG_SQRT_2PI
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


def half_step_rise(x: Array, h: Array) -> Array:
    """`log_gamma_half_step` at x + h less that at x, as a sum of each term's own difference."""
    n = _first_large(x)
    rise = jnp.zeros_like(x + h)
    for j in range(n):  # the recurrence, up to where Stirling's series is exact
        z = x + j
        rise += jnp.log1p(h * (2 * z + h + 1) / (z * (z + 1)) / (2 * (z + h) + 1) ** 2) / 2
    for i, coefficient in enumerate(_STIRLING):
        power = 2 * i + 1
        change = jnp.expm1(-power * jnp.log1p(h / (x + n))) * (1 / (x + n)) ** power
        rise += (2.0**-power - 2) * coefficient * change
    return rise


def log_beta(a: Array, b: Array) -> Array:
    """log(Gamma(a) Gamma(b) / Gamma(a + b))."""
    least, most = jnp.where(a < b, a, b), jnp.where(a < b, b, a)
    large = most >= _LARGE
    base = jnp.where(large, most, _LARGE)
    rise = _log_gamma_step(base, least) + least * jnp.log(base)
    return gammaln(least) - jnp.where(large, rise, gammaln(a + b) - gammaln(most))


def _first_large(x: Array) -> int:
    """From where on Stirling's series is exact in the precision of x."""
    return int(_LARGE) if x.dtype.itemsize == 8 else 3


def log_factorial_excess(k: Array) -> Array:
    """log k! - (k log k - k), for a k that is whole or large. It grows like log(2 pi k) / 2."""
    base = jnp.where(k == 0, 1, k)
    result = jnp.log(base) / 2 + LOG_SQRT_2PI + _stirling_remainder(base)
    for j in range(_first_large(k)):
        result = jnp.where(k == j, math.log(math.factorial(j) / j**j) + j, result)
    return result


def _shift(a: Array) -> tuple[int, Array, Array, list[Array]]:
    """For Gamma(a) = z! / (a (a + 1) ... z): n = z - a, z, log(z / a) and each (a + j) / z."""
    n = _first_large(a)
    inverse, least = 1 / (a + n), n * jnp.finfo(a.dtype).tiny
    return n, a + n, jnp.log1p(n / jnp.maximum(a, least)), [(a + j) * inverse for j in range(1, n)]


@custom_jvp
def log_gamma_excess(a: Array) -> Array:
    """log Gamma(a) - (a log a - a), for a > 0, with two logarithms and no branch."""
    n, z, log_shift, ratios = _shift(a)
    lift = math.sqrt(n) * n**n / math.factorial(n)  # keeps the product from underflowing
    rest = jnp.log(a * (lift * math.prod(ratios) / jnp.sqrt(z)))
    return (a * log_shift - n) + (_stirling_remainder(z) + (LOG_SQRT_2PI + math.log(lift))) - rest


log_gamma_excess.defjvp(lambda a, da: (log_gamma_excess(*a), digamma_excess(*a) * da[0]))


def digamma_excess(a: Array) -> Array:
    """digamma(a) - log a, which tends to -1 / (2 a)."""
    _, z, log_shift, ratios = _shift(a)
    top: Any = 0.5  # top / bottom is 1/2 plus the sum of z / (a + j), with a single division
    bottom: Any = 1.0
    for ratio in ratios:
        top, bottom = top * ratio + bottom, bottom * ratio
    series = polynomial([(2 * i + 1) * c for i, c in enumerate(_STIRLING)], 1 / z**2)
    return log_shift - (top / bottom + series / z) / z - 1 / a


def digamma(a: Array) -> Array:
    """For a > 0, where it is several times quicker than XLA's."""
    return digamma_excess(a) + jnp.log(a)


def digamma_rise(a: Array, b: Array) -> Array:
    """digamma(a + b) - digamma(a), which keeps its digits for a large a."""
    return digamma_excess(a + b) - digamma_excess(a) + jnp.log1p(b / a)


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

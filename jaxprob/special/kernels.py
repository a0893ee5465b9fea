"""Gamma, beta and binomial densities in Loader's (2000) form, in which nothing large cancels.

The textbook's terms grow like a log a, while their sum stays near 1. Here each is paired with the
one that cancels it, as a deviance, and what is left of the log-gamma functions grows like log a.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxprob.core.derivatives import as_if, custom_jvp
from jaxprob.core.strictness import lenient
from jaxprob.special.gamma_ratios import (
    digamma,
    digamma_excess,
    log_factorial_excess,
    log_gamma_excess,
)
from jaxprob.special.logistic import log_sigmoid, sigmoid
from jaxprob.special.logs import expected_log, log, xlogy
from jaxprob.special.sums import sum_last


def _log_mean_over(k: Array, gap: Array, log_mean: Array) -> Array:
    """log(m / k), or some finite number if either is 0."""
    near, base = jnp.abs(gap) < k / 2, jnp.where(k == 0, 1, k)
    far = jnp.where(log_mean == -jnp.inf, 0, log_mean) - jnp.log(base)
    return jnp.where(near, jnp.log1p(jnp.where(near, gap, 0) / base), far)


@jax.custom_jvp
def deviance(k: Array, gap: Array, log_mean: Array) -> Array:
    """k log(k / m) + m - k for k >= 0, from gap = m - k and log m, which are both accurate."""
    result = gap - k * _log_mean_over(k, gap, log_mean)
    return jnp.where((log_mean == -jnp.inf) & (k > 0), jnp.inf, result)


@functools.partial(deviance.defjvp, symbolic_zeros=True)
@lenient
def _deviance_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Near its minimum the slopes are small, and are not left to cancel."""
    k, gap, log_mean = primals
    result, near = deviance(*primals), jnp.abs(gap) < k / 2
    by_gap = jnp.where(near, gap / jnp.where(near, k + gap, 1), 1)
    by_log = jnp.where(near | (log_mean == -jnp.inf), 0, -k)
    change = jnp.zeros_like(result)
    for slope, tangent in zip(
        (by_gap - _log_mean_over(*primals), by_gap, by_log), tangents, strict=True
    ):
        if type(tangent) is not SymbolicZero:
            change += jnp.where(result == jnp.inf, 0, slope) * tangent
    return result, change


def log_gamma_kernel(a: Array, x: Array, log_x: Array) -> Array:
    """log(x^a exp(-x) / Gamma(a)): the density of the logarithm of a gamma variate."""
    return -deviance(a, x - a, log_x) - log_gamma_excess(a)


def log_gamma_density(a: Array, rate: Array, x: Array) -> Array:
    """The gamma density, with one logarithm for each x."""
    unit = rate / a
    near = jnp.abs(unit * x - 1) < 0.5
    ratio, log_unit = jnp.where(near, unit * x, x), jnp.log(rate) - jnp.log(a)
    linear = jnp.where(near, a * (ratio - 1), rate * x - a - (a - 1) * log_unit)
    return xlogy(a - 1, ratio) - linear + (log_unit - log_gamma_excess(a))


@custom_jvp
def log_poisson(k: Array, rate: Array) -> Array:
    """k log(rate) - rate - log k!, which for large k is a small difference of large terms."""
    return jnp.where(k == 0, k - rate, -deviance(k, rate - k, log(rate)) - log_factorial_excess(k))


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


def split_deviance(a: Array, b: Array, p: Array, q: Array, log_p: Array, log_q: Array) -> Array:
    """a log(a / (n p)) + b log(b / (n q)), where n = a + b and q = 1 - p."""
    gap, log_n = b * p - a * q, jnp.log(jnp.where(a + b == 0, 1, a + b))
    return deviance(a, gap, log_n + log_p) + deviance(b, -gap, log_n + log_q)


def shares_of(logit: Array) -> tuple[Array, Array, Array, Array]:
    """p, 1 - p and their logarithms."""
    return sigmoid(logit), sigmoid(-logit), log_sigmoid(logit), log_sigmoid(-logit)


def log_beta_kernel(a: Array, b: Array, *shares: Array) -> Array:
    """log(p^a q^b / B(a, b)): the density of the logit of a beta variate."""
    excess = log_gamma_excess(a + b) - log_gamma_excess(a) - log_gamma_excess(b)
    return excess - split_deviance(a, b, *shares)


def log_binomial(heads: Array, tails: Array, *shares: Array) -> Array:
    """log(C(heads + tails, heads) p^heads q^tails)."""
    each = log_factorial_excess(heads) + log_factorial_excess(tails)
    return log_factorial_excess(heads + tails) - each - split_deviance(heads, tails, *shares)


def log_negative_binomial(heads: Array, tails: Array, *shares: Array) -> Array:
    """The same, given that the last trial is one of the `tails`, of which there are some."""
    excess = log_gamma_excess(heads + tails) - log_gamma_excess(tails)
    return excess - log_factorial_excess(heads) - split_deviance(heads, tails, *shares)


@custom_jvp
def log_dirichlet(a: Array, p: Array, log_p: Array) -> Array:
    """log(prod(p^(a - 1)) / B(a)), over the last axis. Its slope in p goes through log_p."""
    return _log_shares(log_gamma_excess, sum_last(a), a, p, log_p) - sum_last(log_p)


@functools.partial(log_dirichlet.defjvp, symbolic_zeros=True)
def _log_dirichlet_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (a, p, log_p), (da, _, d_log_p) = primals, tangents
    result, total = log_dirichlet(*primals), sum_last(a)[..., None]
    change = jnp.zeros_like(result)
    if type(da) is not SymbolicZero:
        gap = total * p - a  # whose sum is 0 but for rounding, which this takes out again
        rounding = jax.lax.stop_gradient(sum_last(gap)[..., None] / total)
        misfit = _log_mean_over(a, gap, jnp.log(total) + log_p) - rounding
        change += ((digamma_excess(total) - digamma_excess(a) + misfit) * da).sum(-1)
    if type(d_log_p) is not SymbolicZero:
        change += ((a - 1) * d_log_p).sum(-1)
    return result, change


def log_multinomial(n: Array, counts: Array, p: Array, log_p: Array) -> Array:
    """log(n! prod(p^counts / counts!)), whose slope is that of its one term in p."""
    value = _log_shares(log_factorial_excess, *jax.lax.stop_gradient((n, counts, p, log_p)))
    return as_if(expected_log(counts, log_p).sum(-1), value)


def _log_shares(
    excess: Callable[[Array], Array], n: Array, counts: Array, p: Array, log_p: Array
) -> Array:
    """excess(n) + sum(counts log(n p / counts) - excess(counts)), where n = sum(counts)."""
    total = n[..., None]
    log_total = jnp.log(jnp.where(total == 0, 1, total))
    each = excess(counts) + deviance(counts, total * p - counts, log_total + log_p)
    return excess(n) - sum_last(each)

"""Gamma, beta and binomial densities in Loader's (2000) form, in which nothing large cancels.

The textbook's terms grow like a log a, while their sum stays near 1. Here each is paired with the
one that cancels it, as a deviance, and what is left of the log-gamma functions grows like log a.
"""

import jax.numpy as jnp
from jax import Array

from jaxprob.special.gamma_ratios import log_factorial_excess, log_gamma_excess
from jaxprob.special.logistic import log_sigmoid, sigmoid
from jaxprob.special.logs import xlogy


def deviance(k: Array, gap: Array, log_mean: Array) -> Array:
    """k log(k / m) + m - k for k >= 0, from gap = m - k and log m, which are both accurate."""
    near, base = jnp.abs(gap) < k / 2, jnp.where(k == 0, 1, k)
    far = jnp.where(log_mean == -jnp.inf, 0, log_mean) - jnp.log(base)
    result = gap - k * jnp.where(near, jnp.log1p(jnp.where(near, gap, 0) / base), far)
    return jnp.where((log_mean == -jnp.inf) & (k > 0), jnp.inf, result)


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


def log_dirichlet_kernel(a: Array, p: Array, log_p: Array) -> Array:
    """log(prod(p^a) / B(a)), over the last axis."""
    return log_gamma_excess(a.sum(-1)) - log_gamma_excess(a).sum(-1) + _log_shares(a, p, log_p)


def log_multinomial(counts: Array, p: Array, log_p: Array) -> Array:
    excess = log_factorial_excess(counts.sum(-1)) - log_factorial_excess(counts).sum(-1)
    return excess + _log_shares(counts, p, log_p)


def _log_shares(counts: Array, p: Array, log_p: Array) -> Array:
    """sum(counts log(n p / counts)) over the last axis, where n = sum(counts)."""
    total = counts.sum(-1, keepdims=True)
    log_total = jnp.log(jnp.where(total == 0, 1, total))
    return -deviance(counts, total * p - counts, log_total + log_p).sum(-1)

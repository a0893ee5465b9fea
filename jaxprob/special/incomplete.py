"""The regularised incomplete gamma and beta functions, in either tail, in log space.

They are the tails of log X for a gamma variate, and of logit X for a beta variate. `upper` says
which tail, and may be an array. Each has derivatives for every argument, to any order.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob.special.elementwise import elementwise
from jaxprob.special.kernels import log_beta_kernel, log_gamma_kernel, shares_of
from jaxprob.special.log_concave import invert_tail, log_tail
from jaxprob.special.logs import LOG_2, log_add


@elementwise
def log_gamma_tail(a: Array, x: Array, log_x: Array, upper: Any) -> Array:
    """log P(a, x), or log Q(a, x). It takes log x too, since x may have underflowed."""
    density = jnp.where(x == jnp.inf, -jnp.inf, log_gamma_kernel(a, x, log_x))

    def exponent(t: Array) -> Array:
        return a * t - jnp.where(t > 1, jnp.exp(log_x + t) - x, x * jnp.expm1(t))

    # The lower tail is at least density / a. For a small a, that is most of the mass even below a.
    from_above = (x > a) | (density - jnp.log(a) > -LOG_2)
    result = log_tail(density, exponent, from_above, upper, lambda t: jnp.maximum(-log_x - t, 0))
    return _flat_at_the_ends(density, result)


@elementwise
def log_beta_tail(a: Array, b: Array, logit: Array, upper: Any) -> Array:
    """log I_p(a, b), or log(1 - I_p(a, b)), at p = sigmoid(logit)."""
    p, q, log_p, log_q = shares = shares_of(logit)
    density = log_beta_kernel(a, b, *shares)

    def exponent(t: Array) -> Array:
        near = a * jnp.log1p(q * jnp.expm1(-t)) + b * jnp.log1p(p * jnp.expm1(t))
        far = a * log_add(log_p, log_q - t) + b * log_add(log_q, log_p + t)
        return -jnp.where(jnp.abs(t) > 1, far, near)

    def to_bend(t: Array) -> Array:
        reach = jnp.log1p(a + b)
        return jnp.clip(logit + t, -reach, reach) - (logit + t)

    mostly_below, mostly_above = (density - jnp.log(shape) > -LOG_2 for shape in (a, b))
    from_above = mostly_below | (~mostly_above & (b * p > a * q))
    return _flat_at_the_ends(density, log_tail(density, exponent, from_above, upper, to_bend))


def _flat_at_the_ends(log_density: Array, result: Array) -> Array:
    return jnp.where(log_density == -jnp.inf, jnp.where(result == 0, 0, -jnp.inf), result)


def invert_gamma_tail(a: Array, log_q: Array, upper: Any) -> Array:
    """The log x at which that tail is q, without derivatives."""

    def evaluate(u: Array) -> tuple[Array, Array]:
        return log_gamma_tail(a, jnp.exp(u), u, upper), log_gamma_kernel(a, jnp.exp(u), u)

    return invert_tail(evaluate, log_q, upper, jnp.log(a))


def invert_beta_tail(a: Array, b: Array, log_q: Array, upper: Any) -> Array:
    """The logit at which that tail is q, without derivatives."""

    def evaluate(u: Array) -> tuple[Array, Array]:
        return log_beta_tail(a, b, u, upper), log_beta_kernel(a, b, *shares_of(u))

    return invert_tail(evaluate, log_q, upper, jnp.log(a) - jnp.log(b))

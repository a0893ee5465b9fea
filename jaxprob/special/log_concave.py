"""Tails of log-concave densities, and their inverses.

Gamma, beta and several other distributions are log-concave after a change of variable. One
quadrature then serves for every shape, from 1e-3 to 1e9, where series and continued fractions each
have a range. It sums positive terms only, and its derivatives converge along with its value.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxprob.core import loops
from jaxprob.special.logs import log1mexp

_MOST_PANELS = 128  # an ordinary point takes 4 to 6
_MOST_STEPS = 64
_NARROW = 1.5  # the width of a panel over which a term like exp(t) matters


@functools.cache
def legendre_rule(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss's nodes and weights on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(size)
    return (nodes + 1) / 2, weights / 2


def log_integral(
    exponent: Callable[[Array], Array], way: Array, to_bend: Callable[[Array], Any] | None = None
) -> Array:
    """log of the integral of exp(exponent(t)) from t = 0 to `way` * inf, for `way` = 1 or -1.

    `exponent` is concave, and 0 at 0. Each panel spans a few of its local scales. Far from a bend
    it is nearly straight, and panels can be wide: `to_bend(t)` is the signed distance to that bend.
    """
    eps, shape = jnp.finfo(way.dtype).eps, (-1, *[1] * way.ndim)
    rule = legendre_rule(16 if way.dtype.itemsize == 8 else 9)
    nodes, weights = (x.astype(way.dtype).reshape(shape) for x in rule)

    def with_slope(t: Array) -> Any:
        return jax.jvp(exponent, (t,), (way,))

    def add_panel(state: Any) -> Any:
        count, t, total, _ = state
        (height, slope), (_, curvature) = lax.stop_gradient(jax.jvp(with_slope, (t,), (way,)))
        ahead = 0 if to_bend is None else lax.stop_gradient(to_bend(t)) * way
        room = jnp.maximum(
            jnp.where(ahead > 0, jnp.maximum(ahead / 2, ahead - 40), -ahead), _NARROW
        )
        width = jnp.minimum(room, 1 / jnp.maximum(abs(slope) / 10, jnp.sqrt(abs(curvature)) / 3))
        # By concavity, what is left is at most exp(height) / -slope.
        is_open = jnp.exp(height) > -slope * total * eps / 16
        panel = (weights * jnp.exp(exponent(t + way * width * nodes))).sum(0) * width
        t, total = jnp.where(is_open, t + way * width, t), jnp.where(is_open, total + panel, total)
        return count + 1, t, total, is_open

    start = 0, jnp.zeros_like(way), jnp.zeros_like(way), jnp.ones_like(way, bool)
    return jnp.log(loops.while_any(lambda s: s[3] & (s[0] < _MOST_PANELS), add_panel, start)[2])


def log_tail(
    log_density: Array,
    exponent: Callable[[Array], Array],
    from_above: Array,
    upper: Array,
    to_bend: Callable[[Array], Any] | None = None,
) -> Array:
    """Integrate the smaller tail, which `from_above` names, and give the one `upper` names."""
    way = jnp.where(from_above, 1, -1).astype(log_density.dtype)
    smaller = log_density + log_integral(exponent, way, to_bend)
    smaller = jnp.where(log_density == -jnp.inf, -jnp.inf, smaller)
    return jnp.where(from_above == upper, smaller, log1mexp(smaller))


def invert_tail(
    evaluate: Callable[[Array], tuple[Array, Array]], log_q: Array, upper: Array, start: Array
) -> Array:
    """The u at which a tail is q. `evaluate(u)` gives the logarithms of that tail and the density.

    Newton's method runs on log(-log tail), which is nearly straight for every kind of tail, inside
    a bracket that shrinks as it goes.
    """
    start, log_q, upper = jnp.broadcast_arrays(start, log_q, upper)
    eps, way = jnp.finfo(start.dtype).eps, jnp.where(upper, 1, -1)

    def improve(state: Any) -> Any:
        count, u, low, high, is_open = state
        tail, density = evaluate(u)
        miss = jnp.log(log_q / tail)
        step = way * miss * -tail * jnp.exp(tail - density)
        step = jnp.where(-tail * eps < 0.01, step, jnp.nan)  # or that difference has no digits
        low, high = jnp.where(way * miss > 0, u, low), jnp.where(way * miss < 0, u, high)
        is_close = (abs(miss) < eps**0.5 / 64) | (abs(step) < eps * abs(u))
        leap = u + jnp.sign(way * miss) * (1 + abs(u))
        fallback = jnp.where(jnp.isfinite(low + high), low / 2 + high / 2, leap)
        new = jnp.where(is_close | ((u + step > low) & (u + step < high)), u + step, fallback)
        return (
            count + 1,
            jnp.where(is_open, new, u),
            low,
            high,
            is_open & ~is_close & (abs(new - u) > 0),
        )

    far = jnp.full_like(start, jnp.inf)
    first = 0, start, -far, far, jnp.isfinite(start + log_q)
    return loops.while_any(lambda s: s[4] & (s[0] < _MOST_STEPS), improve, first)[1]

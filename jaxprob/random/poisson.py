"""Poisson variates that stay exact for large rates.

`jax.random.poisson` tests its proposals with a float32 difference of log-gamma functions, which
visibly distorts the spread from a rate of about a million.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob._arrays import Shape
from jaxprob.special.kernels import log_poisson

_LARGE = 10.0  # the least rate for which the rejection method holds


def poisson(key: Array, rate: Array, shape: Shape) -> Array:
    """A count for a non-negative rate, or -1 if it might not fit the integer type."""
    small_key, large_key = jax.random.split(key)
    rate = jax.lax.stop_gradient(rate)
    small, fits = rate < _LARGE, rate < 0.999 * jnp.iinfo(jnp.result_type(int)).max
    few = jax.random.poisson(small_key, jnp.where(small, rate, 0), shape)
    many = _by_rejection(large_key, jnp.where(fits & ~small, rate, _LARGE), ~small, shape)
    return jnp.where(fits, jnp.where(small, few, many), -1)


def _by_rejection(key: Array, rate: Array, wanted: Array, shape: Shape) -> Array:
    """Hörmann's (1993) transformed rejection. Each round accepts three proposals in four."""
    b = 0.931 + 2.53 * jnp.sqrt(rate)
    a = 0.02483 * b - 0.059
    hat_area, whole = 1.1239 + 1.1328 / (b - 3.4), jnp.floor(rate)

    def propose(state: tuple[Array, Array]) -> tuple[Array, Array]:
        key, counts = state
        key, round_key = jax.random.split(key)
        u, v = jax.random.uniform(round_key, (2, *shape), rate.dtype)
        edge = jnp.minimum(u, 1 - u)
        # The offset is kept apart from the rate, whose float has no digits left for it.
        offset = jnp.floor((2 * a / edge + b) * (u - 0.5) + (rate - whole) + 0.43)
        log_hat = jnp.log((1 - v) * hat_area / (a / edge**2 + b))
        accepted = (offset >= -whole) & (log_hat <= log_poisson(whole + offset, rate))
        proposal = whole.astype(int) + offset.astype(int)
        return key, jnp.where((counts < 0) & accepted, proposal, counts)

    pending = jnp.broadcast_to(jnp.where(wanted, -1, 0), shape).astype(int)
    return jax.lax.while_loop(lambda state: (state[1] < 0).any(), propose, (key, pending))[1]

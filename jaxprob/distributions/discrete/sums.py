"""Sums over the values of a count."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.distributions.distribution import Distribution
from jaxprob.special.logs import (
    expected_log,
    log_add,
    log_weighted_sum_exp,
)

_POINTS = 512
_BLOCK = 64


def entropy_by_summing(d: Distribution) -> Array:
    """For a count whose tails are as light as a Poisson's.

    Where it is too wide to visit every value, its mass is smooth, and every n-th value serves.
    """
    mean, spread = jax.lax.stop_gradient((d.mean(), 12 * jnp.sqrt(d.variance()) + 30))
    stride = jnp.ceil(2 * spread / _POINTS)
    steps = jnp.arange(_POINTS, dtype=mean.dtype).reshape(-1, *[1] * mean.ndim)
    logs = d.log_prob(jnp.maximum(jnp.floor(mean - spread), 0) + stride * steps)
    weights = jax.nn.softmax(logs, 0)
    return -expected_log(weights, logs).sum(0)


def log_sum_between(log_mass: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """The sum from `low` to `high`, in time proportional to their distance. Forward mode only."""
    steps = jnp.arange(_BLOCK, dtype=low.dtype).reshape(-1, *[1] * low.ndim)

    def add_block(state: tuple[Array, Array]) -> tuple[Array, Array]:
        count, total = state
        offsets = count * _BLOCK + steps
        logs = jnp.where(
            offsets <= high - low, log_mass(jnp.minimum(low + offsets, high)), -jnp.inf
        )
        return count + 1, log_add(total, log_weighted_sum_exp(jnp.moveaxis(logs, 0, -1)))

    longest = jnp.where(jnp.isfinite(high - low), high - low, 0).max(initial=0)
    start = jnp.zeros((), int), jnp.full_like(low, -jnp.inf)
    return jax.lax.while_loop(lambda s: s[0] <= longest // _BLOCK, add_block, start)[1]

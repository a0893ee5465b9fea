"""Rejection sampling over an array, without redoing the whole array for its unluckiest element.

An element's draw is its first accepted proposal, and a proposal depends on the element's index and
attempt alone. So the order of the work never changes the draws.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core import loops
from jaxprob.core.arrays import Shape
from jaxprob.core.precision import default_platform
from jaxprob.random.bits import EVEN, Source, once

# From a source and the parameters to proposals, and whether each is rejected.
Propose = Callable[..., tuple[Array, Array]]

_MOST_PER_LANE = 64


def first_accepted(
    propose: Propose, key: Array, shape: Shape, dtype: Any, *parameters: Array
) -> Array:
    """Draws of this shape. Comparisons with NaN are false, so a NaN parameter rejects nothing."""
    source, parameters = Source.of(key, shape, *parameters), jax.lax.stop_gradient(parameters)
    parameters = loops.varying_like(parameters, source.position)
    is_sharded = any(jax.typeof(source.position).sharding.spec)
    count = math.prod(shape)
    is_small = jax.export.is_symbolic_dim(count) or count < 4 * EVEN
    if is_small or default_platform() != "cpu" or is_sharded:
        return _together(propose, source, parameters, jnp.zeros_like(source.position, dtype))
    blank = jnp.zeros_like(source.position.ravel(), dtype)
    return _in_lanes(propose, source, [_flat(x, shape) for x in parameters], blank).reshape(shape)


def _together(propose: Propose, source: Source, parameters: Any, blank: Array) -> Array:
    def again(state: tuple[Array, ...]) -> tuple[Array, ...]:
        attempt, draws, pending = state
        proposals, rejected = propose(source._replace(attempt=attempt), *parameters)
        return attempt + 1, jnp.where(pending, proposals, draws), pending & rejected

    start: Any = np.int32(0), blank, blank == 0
    return loops.while_loop(lambda state: state[2].any(), again, start)[1]


def _in_lanes(propose: Propose, source: Source, parameters: Any, blank: Array) -> Array:
    """Each lane works through its own elements, and moves to the next as soon as one is accepted.

    Luck evens out along a lane, so few proposals are wasted, and all of them fit in the cache.
    """
    lanes = EVEN * math.ceil(blank.size / (_MOST_PER_LANE * EVEN))

    def advance(state: tuple[Array, ...]) -> tuple[Array, ...]:
        draws, index, attempt = state
        own = (x[0] if x.size == 1 else _take(x, index % x.size) for x in parameters)
        proposals, rejected = propose(Source(source.key, index, attempt), *own)
        draws = draws.at[index].set(
            proposals, mode="drop", unique_indices=True, wrap_negative_indices=False
        )
        stays = once(rejected | (index >= blank.size))
        return draws, jnp.where(stays, index, index + lanes), jnp.where(stays, attempt + 1, 0)

    attempt = jnp.zeros_like(blank, np.int32, shape=(lanes,))
    start: Any = blank, attempt + jnp.arange(lanes, dtype=np.int32), attempt
    return loops.while_loop(lambda state: state[1].min() < blank.size, advance, start)[0]


def _take(x: Array, index: Array) -> Array:
    return x.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _flat(x: Array, shape: Shape) -> Array:
    """One period of a parameter, as it repeats along the flattened draws."""
    while x.ndim and x.shape[0] == 1:
        x = x[0]
    return jnp.broadcast_to(x, shape[len(shape) - x.ndim :]).ravel()

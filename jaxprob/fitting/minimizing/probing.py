"""Test the point at which an optimiser stopped, by the loss around it.

A small gradient would prove nothing: it also vanishes on the way to infinity, and never at a kink.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.fitting.minimizing.lbfgs import Loss, rounding_error

_MOST_PROBED = 32  # coordinates: those that have moved furthest
_FAR = 3


def probe(loss: Loss, origin: Array, x: Array) -> tuple[Array, Array, Array]:
    """The loss at x, and for each coordinate whether it runs away, and whether it is unsettled."""
    travel, count = x - origin, min(x.size, _MOST_PROBED)
    axes = jax.nn.one_hot(jax.lax.top_k(jnp.abs(travel), count)[1], x.size, dtype=x.dtype)
    sizes = 10.0 ** -np.arange(1, jnp.finfo(x.dtype).precision, 2)
    aside = np.multiply.outer([1, -1], sizes).astype(x.dtype)[..., None, None]
    moves = [
        jnp.zeros_like(x),
        travel / 4,
        axes * 2 * jnp.sign(travel),
        axes * travel / 4,
        aside * axes * (1 + jnp.abs(x)),
    ]
    rows = [move.reshape(-1, x.size) for move in moves]
    losses = jax.lax.map(loss, x + jnp.concatenate(rows))
    parts = jnp.split(losses, np.cumsum([len(block) for block in rows[:-1]]))
    value, all_on, near_on, far_on, beside = (
        part.reshape(move.shape[:-1]) for part, move in zip(parts, moves, strict=True)
    )

    def is_no_higher(other: Array) -> Array:
        return (other <= value + rounding_error(value)) | (other == -jnp.inf)

    # The long move may overflow. The short one alone could be lost in a wide, flat minimum.
    goes_on = is_no_higher(near_on) & (is_no_higher(far_on) | (far_on == jnp.inf))
    runaway = (goes_on @ axes > 0) | (is_no_higher(all_on) & ~goes_on.any())

    slack = 1e-6 + 25 * rounding_error(value)
    is_wall, rises = beside == jnp.inf, (beside > value + slack) & (beside < jnp.inf)
    at_wall = (is_wall.any(1) & ~rises.any(1) & rises.any(1)[::-1]).any(0)
    falls = (beside < value - slack).any((0, 1))
    runaway |= at_wall @ axes > 0  # as a scale is, once it is as small as floats go
    return value, runaway & (jnp.abs(travel) > _FAR), (falls | at_wall) @ axes > 0

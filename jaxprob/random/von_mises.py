"""Von Mises variates around 0."""

import math

import jax.numpy as jnp
from jax import Array

from jaxprob.core.arrays import Shape
from jaxprob.random.bits import Source
from jaxprob.random.rejection import first_accepted


def von_mises(key: Array, concentration: Array, shape: Shape) -> Array:
    return first_accepted(_propose, key, shape, concentration.dtype, concentration)


def _propose(source: Source, c: Array) -> tuple[Array, Array]:
    """sin(t / 2) >= t / pi bounds the density by a Gaussian. Over half are accepted."""
    is_flat, white = c < 0.5, source.normal(0, c.dtype)
    flat = 2 * source.uniform(0, c.dtype) - 1
    turn = math.pi * jnp.where(is_flat, flat, white / (2 * jnp.sqrt(c)))
    log_ratio = jnp.where(is_flat, 0, white**2 / 2) - c * (2 * jnp.sin(turn / 2) ** 2)
    return turn, (jnp.abs(turn) > math.pi) | (jnp.log(source.uniform(2, c.dtype)) > log_ratio)

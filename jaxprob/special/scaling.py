"""Division by a scale that many elements may share."""

import jax.numpy as jnp
from jax import Array


def scaled(x: Array, scale: Array) -> Array:
    """x / scale, as a product, for a positive scale.

    XLA writes a quotient to memory if several loops use it, but repeats a product in each of them.
    """
    part = jnp.where(scale > 1e30, 0.25, 1.0)  # keeps the reciprocal from underflowing
    return x * part * (1 / (part * scale))

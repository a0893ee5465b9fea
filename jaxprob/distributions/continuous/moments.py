"""Moments that exist for some parameters only."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array


def if_finite(shape: Array, above: float, moment: Callable[[Array], Array]) -> Array:
    """`moment(shape)` where shape > `above`, and inf elsewhere, with no NaN in its gradient."""
    exists = shape > above
    return jnp.where(exists, moment(jnp.where(exists, shape, above + 0.25)), jnp.inf)

"""The metric: a linear map from whitened coordinates, where the target is round, to the model's."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array


class Metric(NamedTuple):
    """A square root of the inverse mass matrix: L with L L^T = M^-1, or its diagonal."""

    root: Any

    def velocity(self, momentum: Array) -> Array:
        """How fast the position changes, for a whitened momentum."""
        if self.root.ndim == 1:
            return self.root * momentum
        return jnp.sum(self.root * momentum, 1)

    def force(self, gradient: Array) -> Array:
        """The gradient in whitened coordinates."""
        if self.root.ndim == 1:
            return self.root * gradient
        return jnp.sum(self.root * gradient[:, None], 0)


def scales_of(root: Any, dense: bool) -> Any:
    """The standard deviation of each coordinate, for NumPy or JAX roots with any leading axes."""
    return (root**2).sum(-1) ** 0.5 if dense else root

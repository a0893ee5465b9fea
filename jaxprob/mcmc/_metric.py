"""The metric: a linear map from whitened coordinates, where the target is round, to the model's."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.core import moved
from jaxprob.core.arrays import AnyArray
from jaxprob.core.precision import every_digit

__getattr__ = moved.old_names(__name__)

BLOCK = 16  # directions that are applied at once
_LARGEST_FUSED = 32  # beyond this size, a matrix product is worth a call of its own


class LowRank(NamedTuple):
    """I + sum(gain_i u_i u_i^T) over the first `rank` of the orthonormal directions u_i."""

    directions: AnyArray  # one to a row
    gains: AnyArray
    rank: AnyArray

    def __call__(self, vector: Array) -> Array:
        parts = self.directions, self.gains

        def add_block(i: AnyArray, result: Array) -> Array:
            rows, gains = (jax.lax.dynamic_slice_in_dim(x, i * BLOCK, BLOCK) for x in parts)
            return result + _transposed_times(rows, gains * _times(rows, vector))

        return jax.lax.fori_loop(0, (self.rank + BLOCK - 1) // BLOCK, add_block, vector)


class Metric(NamedTuple):
    """A square root L of the inverse mass matrix: a matrix, or a diagonal after a low rank."""

    root: AnyArray
    low_rank: LowRank | None = None

    def velocity(self, momentum: Array) -> Array:
        """How fast the position changes, for a whitened momentum."""
        if self.root.ndim == 2:
            return _times(self.root, momentum)
        return self.root * (momentum if self.low_rank is None else self.low_rank(momentum))

    def force(self, gradient: Array) -> Array:
        """The gradient in whitened coordinates."""
        if self.root.ndim == 2:
            return _transposed_times(self.root, gradient)
        scaled = self.root * gradient
        return scaled if self.low_rank is None else self.low_rank(scaled)


def _times(matrix: Array, vector: Array) -> Array:
    if max(matrix.shape) <= _LARGEST_FUSED:
        return jnp.sum(matrix * vector, 1)
    return jnp.matmul(matrix, vector, precision=every_digit())


def _transposed_times(matrix: Array, vector: Array) -> Array:
    """XLA would copy `matrix.T` at every step, which takes four times as long as the product."""
    if max(matrix.shape) <= _LARGEST_FUSED:
        return jnp.sum(matrix * vector[:, None], 0)
    return jnp.matmul(vector, matrix, precision=every_digit())


def scales_of(root: AnyArray, dense: bool) -> AnyArray:
    """The scale of each coordinate, for NumPy or JAX roots with any leading axes."""
    return (root**2).sum(-1) ** 0.5 if dense else root

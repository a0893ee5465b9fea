"""The bijector onto vectors that sum to zero part by part."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.bijectors._bijector import Bijector
from jaxprob.constraints import Constraint
from jaxprob.constraints._parts import ZeroSumsWithin
from jaxprob.core.arrays import Shape


class ToZeroSumsWithin(Bijector):
    """The reflection of `ToSumToZero` in each part, whose first element is the one that is added.

    It preserves lengths, so its log determinant is 0.
    """

    onto: ZeroSumsWithin

    event_ndim = 1

    @property
    def codomain(self) -> Constraint:
        return self.onto

    def forward_and_log_det(self, x: Any) -> tuple[Array, Any]:
        is_free, roots = self._is_free, np.sqrt(self.onto._sizes)
        placed = jnp.where(is_free, x[..., (np.cumsum(is_free) - 1).clip(0)], 0)
        shares = (np.where(is_free, 1 / (roots + 1), 1) / roots).astype(x.dtype)
        return placed - shares * self.onto._totals(placed), 0

    def inverse(self, y: Any) -> Array:
        sizes = self.onto._sizes
        shares = np.where(sizes > 1, 1 / (np.sqrt(sizes) + 1), 0).astype(y.dtype)
        return (y - shares * y[..., self._firsts])[..., np.flatnonzero(self._is_free)]

    @property
    def _firsts(self) -> np.ndarray:
        """For each element, where its part begins."""
        parts = self.onto.parts.array
        return np.unique(parts, return_index=True)[1][parts]

    @property
    def _is_free(self) -> np.ndarray:
        sizes = self.onto._sizes
        return (self._firsts != np.arange(len(sizes))) | (sizes == 1)

    def _forward_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], len(self.onto.parts.array))

    def _inverse_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], self.onto._freedom)

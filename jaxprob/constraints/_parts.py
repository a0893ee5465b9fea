"""Vectors that sum to zero part by part."""

from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.constraints._constraint import Constraint, tolerance
from jaxprob.core.arrays import working_dtype
from jaxprob.core.frozen import Frozen
from jaxprob.core.pytree import static

if TYPE_CHECKING:
    from jaxprob.bijectors import Bijector


class ZeroSumsWithin(Constraint):
    """Each part sums to 0, unless it is a single element, which is free."""

    parts: Frozen = static()  # for each element, the number of its part

    event_ndim = 1
    _has_volume = False

    def bijector(self) -> "Bijector":
        from jaxprob.bijectors._parts import ToZeroSumsWithin

        return ToZeroSumsWithin(self)

    def __str__(self) -> str:
        return "a finite vector that sums to 0 over each connected component"

    @property
    def _sizes(self) -> np.ndarray:
        """For each element, that of its part."""
        return np.bincount(self.parts.array)[self.parts.array]

    @property
    def _freedom(self) -> int:
        return len(self.parts.array) - int(np.sum(np.bincount(self.parts.array) > 1))

    def _totals(self, x: Array) -> Array:
        """For each element, the sum of its part, or 0 if it is free."""
        parts = self.parts.array
        if not parts.any():
            return jnp.where(self._sizes > 1, x.sum(-1, keepdims=True), 0)
        sums = jnp.zeros((*x.shape[:-1], parts.max() + 1), x.dtype).at[..., parts].add(x)
        return jnp.where(self._sizes > 1, sums[..., parts], 0)

    def _means(self, x: Array) -> Array:
        return self._totals(x) / self._sizes.astype(x.dtype)

    def _contains(self, x: Any, xp: Any) -> Any:
        if x.shape[-1] != len(self.parts.array):
            return xp.zeros(x.shape[:-1], bool)
        wide = jnp.asarray(x.astype(working_dtype(x.dtype)))
        is_zero = abs(self._totals(wide)) <= tolerance(x) * self._totals(abs(wide))
        return (is_zero & xp.isfinite(x)).all(-1)

    def _some_member(self, like: Array) -> Array:
        return jnp.zeros((), like.dtype)

    def _keep_inside(self, x: Array) -> Array:
        return x

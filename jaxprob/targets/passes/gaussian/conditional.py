"""The Gaussian of the effects given theta, as a map from a standard normal vector u.

Without constraints x = centre + L^-T (L^-1 gradient + u). A constraint on x is a plane for u. The
part of u across that plane is left over: it is standard normal, and moves nothing.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import AnyArray
from jaxprob.core.host import product
from jaxprob.special import triangular
from jaxprob.special.logs import LOG_SQRT_2PI
from jaxprob.special.sparse.cholesky import Factor


class Conditional(NamedTuple):
    factor: Factor
    centre: AnyArray  # which meets the constraints
    shift: Array  # of the mean from the centre, in units of u
    normals: Array  # orthonormal rows, across the planes
    log_volume: Array  # the log determinant of the map, within them

    @classmethod
    def of(cls, factor: Factor, centre: AnyArray, gradient: Array, constraints: np.ndarray) -> Self:
        """`gradient` is the log density's at the centre, and `constraints` has orthonormal rows."""
        rows = jnp.asarray(constraints, gradient.dtype)
        if not len(rows):
            return cls(factor, centre, factor.whiten(gradient), rows, -factor.log_det())
        whitened = jax.vmap(factor.whiten)(jnp.concatenate([gradient[None], rows]))
        root = triangular.cholesky(product(whitened[1:], whitened[1:].T))
        log_volume = -factor.log_det() - triangular.log_det_lower(root)
        return cls(factor, centre, whitened[0], triangular.solve(root, whitened[1:]), log_volume)

    def place(self, u: AnyArray) -> Array:
        white = self.shift + u
        return self.centre + self.factor.colour(white - self._across(white))

    def solve(self, vector: Array) -> Array:
        """H^-1 vector, within the constraints."""
        white = self.factor.whiten(vector)
        return self.factor.colour(white - self._across(white))

    def decrement(self) -> Array:
        """The squared distance from the centre to the mean, in standard deviations."""
        return jnp.sum((self.shift - self._across(self.shift)) ** 2)

    def locate(self, x: Array, u: AnyArray) -> Array:
        """The inverse of `place`, with what is left over taken from this u."""
        return self.factor.uncolour(x - self.centre) - self.shift + self._across(self.shift + u)

    def log_det(self, u: AnyArray) -> Array:
        """Of x with respect to u, with the log density of what is left over."""
        left_over = product(self.normals, jnp.asarray(u))
        return self.log_volume - jnp.sum(left_over**2) / 2 - len(left_over) * LOG_SQRT_2PI

    def _across(self, white: Array) -> AnyArray:
        return product(product(self.normals, white), self.normals) if len(self.normals) else 0

"""The fixed map inside a flow, between the data's own units and those of its networks.

Every leaf may be any real number, so a step of an optimiser leaves a valid map. Methods take NumPy
or JAX arrays, with vectors on the last axis.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import AnyArray, DType
from jaxprob.core.host import array_module, product
from jaxprob.special.logs import log_cosh
from jaxprob.special.triangular import solve_lower

_STRAIGHT = -20.0  # a log bend that no data shows


class Units(NamedTuple):
    """v = (asinh(bend u) / bend - shift) / spread, for u = (x - centre) / scale, in each column.

    The bend draws in a heavy tail or a skew, as in Johnson's (1949) SU family.
    """

    centre: AnyArray
    log_scale: AnyArray
    log_bend: AnyArray
    shift: AnyArray
    log_spread: AnyArray

    @classmethod
    def identity(cls, size: int, dtype: DType) -> "Units":
        zeros = np.zeros(size, dtype)
        return cls(zeros, zeros, zeros + _STRAIGHT, zeros, zeros)

    def apply(self, x: AnyArray) -> tuple[AnyArray, AnyArray]:
        """v, and log dv/dx."""
        xp = array_module(self, x)
        angle = xp.arcsinh((x - self.centre) * xp.exp(self.log_bend - self.log_scale))
        v = (angle * xp.exp(-self.log_bend) - self.shift) * xp.exp(-self.log_spread)
        return v, -self._log_stretch(angle)

    def undo(self, v: Array) -> tuple[Array, Array]:
        """x, and log dx/dv."""
        angle = (self.shift + v * jnp.exp(self.log_spread)) * jnp.exp(self.log_bend)
        x = self.centre + jnp.sinh(angle) * jnp.exp(self.log_scale - self.log_bend)
        return x, self._log_stretch(angle)

    def _log_stretch(self, angle: AnyArray) -> AnyArray:
        return self.log_scale + self.log_spread + log_cosh(angle)


class Standardiser(NamedTuple):
    """After the units, a regression on the context and a whitening: v = slopes c + root w."""

    units: Units
    context_units: Units
    slopes: AnyArray
    root: AnyArray  # a lower triangle, with the logarithm of its diagonal

    @classmethod
    def identity(cls, size: int, context_size: int, dtype: DType) -> "Standardiser":
        return cls(
            units=Units.identity(size, dtype),
            context_units=Units.identity(context_size, dtype),
            slopes=np.zeros((size, context_size), dtype),
            root=np.zeros((size, size), dtype),
        )

    def apply(self, x: Array, context: Array) -> tuple[Array, Array]:
        """w, and the log determinant. The context is in its units already."""
        v, log_slopes = self.units.apply(x)
        w = solve_lower(self._lower, v - product(context, self.slopes.T))
        return w, log_slopes.sum(-1) - jnp.trace(self.root)

    def undo(self, w: Array, context: Array) -> tuple[Array, Array]:
        x, log_slopes = self.units.undo(product(context, self.slopes.T) + product(w, self._lower.T))
        return x, log_slopes.sum(-1) + jnp.trace(self.root)

    @property
    def _lower(self) -> Array:
        return jnp.tril(self.root, -1) + jnp.diag(jnp.exp(jnp.diagonal(self.root)))

"""Bijectors from vectors onto sets of matrices, filled row by row.

Their log determinants are for the volume of the free entries of the lower triangle.
"""

import math
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob import constraints
from jaxprob.bijectors._bijector import Bijector
from jaxprob.bijectors._elementwise import Tanh
from jaxprob.core.arrays import Shape
from jaxprob.core.precision import every_digit
from jaxprob.special import triangular
from jaxprob.special.logs import LOG_2


class _FillsTriangle(Bijector):
    event_ndim = 1
    _top_diagonal: ClassVar[int] = 0  # -1 if the main diagonal is not free

    def _forward_shape(self, shape: Shape) -> Shape:
        rows = math.isqrt(2 * shape[-1])
        if rows * (rows + 1) != 2 * shape[-1]:
            raise ValueError(f"x must fill a triangle (1, 3, 6, ... numbers), but has {shape[-1]}.")
        size = rows - self._top_diagonal
        return (*shape[:-1], size, size)

    def _inverse_shape(self, shape: Shape) -> Shape:
        rows = shape[-1] + self._top_diagonal
        return (*shape[:-2], rows * (rows + 1) // 2)

    def _fill(self, x: Array) -> Array:
        shape = self._forward_shape(x.shape)
        rows, columns = np.tril_indices(shape[-1], self._top_diagonal)
        return jnp.zeros(shape, x.dtype).at[..., rows, columns].set(x)

    def _free_entries(self, y: Array) -> Array:
        rows, columns = np.tril_indices(y.shape[-1], self._top_diagonal)
        return y[..., rows, columns]


def _diagonal(matrix: Array) -> Array:
    return jnp.diagonal(matrix, axis1=-2, axis2=-1)


def _with_diagonal(matrix: Array, diagonal: Array) -> Array:
    return jnp.where(np.eye(matrix.shape[-1], dtype=bool), diagonal[..., None], matrix)


class ToLowerCholesky(_FillsTriangle):
    """A lower triangle with its diagonal exponentiated."""

    codomain = constraints.lower_cholesky

    def forward_and_log_det(self, x: Any) -> tuple[Array, Array]:
        triangle = self._fill(x)
        return _with_diagonal(triangle, jnp.exp(_diagonal(triangle))), _diagonal(triangle).sum(-1)

    def inverse(self, y: Any) -> Array:
        return self._free_entries(_with_diagonal(y, jnp.log(_diagonal(y))))


class ToPositiveDefinite(_FillsTriangle):
    """L L^T, for L from `ToLowerCholesky`. The determinant is 2^n prod(L_ii^(n - i + 2))."""

    codomain = constraints.positive_definite

    def forward_and_log_det(self, x: Any) -> tuple[Array, Array]:
        factor, log_diagonal = ToLowerCholesky().forward(x), _diagonal(self._fill(x))
        size = factor.shape[-1]
        powers = jnp.arange(size + 1, 1, -1, dtype=x.dtype)
        product = jnp.matmul(factor, factor.mT, precision=every_digit())
        return product, size * LOG_2 + (powers * log_diagonal).sum(-1)

    def inverse(self, y: Any) -> Array:
        return ToLowerCholesky().inverse(triangular.cholesky(y))


class ToCorrCholesky(_FillsTriangle):
    """Each entry takes the share tanh(x) of the length that its row has left."""

    codomain = constraints.corr_cholesky
    _top_diagonal = -1

    def forward_and_log_det(self, x: Any) -> tuple[Array, Array]:
        share, log_slope = Tanh().forward_and_log_det(x)  # the slope is 1 - share^2
        log_kept = self._fill(log_slope) / 2
        log_left = jnp.cumsum(log_kept, -1) - log_kept
        shares = self._fill(share) + jnp.eye(log_left.shape[-1], dtype=x.dtype)
        return shares * jnp.exp(log_left), (log_slope + self._free_entries(log_left)).sum(-1)

    def inverse(self, y: Any) -> Array:
        # Summed from the right, what is left after an entry never cancels.
        left_after = jnp.roll(jnp.cumsum(y[..., ::-1] ** 2, -1)[..., ::-1], -1, -1)
        return jnp.arcsinh(self._free_entries(y) / jnp.sqrt(self._free_entries(left_after)))


class ToCorrMatrix(_FillsTriangle):
    """L L^T, for L from `ToCorrCholesky`. That step has the determinant prod(L_ii^(n - i))."""

    codomain = constraints.corr_matrix
    _top_diagonal = -1

    def forward_and_log_det(self, x: Any) -> tuple[Array, Array]:
        factor, log_det = ToCorrCholesky().forward_and_log_det(x)
        powers = jnp.arange(factor.shape[-1] - 1, 0, -1, dtype=x.dtype)
        log_det += (powers * jnp.log(_diagonal(factor)[..., :-1])).sum(-1)
        product = jnp.matmul(factor, factor.mT, precision=every_digit())
        return _with_diagonal(product, jnp.ones((), x.dtype)), log_det

    def inverse(self, y: Any) -> Array:
        return ToCorrCholesky().inverse(triangular.cholesky(y))

"""The sum of squares |A x - y|^2, without the rows of A.

It is worked out once, in float64, and measured from its least value, since in float32 a sum over a
million rows has no digits left for the differences that a sampler needs.
"""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse
from scipy.sparse.linalg import cg

from jaxprob.core.arrays import AnyArray, DType, take
from jaxprob.core.derivatives import custom_jvp

_ROWS_AT_ONCE = 2048  # which stay in the cache
_WIDTHS = (1, 2, 4, 8, 16, 32)
_COST_OF_A_PIECE = 3  # in entries
_RIDGE = 1e-3  # relative to a column's mean square. It picks one centre if there are many


class QRFactor(NamedTuple):
    """With [A, y] = Q R, the excess over the least sum is |factor @ (x - centre) - gap|^2."""

    factor: AnyArray
    centre: AnyArray
    gap: AnyArray

    def excess(self, x: Array) -> Array:
        return jnp.sum((self.factor @ (x - self.centre) - self.gap) ** 2)


class CrossProducts(NamedTuple):
    """For d = x - centre, the excess is d^T (A^T A d - 2 slope).

    Each row of the sparse A^T A is cut into pieces of one width, so that a product is a gather.
    """

    entries: AnyArray  # (piece, width)
    columns: AnyArray
    rows: AnyArray  # of each piece
    centre: AnyArray
    slope: AnyArray

    def excess(self, x: Array) -> Array:
        d = x - self.centre
        return _quadratic(d, self.entries, self.columns, self.rows) - 2 * jnp.sum(self.slope * d)


@custom_jvp
def _quadratic(d: Array, entries: Array, columns: Array, rows: Array) -> Array:
    return jnp.sum(d * _product(d, entries, columns, rows))


@_quadratic.defjvp
def _by_symmetry(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    """One product serves the value and the gradient, which would otherwise be a scatter."""
    product = _product(*primals)
    return jnp.sum(primals[0] * product), 2 * jnp.sum(product * tangents[0])


def _product(d: Array, entries: Array, columns: Array, rows: Array) -> Array:
    pieces = (entries * take(d, columns)).sum(-1)
    return jax.ops.segment_sum(pieces, rows, len(d), True, mode="promise_in_bounds")


class LeastSquares(NamedTuple):
    """The sum of squares is squares.excess(x) + count * spread^2."""

    squares: QRFactor | CrossProducts
    count: AnyArray
    spread: AnyArray

    @classmethod
    def of_dense(cls, columns: np.ndarray, count: int, dtype: DType) -> Self | None:
        """From the rows of [A, y]^T. None if they are not finite, or fit without a residual."""
        root = np.zeros((0, len(columns)))
        for start in range(0, columns.shape[1], _ROWS_AT_ONCE):
            rows = columns[:, start : start + _ROWS_AT_ONCE].T
            root = np.asarray(np.linalg.qr(np.vstack([root, rows]), mode="r"))
        if not np.isfinite(root.astype(dtype)).all():
            return None
        factor, spread = root[:-1, :-1], abs(root[-1, -1]) / math.sqrt(count)
        norms = np.linalg.norm(factor, axis=0)
        units = np.where(norms > 0, norms, 1)  # so that a column in small units is not cut off
        solution = np.linalg.lstsq(factor / units, root[:-1, -1], rcond=np.finfo(dtype).eps)[0]
        centre = (solution / units).astype(dtype)
        parts = factor, centre, root[:-1, -1] - factor @ centre
        return cls._of(QRFactor(*(x.astype(dtype) for x in parts)), count, spread, dtype)

    @classmethod
    def of_sparse(cls, A: sparse.csr_array, y: np.ndarray, count: int, dtype: DType) -> Self | None:
        """None too if the cross products have so many entries that the rows are quicker."""
        if (np.diff(A.indptr).astype(float) ** 2).sum() > 64 * A.nnz:
            return None
        # From the pattern alone, so that other numbers give the same shapes.
        pattern = sparse.csr_array((np.ones(A.nnz), A.indices, A.indptr), A.shape)
        places, products = sparse.csr_array(pattern.T @ pattern), sparse.csr_array(A.T @ A)
        if places.nnz > 1.5 * A.nnz or not (np.isfinite(A.data).all() and np.isfinite(y).all()):
            return None
        diagonal = products.diagonal()
        ridge = _RIDGE * np.where(diagonal > 0, diagonal / places.diagonal().clip(1), 1)
        scaling = sparse.diags_array(1 / (diagonal + ridge))
        centre, _ = cg(products + sparse.diags_array(ridge), A.T @ y, rtol=1e-8, M=scaling)
        residual = y - A @ (centre := centre.astype(dtype))
        rows, columns, is_held = _in_pieces(places)
        entries = products[np.repeat(rows, columns.shape[1]), columns.ravel()].reshape(
            columns.shape
        )
        entries, slope = (x.astype(dtype) for x in (entries * is_held, A.T @ residual))
        found = CrossProducts(entries, columns, rows, centre, slope)
        return cls._of(found, count, math.sqrt(residual @ residual / count), dtype)

    @classmethod
    def _of(
        cls, squares: QRFactor | CrossProducts, count: int, spread: float, dtype: DType
    ) -> Self | None:
        found = cls(squares, np.asarray(count, dtype), np.asarray(spread, dtype))
        is_finite = all(np.isfinite(x).all() for x in jax.tree.leaves(found))
        return found if is_finite and found.spread > 0 else None

    def log_density(self, x: Array, scale: Array | None) -> Array:
        """Less `peak`. Without a scale, that is 1."""
        squares = self.squares.excess(x)
        if scale is None:
            return -squares / 2
        excess = jnp.log(scale / self.spread)
        return -self.count * (excess + jnp.expm1(-2 * excess) / 2) - squares / scale / scale / 2

    def peak(self, has_scale: bool) -> float:
        spread = float(self.spread)
        each = math.log(spread) + 0.5 if has_scale else spread**2 / 2
        return -float(self.count) * (each + math.log(2 * math.pi) / 2)


def _in_pieces(matrix: sparse.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row of each piece, its columns, and which of those are no padding."""
    lengths = np.diff(matrix.indptr)
    width = min(_WIDTHS, key=lambda w: (-(-lengths // w)).sum() * (w + _COST_OF_A_PIECE))
    counts = -(-lengths // width)
    rows = np.repeat(np.arange(len(lengths)), counts)
    number = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    within = number[:, None] * width + np.arange(width)
    is_held = within < lengths[rows, None]
    columns = matrix.indices[matrix.indptr[rows, None] + within * is_held]
    return rows.astype(np.int32), columns.astype(np.int32), is_held

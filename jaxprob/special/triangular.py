"""Triangular factors and solves, for one matrix or a batch of them.

A batch never goes to LAPACK as a whole. jaxlib shares it out over XLA's own threads and waits, so
two such calls at once can wait for ever on a machine with few cores. Small matrices are quicker as
element-wise code anyway, and large ones take turns. Other devices get the batch as one call.
"""

import functools
import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxprob.core.arrays import broadcast_shapes, is_below
from jaxprob.core.precision import every_digit

Kernel = Callable[..., Array]


def _choose(unrolled: Kernel, lapack: Kernel, size: int, *arrays: Array) -> Array:
    batch = arrays[0].shape[:-2]
    if size <= (4 if math.prod(batch) == 1 else 10):
        return unrolled(*arrays)
    if is_below(math.prod(batch), 2):
        return lapack(*arrays)
    return lax.platform_dependent(*arrays, cpu=functools.partial(_in_turns, lapack), default=lapack)


def _in_turns(lapack: Kernel, *arrays: Array) -> Array:
    batch = arrays[0].shape[:-2]
    results = lax.map(lambda one: lapack(*one), [x.reshape(-1, *x.shape[-2:]) for x in arrays])
    return results.reshape(batch + results.shape[1:])


def cholesky(matrix: Array) -> Array:
    """The lower L with L L^T = matrix. It holds NaN unless the matrix is positive definite."""
    return _choose(_eliminate, jnp.linalg.cholesky, matrix.shape[-1], matrix)


def _eliminate(matrix: Array) -> Array:
    rest, columns = (matrix + matrix.mT) / 2, []
    for _ in range(matrix.shape[-1]):
        pivot = rest[..., :1, 0]
        columns.append(rest[..., 0] / jnp.sqrt(jnp.where(pivot > 0, pivot, jnp.nan)))
        rest = rest[..., 1:, 1:] - columns[-1][..., 1:, None] * columns[-1][..., None, 1:]
    return _as_lower(columns) if columns else matrix


def _as_lower(columns: list[Array]) -> Array:
    batch = [(0, 0)] * (columns[0].ndim - 1)
    return jnp.stack([jnp.pad(column, [*batch, (j, 0)]) for j, column in enumerate(columns)], -1)


def solve(lower: Array, columns: Array, transposed: bool = False) -> Array:
    """lower^-1 columns, or lower^-T columns. Both have the same batch shape."""
    if transposed:  # read backwards, an upper triangle is a lower one
        return solve(lower.mT[..., ::-1, ::-1], columns[..., ::-1, :])[..., ::-1, :]

    def lapack(lower: Array, columns: Array) -> Array:
        return solve_triangular(lower, columns, lower=True)

    return _choose(_substitute, lapack, lower.shape[-1], lower, columns)


def _substitute(lower: Array, columns: Array) -> Array:
    rows = []
    for j in range(lower.shape[-1]):
        rows.append(columns[..., :1, :] / lower[..., j : j + 1, j : j + 1])
        columns = columns[..., 1:, :] - lower[..., j + 1 :, j : j + 1] * rows[-1]
    return jnp.concatenate(rows, -2) if rows else columns


def times_vectors(matrix: Array, vectors: Array) -> Array:
    return jnp.einsum("...ij,...j->...i", matrix, vectors, precision=every_digit())


def solve_lower(factor: Array, vectors: Array) -> Array:
    """factor^-1 @ vectors. Vectors that share a factor are solved together, as one matrix."""
    size = vectors.shape[-1]
    batch = broadcast_shapes(factor.shape[:-2], vectors.shape[:-1])
    padded = (1,) * (len(batch) + 2 - factor.ndim) + factor.shape[:-2]
    shared = [axis for axis, length in enumerate(padded) if length == 1]
    last = range(-len(shared), 0)
    moved = jnp.moveaxis(jnp.broadcast_to(vectors, (*batch, size)), shared, last)
    own = moved.shape[: len(batch) - len(shared)]
    columns = moved.reshape(*own, size, math.prod(batch[axis] for axis in shared))
    solved = solve(factor.reshape(*own, size, size), columns)
    return jnp.moveaxis(solved.reshape(moved.shape), last, shared)


def log_det_lower(factor: Array) -> Array:
    return jnp.log(jnp.diagonal(factor, axis1=-2, axis2=-1)).sum(-1)


def triangularize(factor: Array) -> Array:
    """The lower L, with no negative diagonal, for which L L^T = factor factor^T.

    It has derivatives only where the rows are independent.
    """
    return _choose(_gram_schmidt, _householder, factor.shape[-2], factor)


def _householder(factor: Array) -> Array:
    spare = max(factor.shape[-2] - factor.shape[-1], 0)
    upper = jnp.linalg.qr(jnp.pad(factor, [(0, 0)] * (factor.ndim - 1) + [(0, spare)]).mT, "r")
    return upper.mT * jnp.where(jnp.diagonal(upper, axis1=-2, axis2=-1) < 0, -1, 1)[..., None, :]


def _gram_schmidt(factor: Array) -> Array:
    """The modified form, whose L is as accurate as Householder's."""
    columns = []
    for _ in range(factor.shape[-2]):
        # Dividing by the largest element keeps the squares from underflowing.
        largest = lax.stop_gradient(jnp.abs(factor[..., :1, :]).max(-1, keepdims=True))
        row = factor[..., :1, :] / jnp.where(largest == 0, 1, largest)
        unit = row * lax.rsqrt(jnp.where(largest == 0, 1, (row**2).sum(-1, keepdims=True)))
        columns.append((factor * unit).sum(-1))
        factor = factor[..., 1:, :] - columns[-1][..., 1:, None] * unit
    return _as_lower(columns)


def orthonormalize(rows: Array) -> tuple[Array, Array]:
    """Orthonormal rows with the span of these independent ones, and the diagonal of their L."""
    basis = _choose(_orthogonalize_twice, _householder_basis, rows.shape[-2], rows)
    return basis[..., 1:], basis[..., 0]


def _householder_basis(rows: Array) -> Array:
    basis, upper = jnp.linalg.qr(rows.mT)
    lengths = jnp.abs(jnp.diagonal(upper, axis1=-2, axis2=-1))
    return jnp.concatenate([lengths[..., None], basis.mT], -1)


def _orthogonalize_twice(rows: Array) -> Array:
    """Gram and Schmidt's method. The second pass removes what rounding left of the first."""
    basis, lengths = rows[..., :0, :], rows[..., :0, :1]
    for j in range(rows.shape[-2]):
        row = rows[..., j : j + 1, :]
        for _ in range(2 if j else 0):
            row -= ((row * basis).sum(-1, keepdims=True) * basis).sum(-2, keepdims=True)
        length = jnp.sqrt((row**2).sum(-1, keepdims=True))
        basis, lengths = (
            jnp.concatenate([basis, row / length], -2),
            jnp.concatenate([lengths, length], -2),
        )
    return jnp.concatenate([lengths, basis], -1)

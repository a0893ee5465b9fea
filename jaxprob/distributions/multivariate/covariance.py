"""The three ways to give a covariance, for every family that has one."""

import math

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.core.arrays import broadcast_shapes
from jaxprob.core.parameters import Parameter, alternative
from jaxprob.distributions.distribution import Distribution
from jaxprob.special import triangular


def times_vectors(matrix: Array, vectors: Array) -> Array:
    return jnp.einsum("...ij,...j->...i", matrix, vectors, precision="highest")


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
    solved = triangular.solve(factor.reshape(*own, size, size), columns)
    return jnp.moveaxis(solved.reshape(moved.shape), last, shared)


def invert_lower(factor: Array) -> Array:
    identity = jnp.broadcast_to(jnp.eye(factor.shape[-1], dtype=factor.dtype), factor.shape)
    return triangular.solve(factor, identity)


def gram(factor: Array) -> Array:
    return jnp.matmul(factor, factor.mT, precision="highest")


def log_det_lower(factor: Array) -> Array:
    return jnp.log(jnp.diagonal(factor, axis1=-2, axis2=-1)).sum(-1)


def derive_scale_tril(**given: Array) -> Array:
    if "scale_tril" in given:
        return jnp.tril(given["scale_tril"])
    if "covariance_matrix" in given:
        return triangular.cholesky(given["covariance_matrix"])
    # Factored in reverse order, the precision is U U^T with U upper, and U^-T is the lower factor.
    upper = triangular.cholesky(given["precision_matrix"][..., ::-1, ::-1])[..., ::-1, ::-1]
    return invert_lower(upper.mT)


def derive_covariance_matrix(**given: Array) -> Array:
    if "covariance_matrix" in given:
        return given["covariance_matrix"]
    return gram(derive_scale_tril(**given))


def derive_precision_matrix(**given: Array) -> Array:
    if "precision_matrix" in given:
        return given["precision_matrix"]
    return gram(invert_lower(derive_scale_tril(**given)).mT)


def require_fit(d: Distribution, source: str, *names: str) -> None:
    """Refuse a parameter whose last axes do not broadcast to the event shape, set by `source`."""
    for name in names:
        shape, event = getattr(d, name).shape, d.event_shape
        if any(
            size not in (1, wanted) for size, wanted in zip(shape[::-1], event[::-1], strict=False)
        ):
            raise ValueError(
                f"{type(d).__name__}'s {name} has shape {shape}, but must end in"
                f" {', '.join(map(str, event))}, the size of {source}."
            )


class WithCovariance(Distribution):
    """A family with a covariance S, given as S, as its inverse, or as the lower L in S = L L^T."""

    covariance_matrix: Parameter = alternative(
        constraints.positive_definite, derive_covariance_matrix, default=None, kw_only=True
    )
    precision_matrix: Parameter = alternative(
        constraints.positive_definite, derive_precision_matrix, default=None, kw_only=True
    )
    scale_tril: Parameter = alternative(
        constraints.lower_cholesky, derive_scale_tril, default=None, kw_only=True
    )

    @property
    def _size(self) -> int:
        (matrix,) = self._given().values()
        return matrix.shape[-1]

    def _whiten(self, vectors: Array) -> tuple[Array, Array]:
        """Vectors whose squared lengths are v^T S^-1 v, and log sqrt(det S)."""
        if "precision_matrix" in self._given():
            factor = triangular.cholesky(self.precision_matrix)
            return times_vectors(factor.mT, vectors), -log_det_lower(factor)
        factor = self.scale_tril
        return solve_lower(factor, vectors), log_det_lower(factor)

    def _whiten_observed(self, vectors: Array, observed: Array) -> tuple[Array, Array]:
        """`_whiten` for the observed block of S. The identity stands in for the rest of it."""
        rows, identity = observed[..., None], jnp.eye(self._size, dtype=vectors.dtype)
        if "covariance_matrix" in self._given():
            factor = triangular.cholesky(
                jnp.where(rows & rows.mT, self.covariance_matrix, identity)
            )
        else:  # forming S would square the condition number
            blocks = jnp.where(rows, self.scale_tril, 0), jnp.where(rows, 0, identity)
            factor = triangular.triangularize(jnp.concatenate(jnp.broadcast_arrays(*blocks), -1))
        return solve_lower(factor, jnp.where(observed, vectors, 0)), log_det_lower(factor)

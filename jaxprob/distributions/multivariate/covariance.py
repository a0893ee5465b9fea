"""The three ways to give a covariance, for every family that has one."""

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.core.parameters import Parameter, alternative
from jaxprob.core.precision import every_digit
from jaxprob.distributions.distribution import Distribution
from jaxprob.special import triangular
from jaxprob.special.triangular import log_det_lower, solve_lower, times_vectors


def invert_lower(factor: Array) -> Array:
    identity = jnp.broadcast_to(jnp.eye(factor.shape[-1], dtype=factor.dtype), factor.shape)
    return triangular.solve(factor, identity)


def gram(factor: Array) -> Array:
    return jnp.matmul(factor, factor.mT, precision=every_digit())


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
        factor = self._factor_of_observed(observed)
        return solve_lower(factor, jnp.where(observed, vectors, 0)), log_det_lower(factor)

    def _factor_of_observed(self, observed: Array) -> Array:
        rows, identity = observed[..., None], jnp.eye(self._size, dtype=self._dtype)
        if "covariance_matrix" in self._given():
            return triangular.cholesky(jnp.where(rows & rows.mT, self.covariance_matrix, identity))
        # Forming S would square the condition number.
        blocks = jnp.where(rows, self.scale_tril, 0), jnp.where(rows, 0, identity)
        return triangular.triangularize(jnp.concatenate(jnp.broadcast_arrays(*blocks), -1))

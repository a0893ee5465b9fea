"""The normal distribution that a filter returns, whose covariance may be singular."""

from collections.abc import Iterator
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.core import loops
from jaxprob.core.parameters import Parameter, alternative
from jaxprob.distributions.multivariate.multivariate_normal import MultivariateNormal


def _lower_factor(covariance_matrix: Array) -> Array:
    """Cholesky's factor, with a column of zeros for each coordinate that the earlier ones fix."""
    size = covariance_matrix.shape[-1]
    rounding = size * jnp.finfo(covariance_matrix.dtype).eps

    def eliminate(rest: Array, j: Array) -> tuple[Array, Array]:
        is_free = rest[..., j, j, None] > rounding * covariance_matrix[..., j, j, None]
        pivot = jnp.sqrt(jnp.where(is_free, rest[..., j, j, None], 1))
        column = jnp.where(is_free & (jnp.arange(size) >= j), rest[..., j] / pivot, 0)
        return rest - column[..., :, None] * column[..., None, :], column

    return jnp.moveaxis(loops.scan(eliminate, covariance_matrix, jnp.arange(size))[1], 0, -1)


class SemidefiniteNormal(MultivariateNormal):
    """Where its covariance is singular it has moments and draws, but its density is NaN."""

    scale_tril: Parameter = alternative(
        constraints.lower_cholesky, _lower_factor, default=None, kw_only=True
    )

    @classmethod
    def of(cls, mean: Array, covariance: Array) -> Self:
        return cls._unchecked(
            loc=mean, covariance_matrix=covariance, precision_matrix=None, scale_tril=None
        )

    def _constrained(self) -> Iterator[tuple[str, Array, Any]]:
        return ((name, array, constraints.real) for name, array in self._parameters().items())

"""What the Wishart distribution, its factor and its inverse share."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import special

from jaxprob import constraints
from jaxprob.core.arrays import Shape
from jaxprob.core.parameters import Parameter, alternative, parameter
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.multivariate.covariance import (
    derive_covariance_matrix,
    derive_precision_matrix,
    derive_scale_tril,
    solve_lower,
)
from jaxprob.random import variates
from jaxprob.random.gamma import gamma
from jaxprob.special.gamma_ratios import gamma_entropy
from jaxprob.special.kernels import log_gamma_kernel
from jaxprob.special.logs import LOG_2, LOG_SQRT_2PI

_AS_COVARIANCE = {
    "scale_matrix": "covariance_matrix",
    "rate_matrix": "precision_matrix",
    "scale_tril": "scale_tril",
}


def _renamed(derive: Callable[..., Array]) -> Callable[..., Array]:
    return lambda **given: derive(**{_AS_COVARIANCE[name]: x for name, x in given.items()})


class WithScaleMatrix(Distribution):
    """A family over n x n matrices, with a scale S given as S, its inverse or its lower factor."""

    concentration: Parameter = parameter(lambda d: constraints.greater_than(d._size - 1))
    scale_matrix: Parameter = alternative(
        constraints.positive_definite,
        _renamed(derive_covariance_matrix),
        kw_only=False,
        default=None,
    )
    rate_matrix: Parameter = alternative(
        constraints.positive_definite, _renamed(derive_precision_matrix), default=None, kw_only=True
    )
    scale_tril: Parameter = alternative(
        constraints.lower_cholesky, _renamed(derive_scale_tril), default=None, kw_only=True
    )

    @property
    def event_shape(self) -> Shape:
        return self._size, self._size

    @property
    def _size(self) -> int:
        (matrix,) = self._given().values()
        return matrix.shape[-1]

    @property
    def _df(self) -> Array:
        return self.concentration[..., None, None]

    @property
    def _shapes(self) -> Array:
        """Half the squares on the diagonal of Bartlett's factor are gammas of these shapes."""
        return (self.concentration[..., None] - jnp.arange(self._size, dtype=self._dtype)) / 2

    def _draw_factor(self, key: Array, shape: Shape) -> Array:
        """Bartlett's lower A, for which A A^T is Wishart with the identity as its scale."""
        normal_key, gamma_key = jax.random.split(key)
        white = jnp.tril(variates.normal(normal_key, self._draw_shape(shape), self._dtype), -1)
        chi = gamma(gamma_key, self._shapes, white.shape[:-1]).to_the_power(0.5, 0.5)
        return white + chi[..., None] * jnp.eye(self._size, dtype=self._dtype)

    def _log_kernel(self, outer: Array, inner: Array) -> Array:
        """The density of M = A A^T, times det(M)^((n + 1) / 2), for A = outer^-1 inner."""
        factor = solve_lower(outer[..., None, :, :], inner.mT).mT
        diagonal = jnp.diagonal(factor, axis1=-2, axis2=-1)
        gammas = log_gamma_kernel(self._shapes, diagonal**2 / 2, 2 * jnp.log(diagonal) - LOG_2)
        rest = (jnp.arange(self._size) * jnp.log(diagonal)).sum(-1)
        normals = (jnp.tril(factor, -1) ** 2).sum((-2, -1)) / 2
        return gammas.sum(-1) + rest - normals - math.comb(self._size, 2) * LOG_SQRT_2PI

    def _standard_entropy(self) -> tuple[Array, Array]:
        """-E[`_log_kernel`], and E[log det M]."""
        shapes, mean_logs = self._shapes, special.digamma(self._shapes) + LOG_2
        gammas = (
            gamma_entropy(shapes) - special.digamma(shapes) - jnp.arange(self._size) * mean_logs / 2
        )
        return gammas.sum(-1) + math.comb(self._size, 2) * (LOG_SQRT_2PI + 0.5), mean_logs.sum(-1)

    def _products(self) -> tuple[Array, Array]:
        """S_ij^2 and S_ii S_jj."""
        diagonal = jnp.diagonal(self.scale_matrix, axis1=-2, axis2=-1)
        return self.scale_matrix**2, diagonal[..., :, None] * diagonal[..., None, :]

"""The matrix normal distribution."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.core.arrays import Shape
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.core.precision import every_digit
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.multivariate.covariance import log_det_lower, require_fit, solve_lower
from jaxprob.distributions.multivariate.multivariate_normal import MultivariateNormal
from jaxprob.random import variates
from jaxprob.special.logs import LOG_SQRT_2PI


class MatrixNormal(Distribution):
    """loc + R Z C^T, for a matrix Z of independent standard normals.

    R is `scale_tril_row`, of shape `(..., n, n)`, and C is `scale_tril_column`, `(..., m, m)`.
    `loc` has the shape `(..., n, m)`, or is a scalar.

    >>> print(jp.MatrixNormal(0, [[2]], scale_tril_column=[[1, 0], [1, 1]]).variance())
    [[4. 8.]]
    """

    loc: Parameter = parameter(constraints.real, event_ndim=2)
    scale_tril_row: Parameter = parameter(constraints.lower_cholesky)
    scale_tril_column: Parameter = parameter(constraints.lower_cholesky)
    support = constraints.real

    _by_element = ("loc",)
    _is_symmetric = True
    _may_be_scalar = ("loc",)

    @property
    def event_shape(self) -> Shape:
        return self.scale_tril_row.shape[-1], self.scale_tril_column.shape[-1]

    def log_prob(self, x: Any) -> Array:
        (rows, columns), (left, right) = self.event_shape, self._factors
        half = solve_lower(right[..., None, :, :], x - self.loc)
        white = solve_lower(left[..., None, :, :], half.mT)
        log_det = columns * log_det_lower(left) + rows * log_det_lower(right)
        return -(white**2).sum((-2, -1)) / 2 - log_det - rows * columns * LOG_SQRT_2PI

    def marginal_log_prob(self, x: Any, observed: Any) -> Array:
        """Gaps break the Kronecker structure, so this factors a matrix of n m rows."""
        size = math.prod(self.event_shape)
        return self._flattened.marginal_log_prob(
            *(a.reshape(*a.shape[:-2], size) for a in (x - self.loc, observed))
        )

    def sample(self, key: Any, shape: Any = ()) -> Array:
        white = variates.normal(key, self._draw_shape(shape), self._dtype)
        left, right = self._factors
        return self.loc + jnp.einsum(
            "...ij,...jk,...lk->...il", left, white, right, precision=every_digit()
        )

    def mean(self) -> Array:
        return self.loc

    def variance(self) -> Array:
        left, right = ((factor**2).sum(-1) for factor in self._factors)
        return left[..., :, None] * right[..., None, :]

    def mode(self) -> Array:
        return self.loc

    def entropy(self) -> Array:
        return math.prod(self.event_shape) / 2 - self.log_prob(self.mean())

    @property
    def _flattened(self) -> MultivariateNormal:
        """The distribution of x - loc, row after row."""
        size = math.prod(self.event_shape)
        product = jnp.einsum("...ij,...kl->...ikjl", *self._factors)
        return MultivariateNormal(scale_tril=product.reshape(*product.shape[:-4], size, size))

    @property
    def _factors(self) -> tuple[Array, Array]:
        return jnp.tril(self.scale_tril_row), jnp.tril(self.scale_tril_column)

    def _check_structure(self) -> None:
        super()._check_structure()
        require_fit(self, "the two factors", "loc")

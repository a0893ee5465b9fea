"""The Wishart distribution."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.core.precision import every_digit
from jaxprob.distributions.multivariate.covariance import gram, log_det_lower
from jaxprob.distributions.multivariate.scale_matrix import WithScaleMatrix
from jaxprob.special import triangular


class Wishart(WithScaleMatrix):
    """A scatter matrix: p(X) is proportional to det(X)^((c - n - 1) / 2) exp(-trace(S^-1 X) / 2).

    c > n - 1 is the concentration. Give S as exactly one of `scale_matrix`, its inverse
    `rate_matrix` and `scale_tril`, of shape `(..., n, n)`.

    >>> print(jp.Wishart(concentration=3, scale_matrix=[[2]]).mean())
    [[6.]]
    """

    support = constraints.positive_definite

    def log_prob(self, x: Any) -> Array:
        root = triangular.cholesky(x)
        return self._log_kernel(self.scale_tril, root) - (self._size + 1) * log_det_lower(root)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        factor = self._draw_factor(key, shape)
        return gram(jnp.matmul(self.scale_tril, factor, precision=every_digit()))

    def mean(self) -> Array:
        return self._df * self.scale_matrix

    def variance(self) -> Array:
        return self._df * jnp.add(*self._products())

    def mode(self) -> Array:
        excess = self._df - self._size - 1
        return jnp.where(excess > 0, excess, jnp.nan) * self.scale_matrix

    def entropy(self) -> Array:
        standard, mean_log_det = self._standard_entropy()
        return standard + (self._size + 1) * (log_det_lower(self.scale_tril) + mean_log_det / 2)

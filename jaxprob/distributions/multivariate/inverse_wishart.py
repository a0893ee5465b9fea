"""The inverse Wishart distribution."""

from typing import Any

from jax import Array

from jaxprob import constraints
from jaxprob.distributions.continuous.moments import if_finite
from jaxprob.distributions.multivariate.covariance import gram, log_det_lower, solve_lower
from jaxprob.distributions.multivariate.scale_matrix import WithScaleMatrix
from jaxprob.special import triangular


class InverseWishart(WithScaleMatrix):
    """A covariance: p(X) is proportional to det(X)^(-(c + n + 1) / 2) exp(-trace(S X^-1) / 2).

    c > n - 1 is the concentration. Give S as exactly one of `scale_matrix`, its inverse
    `rate_matrix` and `scale_tril`, of shape `(..., n, n)`.

    >>> print(jp.InverseWishart(concentration=4, scale_matrix=[[6]]).mean())
    [[3.]]
    """

    support = constraints.positive_definite

    def log_prob(self, x: Any) -> Array:
        root = triangular.cholesky(x)
        return self._log_kernel(root, self.scale_tril) - (self._size + 1) * log_det_lower(root)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return gram(solve_lower(self._draw_factor(key, shape)[..., None, :, :], self.scale_tril))

    def mean(self) -> Array:
        return if_finite(self._df - self._size, 1, lambda spare: self.scale_matrix / (spare - 1))

    def variance(self) -> Array:
        squares, diagonals = self._products()

        def moment(spare: Array) -> Array:
            spread = (spare + 1) * squares + (spare - 1) * diagonals
            return spread / (spare * (spare - 1) ** 2 * (spare - 3))

        return if_finite(self._df - self._size, 3, moment)

    def mode(self) -> Array:
        return self.scale_matrix / (self._df + self._size + 1)

    def entropy(self) -> Array:
        standard, mean_log_det = self._standard_entropy()
        return standard + (self._size + 1) * (log_det_lower(self.scale_tril) - mean_log_det / 2)

"""The Wishart distribution, over the Cholesky factor."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy import special

from jaxprob import constraints
from jaxprob.core.precision import every_digit
from jaxprob.distributions.multivariate.scale_matrix import WithScaleMatrix
from jaxprob.special.gamma_ratios import log_gamma_half_step
from jaxprob.special.logs import LOG_2


class WishartCholesky(WithScaleMatrix):
    """The lower factor L of a `Wishart` matrix: p(L) = p(L L^T) 2^n prod(L_ii^(n - i + 1)).

    c > n - 1 is the concentration. Give the scale as exactly one of `scale_matrix`, its inverse
    `rate_matrix` and `scale_tril`, of shape `(..., n, n)`. The density is with respect to the lower
    triangle.

    >>> print(jp.WishartCholesky(concentration=5, scale_matrix=[[9]]).mode())
    [[6.]]
    """

    support = constraints.lower_cholesky

    def log_prob(self, x: Any) -> Array:
        log_diagonal = jnp.log(jnp.diagonal(x, axis1=-2, axis2=-1))
        return self._log_kernel(self.scale_tril, jnp.tril(x)) + self._beyond_kernel(log_diagonal)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return jnp.matmul(self.scale_tril, self._draw_factor(key, shape), precision=every_digit())

    # L is the scale's factor times Bartlett's, which has chi variates on its diagonal.
    def mean(self) -> Array:
        chi = jnp.sqrt(2 * self._shapes) * jnp.exp(log_gamma_half_step(self._shapes))
        return self.scale_tril * chi[..., None, :]

    def variance(self) -> Array:
        chi = -2 * self._shapes * jnp.expm1(2 * log_gamma_half_step(self._shapes))
        below = jnp.tri(self._size, k=-1, dtype=self._dtype)
        bartlett = below + chi[..., None] * jnp.eye(self._size, dtype=self._dtype)
        return jnp.matmul(self.scale_tril**2, bartlett, precision=every_digit())

    def mode(self) -> Array:
        """NaN unless the concentration exceeds n."""
        is_peaked = self._df > self._size
        squares = jnp.where(is_peaked, 2 * self._shapes[..., None, :] - 1, jnp.nan)
        return self.scale_tril * jnp.sqrt(squares)

    def entropy(self) -> Array:
        log_scales = jnp.log(jnp.diagonal(self.scale_tril, axis1=-2, axis2=-1))
        mean_logs = log_scales + (special.digamma(self._shapes) + LOG_2) / 2
        return self._standard_entropy()[0] - self._beyond_kernel(mean_logs)

    def _beyond_kernel(self, log_diagonal: Array) -> Array:
        """The log determinant of L -> L L^T, less the power of det(L) that the kernel has."""
        rows = jnp.arange(1, self._size + 1, dtype=self._dtype)
        return self._size * LOG_2 - (rows * log_diagonal).sum(-1)

"""The LKJ distribution, over the correlation matrix itself."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.core.arrays import Shape
from jaxprob.core.inputs import as_count
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.multivariate.covariance import gram
from jaxprob.distributions.multivariate.lkj_cholesky import LKJCholesky
from jaxprob.special import triangular
from jaxprob.special.gamma_ratios import digamma_rise


class LKJ(Distribution):
    """A correlation matrix R whose density is proportional to det(R)^(c - 1).

    c is the concentration, whose shape is the batch shape. The event shape is `(dimension,) * 2`,
    and the density is with respect to the elements below the diagonal. If a model needs only R's
    factor, `LKJCholesky` is quicker. Lewandowski, Kurowicka and Joe (2009).

    >>> print(f"{jnp.exp(jp.LKJ(2, concentration=2).log_prob(jnp.eye(2))):.2f}")
    0.75
    """

    dimension: int
    concentration: Parameter = parameter(constraints.positive, default=1.0)
    support = constraints.corr_matrix

    @property
    def event_shape(self) -> Shape:
        return self.dimension, self.dimension

    def log_prob(self, x: Any) -> Array:
        return self._log_prob_of_factor(triangular.cholesky(x))

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return self.sample_and_log_prob(key, shape)[0]

    def sample_and_log_prob(self, key: Any, shape: Any = ()) -> tuple[Array, Array]:
        factor = self._factor.sample(key, shape)
        return jnp.where(self.mean() == 1, 1, gram(factor)), self._log_prob_of_factor(factor)

    def mean(self) -> Array:
        return jnp.eye(self.dimension, dtype=self._dtype)

    def variance(self) -> Array:
        return (1 - self.mean()) / (2 * self.concentration[..., None, None] + (self.dimension - 1))

    def mode(self) -> Array:
        """The identity, or NaN if the density is flat or unbounded in some direction."""
        return self._factor.mode()

    def entropy(self) -> Array:
        factor = self._factor
        return -self._log_prob_of_logs(-digamma_rise(factor._shapes(1), factor._halves(1)))

    @property
    def _factor(self) -> LKJCholesky:
        return LKJCholesky._unchecked(dimension=self.dimension, concentration=self.concentration)

    def _log_prob_of_unconstrained(self, z: Array) -> Array:
        return self._log_prob_of_factor(constraints.corr_cholesky.bijector().forward(z))

    def _log_prob_of_factor(self, factor: Array) -> Array:
        """Near 1, a diagonal element has its digits in the rest of its row."""
        diagonal = jnp.diagonal(factor, axis1=-2, axis2=-1)
        rest = (jnp.tril(factor, -1) ** 2).sum(-1)
        near_one = jnp.log1p(-jnp.where(rest < 0.5, rest, 0))
        log_squares = jnp.where(rest < 0.5, near_one, 2 * jnp.log(diagonal))
        return self._log_prob_of_logs(log_squares[..., 1:])

    def _log_prob_of_logs(self, log_squares: Array) -> Array:
        """From the squares on the factor's diagonal, whose product is det(R)."""
        at_identity = self._factor._log_prob_of_logs(jnp.zeros((), self._dtype))
        return at_identity + (self.concentration - 1) * log_squares.sum(-1)

    def _check_structure(self) -> None:
        as_count(self.dimension, "LKJ's dimension", least=2)

"""The LKJ distribution, over the Cholesky factor."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import special

from jaxprob import constraints
from jaxprob.core.arrays import Shape
from jaxprob.core.inputs import as_count
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.edges import with_event_axes
from jaxprob.random import variates
from jaxprob.random.gamma import gamma
from jaxprob.special.gamma_ratios import digamma_rise, half_step_rise, log_beta
from jaxprob.special.logs import LOG_2, LOG_PI


class LKJCholesky(Distribution):
    """The lower factor L of a correlation matrix whose density is proportional to det^(c - 1).

    c is the concentration, whose shape is the batch shape. The event shape is `(dimension,) * 2`,
    and the density is with respect to the elements below the diagonal.
    Lewandowski, Kurowicka and Joe (2009).

    >>> print(f"{jnp.exp(jp.LKJCholesky(2, concentration=1).log_prob(jnp.eye(2))):.2f}")
    0.50
    """

    dimension: int
    concentration: Parameter = parameter(constraints.positive, default=1.0)
    support = constraints.corr_cholesky

    @property
    def event_shape(self) -> Shape:
        return self.dimension, self.dimension

    def log_prob(self, x: Any) -> Array:
        return self._log_prob_of_logs(2 * jnp.log(jnp.diagonal(x, axis1=-2, axis2=-1)[..., 1:]))

    def sample(self, key: Any, shape: Any = ()) -> Array:
        """Each row is a direction: normals, and then a chi variate on the diagonal, rescaled."""
        normal_key, gamma_key = jax.random.split(key)
        white = jnp.tril(variates.normal(normal_key, self._draw_shape(shape), self._dtype), -1)
        logs = gamma(gamma_key, self._shapes(0), white.shape[:-1]).log()
        chi = jnp.maximum(jnp.exp((logs + LOG_2) / 2), jnp.finfo(logs.dtype).tiny ** 0.4)
        rows = white + chi[..., None] * jnp.eye(self.dimension, dtype=self._dtype)
        return rows / jnp.linalg.norm(rows, axis=-1, keepdims=True)

    def mean(self) -> Array:
        return self._diagonal_mean()[..., None] * jnp.eye(self.dimension, dtype=self._dtype)

    def variance(self) -> Array:
        shapes, identity = self._shapes(0), jnp.eye(self.dimension, dtype=self._dtype)
        total = shapes + self._halves(0)
        shortfall = -jnp.expm1(-2 * half_step_rise(shapes, self._halves(0)))
        diagonal = (shapes / total * shortfall)[..., None] * identity
        return diagonal + (0.5 / total)[..., None] * jnp.tri(
            self.dimension, k=-1, dtype=self._dtype
        )

    def mode(self) -> Array:
        """The identity, or NaN if the density is flat or unbounded in some direction."""
        peaked = with_event_axes(self.concentration > 1, 2)
        return jnp.where(peaked, jnp.eye(self.dimension, dtype=self._dtype), jnp.nan)

    def entropy(self) -> Array:
        return -self._log_prob_of_logs(-digamma_rise(self._shapes(1), self._halves(1)))

    # The square of row i's diagonal element is Beta(shapes[i], halves[i]).
    def _halves(self, first: int) -> Array:
        return jnp.arange(first, self.dimension, dtype=self._dtype) / 2

    def _shapes(self, first: int) -> Array:
        return self.concentration[..., None] + ((self.dimension - 1) / 2 - self._halves(first))

    def _diagonal_mean(self) -> Array:
        shapes = self._shapes(0)
        total = shapes + self._halves(0)
        return jnp.exp(-half_step_rise(shapes, self._halves(0))) * jnp.sqrt(shapes / total)

    def _log_prob_of_logs(self, log_squares: Array) -> Array:
        shapes, halves = self._shapes(1), self._halves(1)
        volumes = halves * LOG_PI + log_beta(shapes, halves) - special.gammaln(halves)
        return ((shapes - 1) * log_squares - volumes).sum(-1)

    def _check_structure(self) -> None:
        as_count(self.dimension, "LKJCholesky's dimension", least=2)

"""A normal distribution whose covariance is diagonal plus low rank."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob import constraints
from jaxprob.core.arrays import Shape
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.core.strictness import lenient
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.multivariate.covariance import (
    gram,
    invert_lower,
    log_det_lower,
    require_fit,
    times_vectors,
)
from jaxprob.random import variates
from jaxprob.special import triangular
from jaxprob.special.logs import LOG_SQRT_2PI


class LowRankMultivariateNormal(Distribution):
    """A normal with the covariance W W^T + diag(D), which its density and draws never form.

    W is `cov_factor`, of shape `(..., n, rank)`. D is `cov_diag`. It and `loc` have the shape
    `(..., n)`, or are scalars. Time and memory are linear in n.

    >>> print(jp.LowRankMultivariateNormal(0, cov_factor=[[1], [2]], cov_diag=[1, 1]).variance())
    [2. 5.]
    """

    loc: Parameter = parameter(constraints.real, event_ndim=1)
    cov_factor: Parameter = parameter(constraints.real, event_ndim=2)
    cov_diag: Parameter = parameter(constraints.positive, event_ndim=1)
    support = constraints.real

    _may_be_scalar = ("loc", "cov_diag")

    @property
    def event_shape(self) -> Shape:
        return self.cov_factor.shape[-2:-1]

    @property
    @lenient
    def covariance_matrix(self) -> Array:
        identity = jnp.eye(self.event_shape[0], dtype=self.cov_diag.dtype)
        return gram(self.cov_factor) + self.cov_diag[..., None] * identity

    def log_prob(self, x: Any) -> Array:
        return self._score(x, np.ones(self.event_shape, bool))

    def marginal_log_prob(self, x: Any, observed: Any) -> Array:
        return self._score(x, observed)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        size, rank = self.cov_factor.shape[-2:]
        white = variates.normal(key, (*shape, *self.batch_shape, size + rank), self._dtype)
        shared = times_vectors(self.cov_factor, white[..., size:])
        return self.loc + jnp.sqrt(self.cov_diag) * white[..., :size] + shared

    def mean(self) -> Array:
        return self.loc

    def variance(self) -> Array:
        return (self.cov_factor**2).sum(-1) + self.cov_diag

    def mode(self) -> Array:
        return self.loc

    def entropy(self) -> Array:
        return self.event_shape[0] / 2 - self.log_prob(self.mean())

    def _score(self, x: Array, observed: Any) -> Array:
        """The quadratic form is a least-squares residual, so it is a sum and not a difference."""
        weights = jnp.where(observed, jax.lax.rsqrt(self.cov_diag), 0)
        factor, white = weights[..., None] * self.cov_factor, weights * (x - self.loc)
        root = triangular.cholesky(gram(factor.mT) + jnp.eye(factor.shape[-1], dtype=x.dtype))
        inverse = invert_lower(root)
        latent = times_vectors(inverse.mT, times_vectors(inverse, times_vectors(factor.mT, white)))
        squares = ((white - times_vectors(factor, latent)) ** 2).sum(-1) + (latent**2).sum(-1)
        scales = jnp.where(observed, jnp.log(self.cov_diag) / 2 + LOG_SQRT_2PI, 0).sum(-1)
        return -squares / 2 - log_det_lower(root) - scales

    def _check_structure(self) -> None:
        super()._check_structure()
        require_fit(self, "cov_factor's rows", "loc", "cov_diag")

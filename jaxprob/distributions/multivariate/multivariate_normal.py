"""The multivariate normal distribution."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.core.arrays import Shape
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.multivariate.covariance import WithCovariance, require_fit, times_vectors
from jaxprob.random import variates
from jaxprob.special.logs import LOG_SQRT_2PI
from jaxprob.special.sums import sum_last


class MultivariateNormal(WithCovariance):
    """p(x) = exp(-(x - loc)^T S^-1 (x - loc) / 2) / sqrt(det(2 pi S)), for the covariance S.

    Give exactly one of `covariance_matrix`, `precision_matrix` and `scale_tril`, of shape
    `(..., n, n)`. `loc` has the shape `(..., n)`, or is a scalar. A matrix that the batch shares
    is factored once.

    >>> print(jp.MultivariateNormal([0, 1], scale_tril=[[1, 0], [1, 2]]).variance())
    [1. 5.]
    """

    loc: Parameter = parameter(constraints.real, event_ndim=1, default=0.0)
    support = constraints.real

    _by_element = ("loc",)
    _is_symmetric = True
    _may_be_scalar = ("loc",)

    @property
    def event_shape(self) -> Shape:
        return (self._size,)

    def log_prob(self, x: Any) -> Array:
        white, log_det_scale = self._whiten(x - self.loc)
        return -0.5 * sum_last(white**2) - (log_det_scale + self._size * LOG_SQRT_2PI)

    def marginal_log_prob(self, x: Any, observed: Any) -> Array:
        white, log_det_scale = self._whiten_observed(x - self.loc, observed)
        count = observed.sum(-1, dtype=x.dtype)
        return -0.5 * (white**2).sum(-1) - (log_det_scale + count * LOG_SQRT_2PI)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        white = variates.normal(key, self._draw_shape(shape), self._dtype)
        return self.loc + times_vectors(self.scale_tril, white)

    def mean(self) -> Array:
        return self.loc

    def variance(self) -> Array:
        return jnp.diagonal(self.covariance_matrix, axis1=-2, axis2=-1)

    def mode(self) -> Array:
        return self.loc

    def entropy(self) -> Array:
        return self._size / 2 - self.log_prob(self.mean())

    def _check_structure(self) -> None:
        super()._check_structure()
        require_fit(self, f"its {next(iter(self._given()))}", "loc")

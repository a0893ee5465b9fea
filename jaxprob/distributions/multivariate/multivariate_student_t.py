"""The multivariate t distribution."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.core.arrays import Shape
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.continuous.student_t import StudentT
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.multivariate.covariance import require_fit, times_vectors
from jaxprob.distributions.multivariate.multivariate_normal import MultivariateNormal
from jaxprob.random import variates
from jaxprob.random.gamma import gamma
from jaxprob.special.gamma_ratios import digamma_rise, log_gamma_excess
from jaxprob.special.logs import LOG_SQRT_2PI


class MultivariateStudentT(Distribution):
    """p(x) is proportional to (1 + |L^-1 (x - loc)|^2 / df)^(-(df + n) / 2), for L = `scale_tril`.

    L has the shape `(..., n, n)`. `loc` has `(..., n)`, or is a scalar. The rest broadcast with df.

    >>> print(jp.MultivariateStudentT(df=4, loc=0, scale_tril=[[1, 0], [1, 2]]).variance())
    [ 2. 10.]
    """

    df: Parameter = parameter(constraints.positive)
    loc: Parameter = parameter(constraints.real, event_ndim=1)
    scale_tril: Parameter = parameter(constraints.lower_cholesky)
    support = constraints.real

    _by_element = ("loc",)
    _is_symmetric = True
    _may_be_scalar = ("loc",)

    @property
    def event_shape(self) -> Shape:
        return self.scale_tril.shape[-1:]

    def log_prob(self, x: Any) -> Array:
        return self._score(*self._normal._whiten(x - self.loc), self.event_shape[0])

    def marginal_log_prob(self, x: Any, observed: Any) -> Array:
        whitened = self._normal._whiten_observed(x - self.loc, observed)
        return self._score(*whitened, observed.sum(-1, dtype=x.dtype))

    def sample(self, key: Any, shape: Any = ()) -> Array:
        normal_key, gamma_key = jax.random.split(key)
        white = variates.normal(normal_key, self._draw_shape(shape), self._dtype)
        spread = gamma(gamma_key, self.df / 2, white.shape[:-1]).to_the_power(-0.5, self.df / 2)
        return self.loc + spread[..., None] * times_vectors(jnp.tril(self.scale_tril), white)

    def mean(self) -> Array:
        return jnp.where(self.df[..., None] > 1, self.loc, jnp.nan)

    def variance(self) -> Array:
        return StudentT(self.df).variance()[..., None] * self._normal.variance()

    def mode(self) -> Array:
        return self.loc

    def entropy(self) -> Array:
        half, step = self.df / 2, self.event_shape[0] / 2
        digammas = digamma_rise(half, jnp.full_like(half, step))
        return (half + step) * digammas - self.log_prob(self.mode())

    @property
    def _normal(self) -> MultivariateNormal:
        return MultivariateNormal(scale_tril=self.scale_tril)

    def _score(self, white: Array, log_det_scale: Array, size: Any) -> Array:
        half, step = self.df / 2, size / 2
        rise = log_gamma_excess(half + step) - log_gamma_excess(half) - step
        shrink = jnp.log1p(step / half) - jnp.log1p((white**2).sum(-1) / self.df)
        return rise + (half + step) * shrink - log_det_scale - size * LOG_SQRT_2PI

    def _check_structure(self) -> None:
        super()._check_structure()
        require_fit(self, "scale_tril", "loc")

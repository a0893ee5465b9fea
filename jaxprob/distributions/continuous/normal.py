"""The normal distribution."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy import special

from jaxprob import constraints
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.distribution import Distribution
from jaxprob.random import variates
from jaxprob.special.logs import LOG_SQRT_2PI
from jaxprob.special.normal_tail import invert_log_ndtr, log_ndtr
from jaxprob.special.scaling import scaled


class Normal(Distribution):
    """The bell curve: p(x) = exp(-z^2 / 2) / (scale sqrt(2 pi)), where z = (x - loc) / scale.

    The parameters broadcast to the batch shape, and a value is a real scalar.

    >>> print(jp.Normal(loc=[0, 1], scale=2).icdf(0.5))
    [0. 1.]
    """

    loc: Parameter = parameter(constraints.real, default=0.0)
    scale: Parameter = parameter(constraints.positive, default=1.0)
    support = constraints.real

    def log_prob(self, x: Any) -> Array:
        return -0.5 * scaled(x - self.loc, self.scale) ** 2 - (jnp.log(self.scale) + LOG_SQRT_2PI)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return self.loc + self.scale * variates.normal(key, self._draw_shape(shape), self._dtype)

    def log_cdf(self, x: Any) -> Array:
        return log_ndtr((x - self.loc) / self.scale)

    def log_sf(self, x: Any) -> Array:
        return log_ndtr((self.loc - x) / self.scale)

    def icdf(self, q: Any) -> Array:
        return self.loc + self.scale * special.ndtri(q)

    def isf(self, q: Any) -> Array:
        return self.loc - self.scale * special.ndtri(q)

    def mean(self) -> Array:
        return self.loc

    def variance(self) -> Array:
        return self.scale**2

    def stddev(self) -> Array:
        return self.scale

    def mode(self) -> Array:
        return self.loc

    def entropy(self) -> Array:
        return jnp.log(self.scale) + LOG_SQRT_2PI + 0.5

    def _solve_tail(self, log_q: Array, upper: Array) -> Array:
        return self.loc + self.scale * jnp.where(upper, -1, 1) * invert_log_ndtr(log_q)

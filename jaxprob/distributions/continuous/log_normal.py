"""The log-normal distribution."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.continuous.normal import Normal
from jaxprob.distributions.distribution import Distribution


class LogNormal(Distribution):
    """exp(X) for X ~ Normal(loc, scale): p(x) = Normal(log x; loc, scale) / x, for x > 0.

    The parameters broadcast to the batch shape, and a value is a scalar.

    >>> print(jp.LogNormal(loc=0, scale=2).icdf(0.5))
    1.0
    """

    loc: Parameter = parameter(constraints.real, default=0.0)
    scale: Parameter = parameter(constraints.positive, default=1.0)
    support = constraints.positive

    def log_prob(self, x: Any) -> Array:
        return self._of_log.log_prob(jnp.log(x)) - jnp.log(x)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return self.sample_and_log_prob(key, shape)[0]

    def sample_and_log_prob(self, key: Any, shape: Any = ()) -> tuple[Array, Array]:
        log_x, log_prob = self._of_log.sample_and_log_prob(key, shape)
        return jnp.exp(log_x), log_prob - log_x

    def log_cdf(self, x: Any) -> Array:
        return self._of_log.log_cdf(jnp.log(x))

    def log_sf(self, x: Any) -> Array:
        return self._of_log.log_sf(jnp.log(x))

    def icdf(self, q: Any) -> Array:
        return jnp.exp(self._of_log.icdf(q))

    def isf(self, q: Any) -> Array:
        return jnp.exp(self._of_log.isf(q))

    def mean(self) -> Array:
        return jnp.exp(self.loc + self.scale**2 / 2)

    def variance(self) -> Array:
        return jnp.expm1(self.scale**2) * jnp.exp(2 * self.loc + self.scale**2)

    def stddev(self) -> Array:
        return jnp.sqrt(-jnp.expm1(-(self.scale**2))) * jnp.exp(self.loc + self.scale**2)

    def mode(self) -> Array:
        return jnp.exp(self.loc - self.scale**2)

    def entropy(self) -> Array:
        return self._of_log.entropy() + self.loc

    @property
    def _of_log(self) -> Normal:
        return Normal(self.loc, self.scale)

"""The Poisson distribution."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import special

from jaxprob import constraints
from jaxprob._parameters import Parameter, parameter
from jaxprob.distributions.distribution import Distribution
from jaxprob.random.poisson import poisson
from jaxprob.special.gamma_ratios import log_poisson


class Poisson(Distribution):
    """A count of independent events: P[X = k] = rate^k exp(-rate) / k!, for k = 0, 1, ...

    The batch shape is that of `rate`, which may be 0. Draws are integers.

    >>> print(jp.Poisson(rate=[0, 2]).log_prob(0))
    [ 0. -2.]
    """

    rate: Parameter = parameter(constraints.nonnegative)
    support = constraints.nonnegative_integer

    def log_prob(self, x: Any) -> Array:
        return log_poisson(x, self.rate)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return poisson(key, self.rate, self._draw_shape(shape))

    def cdf(self, x: Any) -> Array:
        return special.gammaincc(jax.lax.stop_gradient(x) + 1, self.rate)

    def sf(self, x: Any) -> Array:
        return special.gammainc(jax.lax.stop_gradient(x) + 1, self.rate)

    def mean(self) -> Array:
        return self.rate

    def variance(self) -> Array:
        return self.rate

    def mode(self) -> Array:
        return jnp.floor(self.rate)

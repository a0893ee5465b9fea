"""The Poisson distribution."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.discrete.sums import cross_entropy
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.tails import WithLogTail
from jaxprob.random.counts import poisson
from jaxprob.special.incomplete import log_gamma_tail
from jaxprob.special.kernels import log_poisson
from jaxprob.special.logs import log


class Poisson(WithLogTail, Distribution):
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

    def mean(self) -> Array:
        return self.rate

    def variance(self) -> Array:
        return self.rate

    def mode(self) -> Array:
        return jnp.floor(self.rate)

    def entropy(self) -> Array:
        return cross_entropy(self, lambda k: log_poisson(k, self.rate))

    def _log_tail(self, x: Array, upper: Any) -> Array:
        k = jax.lax.stop_gradient(x)
        return log_gamma_tail(k + 1, self.rate, log(self.rate), jnp.logical_not(upper))

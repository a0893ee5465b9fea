"""The Poisson distribution."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.constraints._intervals import log_nonnegative
from jaxprob.core.parameters import Parameter, alternative
from jaxprob.distributions.discrete.sums import entropy_by_moments
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.tails import WithLogTail
from jaxprob.random.counts import poisson
from jaxprob.special.gamma_ratios import log_factorial_excess
from jaxprob.special.incomplete import log_gamma_tail
from jaxprob.special.kernels import deviance, log_poisson
from jaxprob.special.logs import log


def _rate(**given: Array) -> Array:
    return given["rate"] if "rate" in given else jnp.exp(given["log_rate"])


def _log_rate(**given: Array) -> Array:
    return given["log_rate"] if "log_rate" in given else log(given["rate"])


class Poisson(WithLogTail, Distribution):
    """A count of independent events: P[X = k] = rate^k exp(-rate) / k!, for k = 0, 1, ...

    Give `rate`, which may be 0, or `log_rate`, whose density and gradient stay right where the rate
    underflows. Its shape is the batch shape. Draws are integers.

    >>> print(jp.Poisson(rate=[0, 2]).log_prob(0))
    [ 0. -2.]
    """

    rate: Parameter = alternative(constraints.nonnegative, _rate, default=None, kw_only=False)
    log_rate: Parameter = alternative(log_nonnegative, _log_rate, default=None, kw_only=True)
    support = constraints.nonnegative_integer

    def __setstate__(self, fields: dict[str, Any]) -> None:
        """A released pickle has no `log_rate`."""
        vars(self).update({"log_rate": None} | fields)

    def log_prob(self, x: Any) -> Array:
        if "rate" in self._given():
            return log_poisson(x, self.rate)
        misfit = deviance(x, self.rate - x, self.log_rate)
        return jnp.where(x == 0, -self.rate, -misfit - log_factorial_excess(x))

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return poisson(key, self.rate, self._draw_shape(shape))

    def mean(self) -> Array:
        return self.rate

    def variance(self) -> Array:
        return self.rate

    def mode(self) -> Array:
        return jnp.floor(self.rate)

    def entropy(self) -> Array:
        return entropy_by_moments(self, lambda d, k: log_poisson(k, d.rate))

    def _log_tail(self, x: Array, upper: Any) -> Array:
        k = jax.lax.stop_gradient(x)
        return log_gamma_tail(k + 1, self.rate, self.log_rate, jnp.logical_not(upper))

"""The Gompertz distribution."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.continuous.by_hazard import ByHazard, bounded_exp
from jaxprob.special.logistic import log_sigmoid
from jaxprob.special.logs import log1mexp


class Gompertz(ByHazard):
    """A lifetime whose hazard grows exponentially: P[X > x] = exp(-c expm1(rate x)), for x >= 0.

    c is the concentration. The parameters broadcast to the batch shape, and a value is a scalar.

    >>> print(f"{jp.Gompertz(concentration=1, rate=1).mean():.4f}")
    0.5963
    """

    concentration: Parameter = parameter(constraints.positive)
    rate: Parameter = parameter(constraints.positive, default=1.0)
    support = constraints.nonnegative

    def log_prob(self, x: Any) -> Array:
        z, c = self.rate * x, self.concentration
        hazard = jnp.where(z < 1, c * jnp.expm1(jnp.minimum(z, 1)), bounded_exp(z + jnp.log(c)) - c)
        return jnp.log(c) + jnp.log(self.rate) + z - hazard

    def mean(self) -> Array:
        return self._average(self._at)

    def variance(self) -> Array:
        return self._average(lambda log_hazard: (self._at(log_hazard) - self.mean()) ** 2)

    def mode(self) -> Array:
        return jnp.maximum(-jnp.log(self.concentration), 0) / self.rate

    def entropy(self) -> Array:
        return 1 - jnp.log(self.concentration * self.rate) - self.rate * self.mean()

    def _log_hazard(self, x: Array) -> Array:
        return jnp.log(self.concentration) + self.rate * x + log1mexp(-self.rate * x)

    def _at(self, log_hazard: Array) -> Array:
        return -log_sigmoid(jnp.log(self.concentration) - log_hazard) / self.rate

"""The Gumbel distribution."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob import constraints
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.continuous.by_hazard import ByHazard, bounded_exp


class Gumbel(ByHazard):
    """The limit of a maximum: P[X <= x] = exp(-exp(-z)), where z = (x - loc) / scale.

    The parameters broadcast to the batch shape, and a value is a real scalar.

    >>> print(jp.Gumbel(loc=0, scale=1).log_cdf(0))
    -1.0
    """

    loc: Parameter = parameter(constraints.real, default=0.0)
    scale: Parameter = parameter(constraints.positive, default=1.0)
    support = constraints.real

    _is_mirrored = True

    def log_prob(self, x: Any) -> Array:
        log_hazard = self._log_hazard(x)
        return log_hazard - bounded_exp(log_hazard) - jnp.log(self.scale)

    def mean(self) -> Array:
        return self.loc + np.euler_gamma * self.scale

    def variance(self) -> Array:
        return (math.pi * self.scale) ** 2 / 6

    def stddev(self) -> Array:
        return math.pi / math.sqrt(6) * self.scale

    def mode(self) -> Array:
        return self.loc

    def entropy(self) -> Array:
        return jnp.log(self.scale) + 1 + np.euler_gamma

    def _log_hazard(self, x: Array) -> Array:
        return (self.loc - x) / self.scale

    def _at(self, log_hazard: Array) -> Array:
        return self.loc - self.scale * log_hazard

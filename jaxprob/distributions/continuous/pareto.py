"""The Pareto distribution."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob import constraints
from jaxprob.constraints._intervals import Interval
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.continuous.by_hazard import ByHazard
from jaxprob.distributions.continuous.moments import if_finite
from jaxprob.special.logs import log, log_ratio


class Pareto(ByHazard):
    """A power law: P[X > x] = (scale / x)^alpha, for x >= scale.

    The parameters broadcast to the batch shape, and a value is a scalar. The mean is finite for
    alpha > 1, and the variance for alpha > 2.

    >>> print(jp.Pareto(scale=1, alpha=[1, 3]).mean())
    [inf 1.5]
    """

    scale: Parameter = parameter(constraints.positive)
    alpha: Parameter = parameter(constraints.positive)

    _fitted_ends = ("scale", None)

    @property
    def support(self) -> constraints.Constraint:
        return Interval.closed_between(self.scale, np.inf)

    def log_prob(self, x: Any) -> Array:
        return log_ratio(self.alpha, self.scale) - (self.alpha + 1) * log_ratio(x, self.scale)

    def mean(self) -> Array:
        return if_finite(self.alpha, 1, lambda a: self.scale * a / (a - 1))

    def variance(self) -> Array:
        return if_finite(self.alpha, 2, lambda a: (self.scale / (a - 1)) ** 2 * a / (a - 2))

    def mode(self) -> Array:
        return self.scale

    def entropy(self) -> Array:
        return log_ratio(self.scale, self.alpha) + 1 + 1 / self.alpha

    def _log_hazard(self, x: Array) -> Array:
        return jnp.log(self.alpha) + log(log_ratio(x, self.scale))

    def _at(self, log_hazard: Array) -> Array:
        half = jnp.exp(jnp.exp(log_hazard) / self.alpha / 2)  # the whole may overflow
        return self.scale * half * half

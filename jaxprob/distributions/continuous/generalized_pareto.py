"""The generalised Pareto distribution."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.constraints._intervals import Interval
from jaxprob.distributions.continuous.extreme_value import WithTailIndex
from jaxprob.distributions.continuous.moments import if_finite
from jaxprob.special.logs import log


class GeneralizedPareto(WithTailIndex):
    """The excess over a threshold: P[X > x] = (1 + c z)^(-1 / c), where z >= 0 and 1 + c z >= 0.

    Here z = (x - loc) / scale, and c is the concentration: positive for a heavy tail. At c = 0 it
    is exponential. The parameters broadcast to the batch shape.

    >>> print(f"{jp.GeneralizedPareto(0, 1, concentration=0.5).sf(2):.2f}")
    0.25
    """

    _fitted_ends = ("loc", None)

    @property
    def support(self) -> constraints.Constraint:
        return Interval.closed_between(self.loc, self._end(1))

    def log_prob(self, x: Any) -> Array:
        c = self.concentration
        inside = -(1 + c) * self._standardize(x)
        at_end = (x >= self._end(1)) & (c != -1)
        return jnp.where(at_end, jnp.where(c > -1, -jnp.inf, jnp.inf), inside) - jnp.log(self.scale)

    def mean(self) -> Array:
        return if_finite(-self.concentration, -1, lambda rest: self.loc + self.scale / (1 + rest))

    def variance(self) -> Array:
        def moment(rest: Array) -> Array:
            return (self.scale / (1 + rest)) ** 2 / (1 + 2 * rest)

        return if_finite(-self.concentration, -0.5, moment)

    def mode(self) -> Array:
        return jnp.where(self.concentration < -1, self._end(1), self.loc)

    def entropy(self) -> Array:
        return jnp.log(self.scale) + 1 + self.concentration

    def _log_hazard(self, x: Array) -> Array:
        return log(self._standardize(x))

    def _at(self, log_hazard: Array) -> Array:
        return self._restore(jnp.exp(log_hazard))

"""The generalised extreme-value distribution."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob import constraints
from jaxprob.constraints._intervals import Interval
from jaxprob.distributions.continuous.by_hazard import bounded_exp
from jaxprob.distributions.continuous.extreme_value import WithTailIndex
from jaxprob.distributions.continuous.moments import if_finite
from jaxprob.special.gamma_ratios import log_gamma_moments
from jaxprob.special.quotients import expm1_over


class GeneralizedExtremeValue(WithTailIndex):
    """The limit of any maximum: P[X <= x] = exp(-(1 + c z)^(-1 / c)), where 1 + c z > 0.

    Here z = (x - loc) / scale, and c is the concentration: positive for a heavy tail, which is the
    opposite of SciPy's sign. At c = 0 it is `Gumbel`. The parameters broadcast to the batch shape.

    >>> print(f"{jp.GeneralizedExtremeValue(0, 1, concentration=0.5).log_cdf(2):.2f}")
    -0.25
    """

    _is_mirrored = True

    @property
    def support(self) -> constraints.Constraint:
        return Interval._unchecked(closed=False, low=self._end(-1), high=self._end(1))

    def log_prob(self, x: Any) -> Array:
        y = self._standardize(x)
        return -(1 + self.concentration) * y - bounded_exp(-y) - jnp.log(self.scale)

    def mean(self) -> Array:
        def moment(rest: Array) -> Array:
            return self._restore(log_gamma_moments(-rest)[0])

        return if_finite(-self.concentration, -1, moment)

    def variance(self) -> Array:
        def moment(rest: Array) -> Array:
            first, second = log_gamma_moments(-rest)
            return (
                (self.scale * jnp.exp(-rest * first)) ** 2 * second * expm1_over(rest**2 * second)
            )

        return if_finite(-self.concentration, -0.5, moment)

    def mode(self) -> Array:
        peaked = self.concentration > -1
        peak = self._restore(-jnp.log1p(jnp.where(peaked, self.concentration, 0)))
        return jnp.where(peaked, peak, self._end(1))

    def entropy(self) -> Array:
        return jnp.log(self.scale) + 1 + np.euler_gamma * (1 + self.concentration)

    def _log_hazard(self, x: Array) -> Array:
        return -self._standardize(x)

    def _at(self, log_hazard: Array) -> Array:
        return self._restore(-log_hazard)

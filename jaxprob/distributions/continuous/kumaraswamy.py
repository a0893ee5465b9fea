"""The Kumaraswamy distribution."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special

from jaxprob import constraints
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.continuous.by_hazard import ByHazard
from jaxprob.special.double_logs import cloglog_of_log, log_inverse_cloglog
from jaxprob.special.gamma_ratios import digamma_rise, log_beta
from jaxprob.special.logs import log1mexp, xlog1my, xlogy


class Kumaraswamy(ByHazard):
    """Like a beta distribution, with a plain cdf: P[X > x] = (1 - x^a)^b on [0, 1].

    a is `concentration1` and b is `concentration0`. They broadcast to the batch shape, and a value
    is a scalar.

    >>> print(f"{jp.Kumaraswamy(concentration1=2, concentration0=1).cdf(0.5):.2f}")
    0.25
    """

    concentration1: Parameter = parameter(constraints.positive)
    concentration0: Parameter = parameter(constraints.positive)
    support = constraints.unit_interval

    def log_prob(self, x: Any) -> Array:
        a, b = self.concentration1, self.concentration0
        log_power = a * jnp.log(jnp.where((x == 0) | (x == 1), 0.5, x))
        at_edge = xlog1my(*jax.lax.stop_gradient((b - 1, x)))
        rest = jnp.where((x == 0) | (x == 1), at_edge, (b - 1) * log1mexp(log_power))
        return jnp.log(a) + jnp.log(b) + xlogy(a - 1, x) + rest

    def mean(self) -> Array:
        return jnp.exp(self._log_moment(1))

    def variance(self) -> Array:
        """The two moments of a narrow one cancel, so there it is an average of squares."""
        centre = self._log_moment(1)
        spread = self._log_moment(2) - 2 * centre
        is_narrow = spread < 0.5

        def deviation(log_hazard: Array) -> Array:
            return jnp.expm1(jnp.where(is_narrow, self._log_at(log_hazard) - centre, 0))

        bias = self._average(deviation)  # all of it is the rounding of the centre
        narrow = self._average(lambda log_hazard: (deviation(log_hazard) - bias) ** 2)
        return self.mean() ** 2 * jnp.where(is_narrow, narrow, jnp.expm1(spread))

    def mode(self) -> Array:
        """The mode, which is NaN if the density is flat or has a peak at both ends."""
        a, b = self.concentration1, self.concentration0
        interior = (a > 1) & (b > 1)
        peak = jnp.where(interior, (a - 1) / jnp.where(interior, a * b - 1, 1), 1) ** (1 / a)
        at_edge = jnp.where((jnp.maximum(a, b) < 1) | (a == b), jnp.nan, a > b)
        return jnp.where(interior, peak, at_edge)

    def entropy(self) -> Array:
        a, b = self.concentration1, self.concentration0
        harmonic = special.digamma(b + 1) + np.euler_gamma
        return 1 - 1 / b + (1 - 1 / a) * harmonic - jnp.log(a) - jnp.log(b)

    def _log_moment(self, order: int) -> Array:
        b = self.concentration0
        return jnp.log(b) + log_beta(1 + order / self.concentration1, b)

    def _log_means(self) -> tuple[Array, Array]:
        """log E[X] and log E[1 - X], each from the smaller of the two."""
        rest = self._average(lambda log_hazard: -jnp.expm1(self._log_at(log_hazard)))
        is_high = rest < 0.5
        smaller = jnp.where(is_high, jnp.log(rest), self._log_moment(1))
        larger = log1mexp(smaller)
        return jnp.where(is_high, larger, smaller), jnp.where(is_high, smaller, larger)

    def _mean_log(self) -> Array:
        b = self.concentration0
        return -digamma_rise(jnp.ones_like(b), b) / self.concentration1

    def _mean_log_complement(self) -> Array:
        """E[log(1 - X)]. Where X^a rounds to 1, 1 - X is (1 - X^a) / a."""
        a, b = self.concentration1, self.concentration0

        def log_complement(log_hazard: Array) -> Array:
            log_rest = -jnp.exp(log_hazard) / b
            log_power = log_inverse_cloglog(jnp.minimum(log_hazard - jnp.log(b), 4))
            return jnp.where(log_rest < -50, log_rest - jnp.log(a), log1mexp(log_power / a))

        return self._average(log_complement)

    def _log_hazard(self, x: Array) -> Array:
        return jnp.log(self.concentration0) + cloglog_of_log(self.concentration1 * jnp.log(x))

    def _at(self, log_hazard: Array) -> Array:
        return jnp.exp(self._log_at(log_hazard))

    def _log_at(self, log_hazard: Array) -> Array:
        log_power = log_inverse_cloglog(log_hazard - jnp.log(self.concentration0))
        return log_power / self.concentration1

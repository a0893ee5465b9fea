"""Families that are a monotone function of an exponential variate."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.distributions.distribution import Distribution
from jaxprob.random import variates
from jaxprob.special.double_logs import cloglog_of_log, log_inverse_cloglog


class ByHazard(Distribution):
    """A family given by log H(x) and its inverse, where P[X > x] = exp(-H(x)).

    One that sets `_is_mirrored` has P[X <= x] = exp(-H(x)) instead.
    """

    _is_mirrored = False

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return self._at(variates.log_exponential(key, self._draw_shape(shape), self._dtype))

    def log_cdf(self, x: Any) -> Array:
        return self._log_tail(x, not self._is_mirrored)

    def log_sf(self, x: Any) -> Array:
        return self._log_tail(x, self._is_mirrored)

    def icdf(self, q: Any) -> Array:
        return self._at(jnp.log(-jnp.log(q) if self._is_mirrored else -jnp.log1p(-q)))

    def isf(self, q: Any) -> Array:
        return self._at(jnp.log(-jnp.log1p(-q) if self._is_mirrored else -jnp.log(q)))

    def _log_hazard(self, x: Array) -> Array:
        raise self._lacks("_log_hazard")

    def _at(self, log_hazard: Array) -> Array:
        raise self._lacks("_at")

    def _average(self, f: Callable[[Array], Array]) -> Array:
        """E[f(log H)] by the trapezoidal rule, whose error falls exponentially with the step."""
        grid = np.arange(-40, 4, 0.2).reshape(-1, *[1] * len(self.batch_shape))
        weights = (0.2 * np.exp(grid - np.exp(grid))).astype(self._dtype)
        return (weights * f(jnp.asarray(grid, self._dtype))).sum(0)

    def _log_tail(self, x: Array, complement: bool) -> Array:
        log_hazard = self._log_hazard(x)
        return log_inverse_cloglog(log_hazard) if complement else -bounded_exp(log_hazard)

    def _solve_tail(self, log_q: Array, upper: Array) -> Array:
        return self._at(
            jnp.where(upper == self._is_mirrored, cloglog_of_log(log_q), jnp.log(-log_q))
        )


def bounded_exp(x: Array) -> Array:
    """exp(x), whose slope is 0 where it overflows, as that of a zero density must be."""
    overflows = x > math.log(jnp.finfo(x.dtype).max)
    return jnp.where(overflows, jnp.inf, jnp.exp(jnp.where(overflows, 0, x)))

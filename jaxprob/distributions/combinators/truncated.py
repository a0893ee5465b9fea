"""A distribution, given that its value lies between two bounds."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob import constraints
from jaxprob.constraints._intervals import Interval
from jaxprob.core.derivatives import as_if
from jaxprob.distributions import tails
from jaxprob.distributions.combinators.bounded import WithBounds
from jaxprob.distributions.edges import keep_inside
from jaxprob.distributions.tails import WithLogTail
from jaxprob.random import variates
from jaxprob.special.logistic import log_sigmoid, log_sigmoid_slope
from jaxprob.special.logs import (
    log1mexp,
    log_add,
)


class Truncated(WithLogTail, WithBounds):
    """p(x) = p_base(x) / P_base[low <= X <= high], for a scalar base that has a cdf.

    The bounds are inclusive, broadcast with the base's batch shape, and may be infinite or `None`.
    Everything is in log space, so the interval may lie far into a tail. For a continuous base, the
    mean, the variance and the entropy come from quadrature over the quantiles.

    >>> print(f"{jp.Truncated(jp.Normal(0, 1), low=40).icdf(0.5):.3f}")
    40.017
    """

    @property
    def support(self) -> constraints.Constraint:
        return self._support_as(Interval)

    @property
    def reparameterized(self) -> bool:
        return not self.base.support.is_discrete

    def log_prob(self, x: Any) -> Array:
        return self.base.log_prob(x) - self._log_mass()

    def sample(self, key: Any, shape: Any = ()) -> Array:
        x = self._quantile(*variates.log_tail_area(key, self._draw_shape(shape), self._dtype))
        return x.astype(int) if self.support.is_discrete else x

    def icdf(self, q: Any) -> Array:
        if self.support.is_discrete:
            return tails.quantile(self, q, False)
        return self._quantile(jnp.log(q), jnp.log1p(-q))

    def isf(self, q: Any) -> Array:
        if self.support.is_discrete:
            return tails.quantile(self, q, True)
        return self._quantile(jnp.log1p(-q), jnp.log(q))

    def mean(self) -> Array:
        low, high = self._ends()
        endless = jnp.where(jnp.isinf(low), -jnp.inf, 0) + jnp.where(jnp.isinf(high), jnp.inf, 0)
        weights, x = self._nodes("mean")
        return (weights * x).sum(0) + jnp.where(jnp.isfinite(self.base.mean()), 0, endless)

    def variance(self) -> Array:
        low, high = self._ends()
        is_finite = jnp.isfinite(self.base.variance()) | jnp.isfinite(high - low)
        weights, x = self._nodes("variance")
        return jnp.where(is_finite, (weights * (x - (weights * x).sum(0)) ** 2).sum(0), jnp.inf)

    def mode(self) -> Array:
        """For a base with one peak."""
        return jnp.clip(self.base.mode(), *self._ends())

    def entropy(self) -> Array:
        weights, x = self._nodes("entropy")
        return self._log_mass() - (weights * self.base.log_prob(keep_inside(self, x))).sum(0)

    def _log_mass(self) -> Array:
        low, high = self._ends()
        if self.high is None:
            return self.base.log_sf(self._just_below(low))
        if self.low is None:
            return self.base.log_cdf(high)
        return self.base.log_prob_between(self._just_below(low), high)

    def _log_tail(self, x: Array, upper: Any) -> Array:
        low, high = self._ends()
        low, x, high, _ = jnp.broadcast_arrays(self._just_below(low), x, high, self._log_mass())
        below, above = self.base.log_prob_between(jnp.stack([low, x]), jnp.stack([x, high]))
        return log_sigmoid(jnp.where(upper, above - below, below - above))

    def _quantile(self, log_below: Array, log_above: Array) -> Array:
        """The point with these shares of the mass on either side, from the base's smaller tail."""
        (low, high), mass = self._ends(), self._log_mass()
        below = log_add(self.base.log_cdf(self._just_below(low)), log_below + mass)
        above = log_add(self.base.log_sf(high), log_above + mass)
        x = tails.invert(self.base, jnp.where(above < below, above, below), above < below)
        return as_if(x, jnp.clip(x, low, high))

    def _solve_tail(self, log_q: Array, upper: Array) -> Array:
        rest = log1mexp(log_q)
        return self._quantile(jnp.where(upper, rest, log_q), jnp.where(upper, log_q, rest))

    def _nodes(self, statistic: str) -> tuple[Array, Array]:
        """The weights and points of tanh-sinh quadrature, which copes with a singular end."""
        if self.support.is_discrete:
            raise self._lacks(f"{statistic}, unless its base is continuous")
        t = np.arange(-3.5, 3.6, 0.125).reshape(-1, *[1] * len(self.batch_shape))
        logit = jnp.asarray(math.pi * np.sinh(t), self._dtype)
        weights = (math.pi / 8 * np.cosh(t)).astype(self._dtype) * jnp.exp(log_sigmoid_slope(logit))
        return weights, self._quantile(log_sigmoid(logit), log_sigmoid(-logit))

    def _check_structure(self) -> None:
        super()._check_structure()
        if self.base.support._has_atoms and not self.base.support.is_discrete:
            raise ValueError("Truncated's base must be discrete or continuous, not partly each.")

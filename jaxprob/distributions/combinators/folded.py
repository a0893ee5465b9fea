"""The absolute value of a draw."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.constraints._intervals import Interval
from jaxprob.core.arrays import concretely
from jaxprob.distributions import quadrature
from jaxprob.distributions.combinators.truncated import nan_unless_converged, rule_between
from jaxprob.distributions.distribution import Distribution, require_scalar_distribution
from jaxprob.distributions.edges import over_batch
from jaxprob.distributions.quadrature import Rule
from jaxprob.distributions.tails import WithLogTail
from jaxprob.special.logistic import log_sigmoid
from jaxprob.special.logs import log_add


class Folded(WithLogTail, Distribution):
    """|X| for a continuous scalar base: p(x) = p_base(x) + p_base(-x) for x >= 0.

    The batch shape is the base's. The mean and the variance come from quadrature on either side of
    0, and are NaN where that does not converge.

    >>> print(f"{jp.Folded(jp.Normal(1, 1)).cdf(1):.3f}")
    0.477
    """

    base: Distribution

    @property
    def support(self) -> constraints.Constraint:
        if self.base.support._is_same_as(constraints.real):
            return constraints.nonnegative
        low, high = self.base.support._bounds()
        with concretely(low, high):
            nearest = jnp.maximum(jnp.maximum(low, -high), 0)
            return Interval.closed_between(nearest, jnp.maximum(high, -low))

    @property
    def reparameterized(self) -> bool:
        return self.base.reparameterized

    def log_prob(self, x: Any) -> Array:
        return log_add(self.base.log_prob(x), self.base.log_prob(-x))

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return jnp.abs(self.base.sample(key, shape))

    def mean(self) -> Array:
        rule = self._quadrature(0.0, jnp.inf)
        mean = rule.mean_of(rule.points) * nan_unless_converged(rule)
        return jnp.where(jnp.isfinite(self.base.mean()), mean, jnp.inf)

    def variance(self) -> Array:
        rule = self._quadrature(0.0, jnp.inf)
        spread = rule.mean_of((rule.points - rule.mean_of(rule.points)) ** 2)
        is_finite = jnp.isfinite(self.base.variance())
        return jnp.where(is_finite, spread * nan_unless_converged(rule), jnp.inf)

    def _log_tail(self, x: Array, upper: Any) -> Array:
        below = self.base.log_prob_between(-x, x)
        above = log_add(self.base.log_cdf(-x), self.base.log_sf(x))
        return log_sigmoid(jnp.where(upper, above - below, below - above))

    def _quadrature(self, low: Array | float, high: Array | float) -> Rule:
        """Each side of 0 has its own rule, since the density has a kink where a side ends."""
        ends = (jnp.maximum(jnp.asarray(end, self._dtype), 0) for end in (low, high))
        near, far = jnp.broadcast_arrays(*(over_batch(self, end) for end in ends))
        sides = self.base.broadcast_to((2, *near.shape))  # in one program, which compiles sooner
        rule = rule_between(sides, jnp.stack([near, -far]), jnp.stack([far, -near]))
        return quadrature.join(
            Rule(abs(rule.points[:, side]), rule.log_weights[:, side], rule.signs)
            for side in (0, 1)
        )

    def _check_structure(self) -> None:
        require_scalar_distribution(self.base, "Folded's base")
        if self.base._has_atoms:
            raise ValueError(f"Folded's base must be continuous, but is {self.base!r:.80}.")

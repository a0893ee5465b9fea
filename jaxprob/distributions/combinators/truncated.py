"""A distribution, given that its value lies between two bounds."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.constraints._intervals import Interval, IntervalWithAtoms
from jaxprob.core import loops
from jaxprob.core.derivatives import as_if
from jaxprob.distributions import quadrature, tails
from jaxprob.distributions.combinators.bounded import WithBounds
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.edges import keep_inside, over_batch
from jaxprob.distributions.intervals import SHORT, Extremes
from jaxprob.distributions.quadrature import Rule
from jaxprob.distributions.tails import WithLogTail
from jaxprob.random import variates
from jaxprob.special.logistic import log_sigmoid
from jaxprob.special.logs import log1mexp, log_add


class Truncated(WithLogTail, WithBounds):
    """p(x) = p_base(x) / P_base[low <= X <= high], for a scalar base that has a cdf.

    The bounds are inclusive, broadcast with the base's batch shape, and may be infinite or `None`.
    Everything is in log space, so the interval may lie far into a tail. For a continuous base, the
    mean, the variance and the entropy come from quadrature over the quantiles, of each component
    if it is a mixture. They are NaN where that does not converge.

    >>> print(f"{jp.Truncated(jp.Normal(0, 1), low=40).icdf(0.5):.3f}")
    40.017
    """

    @property
    def support(self) -> constraints.Constraint:
        return self._support_as(IntervalWithAtoms if self.base._has_atoms else Interval)

    @property
    def reparameterized(self) -> bool:
        return not self.base._has_atoms

    def log_prob(self, x: Any) -> Array:
        return self.base.log_prob(x) - self._log_mass()

    def sample(self, key: Any, shape: Any = ()) -> Array:
        x = self._quantile(*variates.log_tail_area(key, self._draw_shape(shape), self._dtype))
        return x.astype(int) if self.support.is_discrete else x

    def log_prob_between(self, low: Any, high: Any) -> Array:
        least, most = self._ends()
        least = self._just_below(least)
        start, stop = jnp.where(low > least, low, least), jnp.where(high < most, high, most)
        return self.base.log_prob_between(start, stop) - self._log_mass()

    def icdf(self, q: Any) -> Array:
        if self.base._is_piecewise:
            return tails.quantile(self, q, False)
        return self._quantile(jnp.log(q), jnp.log1p(-q), jnp.minimum(q, 1 - q))

    def isf(self, q: Any) -> Array:
        if self.base._is_piecewise:
            return tails.quantile(self, q, True)
        return self._quantile(jnp.log1p(-q), jnp.log(q), jnp.minimum(q, 1 - q))

    def mean(self) -> Array:
        low, high = self._ends()
        endless = jnp.where(jnp.isinf(low), -jnp.inf, 0) + jnp.where(jnp.isinf(high), jnp.inf, 0)
        rule = self._rule("mean")
        mean = rule.mean_of(rule.points) * nan_unless_converged(rule)
        return mean + jnp.where(jnp.isfinite(self.base.mean()), 0, endless)

    def variance(self) -> Array:
        low, high = self._ends()
        rule = self._rule("variance")
        is_finite = jnp.isfinite(self.base.variance()) | jnp.isfinite(high - low)
        spread = rule.mean_of((rule.points - rule.mean_of(rule.points)) ** 2)
        return jnp.where(is_finite, spread * nan_unless_converged(rule), jnp.inf)

    def mode(self) -> Array:
        """The base's if it is inside. Otherwise a bound, which for an angle may be the far one."""
        low, high = self._ends()
        peak = over_batch(self, jnp.clip(self.base.mode(), low, high))
        candidates = jnp.stack(jnp.broadcast_arrays(peak, low, high)).astype(peak.dtype)
        best = jnp.argmax(self.base.log_prob(candidates), 0)
        is_inside = peak == self.base.mode()
        return jnp.where(is_inside, peak, jnp.take_along_axis(candidates, best[None], 0)[0])

    def entropy(self) -> Array:
        if self.base._has_atoms:
            raise self._lacks("entropy, unless its base is continuous")
        rule = self._rule("entropy")
        log_probs = self.base.log_prob(keep_inside(self, rule.points))
        return (self._log_mass() - rule.mean_of(log_probs)) * nan_unless_converged(rule)

    def _atoms(self) -> Array | None:
        return self.base._atoms()

    def _extremes(self, low: Array | float, high: Array | float) -> Extremes:
        return self.base._extremes(*Extremes(*self._ends()).within(low, high))

    def _quadrature(self, low: Array, high: Array) -> Rule | None:
        rule = self.base._quadrature(*Extremes(*self._ends()).within(low, high))
        return rule and rule._replace(log_weights=rule.log_weights - self._log_mass())

    def _log_mass(self) -> Array:
        low, high = self._ends()
        if self.high is None:
            return self.base.log_sf(self._just_below(low))
        if self.low is None:
            return self.base.log_cdf(high)
        return self.base.log_prob_between(self._just_below(low), high)

    def _log_tail(self, x: Array, upper: Any) -> Array:
        low, high = self._ends()
        low, x, high = jnp.broadcast_arrays(self._just_below(low), over_batch(self, x), high)
        below, above = self.base.log_prob_between(jnp.stack([low, x]), jnp.stack([x, high]))
        return log_sigmoid(jnp.where(upper, above - below, below - above))

    def _quantile(self, log_below: Array, log_above: Array, share: Array | None = None) -> Array:
        """The point with these shares of the mass on either side, from the base's smaller tail.

        That tail cannot resolve a small part of itself: the whole mass, or a `share` of it.
        """
        has_both_bounds = self.low is not None and self.high is not None
        if self.base._is_piecewise and has_both_bounds and not self.support.is_discrete:
            return self._by_own_tails(log_below, log_above)
        (low, high), mass = self._ends(), self._log_mass()
        below = log_add(self.base.log_cdf(self._just_below(low)), log_below + mass)
        above = log_add(self.base.log_sf(high), log_above + mass)
        tail = jnp.where(above < below, above, below)
        x = tails.invert(self.base, tail, above < below)
        value = jnp.clip(x, low, high)
        is_short = mass + jnp.log(1 if share is None else share) - tail < math.log(SHORT)
        fixed, start, *shares = jax.lax.stop_gradient((self, value, log_below, log_above))
        if self.support.is_discrete and has_both_bounds:
            value = jax.lax.cond(
                is_short.any(), lambda: fixed._by_own_tails(*shares), lambda: start
            )
        elif not self.base._is_piecewise and (has_both_bounds or share is not None):
            value = _polish(fixed, start, is_short, *shares)
        return as_if(x, value)

    def _by_own_tails(self, log_below: Array, log_above: Array) -> Array:
        """By bisection, which is slow, but sees a mass however small it is in the base."""
        return tails.invert(self, jnp.minimum(log_below, log_above), log_above < log_below)

    def _solve_tail(self, log_q: Array, upper: Array) -> Array:
        if self.base._is_piecewise:
            return tails.bisect(self, log_q, upper)
        rest = log1mexp(log_q)
        return self._quantile(jnp.where(upper, rest, log_q), jnp.where(upper, log_q, rest))

    def _rule(self, statistic: str) -> Rule:
        if self.support.is_discrete:
            raise self._lacks(f"{statistic}, unless its base is continuous")
        ends = (over_batch(self, jnp.asarray(end, self._dtype)) for end in self._ends())
        return self.base._quadrature(*ends) or self._rule_over_quantiles()

    def _rule_over_quantiles(self) -> Rule:
        if self.base._has_atoms:
            raise self.base._lacks("the moments of a part of it")
        return quadrature.over_quantiles(self._quantile, self.batch_shape, self._dtype)


def rule_between(d: Distribution, low: Array, high: Array) -> Rule:
    """For the part of a scalar distribution between two bounds, which may have no mass at all."""
    if (rule := d._quadrature(low, high)) is not None:
        return rule
    log_mass = d.log_prob_between(low, high)
    is_empty = log_mass == -jnp.inf
    low, high = jnp.where(is_empty, -jnp.inf, low), jnp.where(is_empty, jnp.inf, high)
    rule = Truncated._unchecked(base=d, low=low, high=high)._rule_over_quantiles()
    return rule._replace(log_weights=rule.log_weights + log_mass)


def nan_unless_converged(rule: Rule) -> Array:
    """A quantile function with a leap in it, as between two peaks, defeats the rule."""
    rule = rule._replace(
        points=jax.lax.stop_gradient(rule.points),
        log_weights=jax.lax.stop_gradient(rule.log_weights),
    )
    mean = rule.mean_of(rule.points)
    spread = jnp.sqrt(rule.mean_of((rule.points - mean) ** 2))
    allowed = 0.02 * spread + 8 * jnp.finfo(mean.dtype).eps * jnp.abs(mean)
    return jnp.where(rule.error_of(rule.points - mean) > allowed, jnp.nan, 1)


def _polish(d: Truncated, x: Array, wanted: Array, log_below: Array, log_above: Array) -> Array:
    """Newton's steps on the base's mass between x and the nearer bound, if any x wants them."""
    low, high = d._ends()
    upper = log_above < log_below
    target = jnp.where(upper, log_above, log_below) + d._log_mass()

    def improve(state: tuple[int, Array]) -> tuple[int, Array]:
        count, x = state
        mass = d.base.log_prob_between(jnp.where(upper, x, low), jnp.where(upper, high, x))
        density = d.base.log_prob(x)
        step = jnp.exp(target - density) - jnp.exp(mass - density)
        moved = jnp.clip(x + jnp.where(upper, -step, step), low, high)
        return count + 1, jnp.where(wanted & jnp.isfinite(step), moved, x)

    return loops.while_any(lambda state: (state[0] < 3) & wanted, improve, (0, x))[1]

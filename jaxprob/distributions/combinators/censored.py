"""A distribution whose draws are clipped."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.constraints._intervals import IntervalWithAtoms
from jaxprob.distributions import atoms
from jaxprob.distributions.combinators.bounded import WithBounds
from jaxprob.distributions.combinators.broadcasting import sample_batch
from jaxprob.distributions.intervals import Extremes


class Censored(WithBounds):
    """clip(X, low, high) for X from a scalar base that has a cdf, as with a detection limit.

    A value on a bound scores the whole tail beyond it. The bounds broadcast with the base's batch
    shape, and may be infinite or `None`. For data with its own flags, see `jp.censored`.

    >>> print(jp.Censored(jp.Exponential(2), high=3).log_prob([3, 4]))
    [ -6. -inf]
    """

    @property
    def support(self) -> constraints.Constraint:
        return self._support_as(IntervalWithAtoms)

    def log_prob(self, x: Any) -> Array:
        (low, high), (least, most) = self._ends(), self.base.support._bounds()
        at_low, at_high = (x == low) & (low > least), (x == high) & (high < most)
        result = self.base.marginal_log_prob(x, ~(at_low | at_high))
        if self.low is not None:
            result = jnp.where(at_low, self.base.log_cdf(low), result)
        if self.high is not None:
            result = jnp.where(at_high, self.base.log_sf(self._just_below(high)), result)
        return jnp.where(low == high, 0, result)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        x, _ = sample_batch(self.base, key, shape, self.batch_shape)
        return jnp.clip(x, *self._ends()).astype(x.dtype)

    def log_cdf(self, x: Any) -> Array:
        return self.base.log_cdf(x)

    def log_sf(self, x: Any) -> Array:
        return self.base.log_sf(x)

    def log_prob_between(self, low: Any, high: Any) -> Array:
        least, most = self._ends()
        start, stop = jnp.where(low < least, -jnp.inf, low), jnp.where(high >= most, jnp.inf, high)
        return jnp.where(
            (high < least) | (low >= most), -jnp.inf, self.base.log_prob_between(start, stop)
        )

    def icdf(self, q: Any) -> Array:
        return jnp.clip(self.base.icdf(q), *self._ends())

    def isf(self, q: Any) -> Array:
        return jnp.clip(self.base.isf(q), *self._ends())

    def _atoms(self) -> Array | None:
        if self.base.support.is_discrete:
            return None
        ends = zip(self._ends(), self.base.support._bounds(), (self.low, self.high), strict=True)
        own = (
            jnp.where(end == limit, jnp.nan, end)[..., None]
            for end, limit, given in ends
            if given is not None
        )
        return atoms.join([*own, self.base._atoms()])

    def _extremes(self, low: Array | float, high: Array | float) -> Extremes:
        first, last = self._ends()
        start, stop = jnp.where(low <= first, -jnp.inf, low), jnp.where(high >= last, jnp.inf, high)
        least, most = self.base._extremes(start, stop)
        clipped = Extremes(jnp.clip(least, first, last), jnp.clip(most, first, last))
        return clipped.only_where(least <= most).within(low, high)

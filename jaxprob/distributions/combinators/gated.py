"""What `ZeroInflated` and `Hurdle` share: a mass at 0, and a multiple of the base elsewhere."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.constraints._discrete import WholeBetween
from jaxprob.constraints._intervals import IntervalWithAtoms, extended_real
from jaxprob.core.arrays import concretely
from jaxprob.core.parameters import Parameter, alternative
from jaxprob.distributions import atoms
from jaxprob.distributions.combinators.broadcasting import sample_batch
from jaxprob.distributions.discrete.bernoulli import Bernoulli
from jaxprob.distributions.distribution import Distribution, require_scalar_distribution
from jaxprob.distributions.edges import over_batch
from jaxprob.distributions.intervals import Extremes
from jaxprob.distributions.tails import WithLogTail
from jaxprob.special.logs import log1mexp, log_add


def _as_coin(**given: Array) -> Bernoulli:
    return Bernoulli._unchecked(probs=given.get("gate"), logits=given.get("gate_logits"))


class WithGate(WithLogTail, Distribution):
    """With the probability `gate` the value is 0, and otherwise it comes from `_rest()`."""

    base: Distribution
    gate: Parameter = alternative(
        constraints.unit_interval, lambda **g: _as_coin(**g).probs, default=None, kw_only=True
    )
    gate_logits: Parameter = alternative(
        extended_real, lambda **g: _as_coin(**g).logits, default=None, kw_only=True
    )

    reparameterized = False

    @property
    def support(self) -> constraints.Constraint:
        make = (
            WholeBetween.of if self.base.support.is_discrete else IntervalWithAtoms.closed_between
        )
        low, high = self.base.support._bounds()
        with concretely(low, high):
            return make(jnp.minimum(low, 0), jnp.maximum(high, 0))

    def log_prob(self, x: Any) -> Array:
        elsewhere = self._log_weight() + self.base.marginal_log_prob(x, x != 0)
        return jnp.where(x == 0, self._log_zero(), elsewhere)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        coin_key, base_key = jax.random.split(key)
        is_zero, _ = sample_batch(self._coin, coin_key, shape, self.batch_shape)
        return jnp.where(
            is_zero, 0, sample_batch(self._rest(), base_key, shape, self.batch_shape)[0]
        )

    def log_prob_between(self, low: Any, high: Any) -> Array:
        """The sum of what lies below 0, on it and above it."""
        low, high = over_batch(self, low), over_batch(self, high)
        before = atoms.just_below(self.base, self._zero)
        starts = jnp.stack([low, jnp.where(low > 0, low, 0)])
        stops = jnp.stack([jnp.where(high < 0, high, before), high])
        below, above = self.base.log_prob_between(starts, stops)
        at_zero = jnp.where((low < 0) & (high >= 0), self._log_zero(), -jnp.inf)
        return log_add(at_zero, self._log_weight() + log_add(below, above))

    def mean(self) -> Array:
        return jnp.exp(self._log_weight()) * self.base._on_the_line().mean()

    def variance(self) -> Array:
        base = self.base._on_the_line()
        spread = base.variance() - jnp.expm1(self._log_weight()) * base.mean() ** 2
        return jnp.exp(self._log_weight()) * spread

    def _atoms(self) -> Array | None:
        if self.base.support.is_discrete:
            return None
        return atoms.join([self._zero[None], self.base._atoms()])

    def _extremes(self, low: Array | float, high: Array | float) -> Extremes:
        rest = self._rest()._extremes(low, high).only_where(self._log_weight() > -jnp.inf)
        zero = (
            Extremes(self._zero, self._zero)
            .within(low, high)
            .only_where(self._log_zero() > -jnp.inf)
        )
        return Extremes(jnp.minimum(rest.least, zero.least), jnp.maximum(rest.most, zero.most))

    @property
    def _zero(self) -> Array:
        return jnp.zeros((), self._dtype)

    @property
    def _coin(self) -> Bernoulli:
        return _as_coin(**self._given())

    def _rest(self) -> Distribution:
        return self.base

    def _log_zero(self) -> Array:
        return self._coin._log_chance(True)

    def _log_weight(self) -> Array:
        """What the base's density is multiplied by, away from 0."""
        return self._coin._log_chance(False)

    def _log_tail(self, x: Array, upper: Any) -> Array:
        outer = self._log_weight() + self.base._either_tail(x, x >= 0)
        return jnp.where((x >= 0) == upper, outer, log1mexp(jnp.minimum(outer, 0)))

    def _check_structure(self) -> None:
        require_scalar_distribution(self.base, f"{type(self).__name__}'s base")

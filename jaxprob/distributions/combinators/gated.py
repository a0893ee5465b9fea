"""What `ZeroInflated` and `Hurdle` share: a mass at 0, and a multiple of the base elsewhere."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.constraints._discrete import WholeBetween
from jaxprob.constraints._intervals import IntervalWithAtoms, extended_real
from jaxprob.core.parameters import Parameter, alternative
from jaxprob.distributions import tails
from jaxprob.distributions.combinators.broadcasting import sample_batch
from jaxprob.distributions.discrete.bernoulli import Bernoulli
from jaxprob.distributions.distribution import Distribution, require_scalar_distribution
from jaxprob.distributions.tails import WithLogTail
from jaxprob.special.logs import log1mexp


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
        with jax.ensure_compile_time_eval():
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

    def icdf(self, q: Any) -> Array:
        return _still_at_zero(tails.quantile(self, q, False))

    def isf(self, q: Any) -> Array:
        return _still_at_zero(tails.quantile(self, q, True))

    def mean(self) -> Array:
        return jnp.exp(self._log_weight()) * self.base.mean()

    def variance(self) -> Array:
        spread = self.base.variance() - jnp.expm1(self._log_weight()) * self.base.mean() ** 2
        return jnp.exp(self._log_weight()) * spread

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


def _still_at_zero(x: Array) -> Array:
    """A quantile inside the mass at 0 does not move with the parameters."""
    return jnp.where(x == 0, 0, x)

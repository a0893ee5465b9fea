"""Zeros that have a probability of their own."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import is_traced
from jaxprob.distributions import atoms, tails
from jaxprob.distributions.combinators.gated import WithGate
from jaxprob.distributions.combinators.truncated import Truncated
from jaxprob.distributions.distribution import Distribution
from jaxprob.random import variates
from jaxprob.special.logs import log_add

_FEW = 32


class Hurdle(WithGate):
    """0 with the probability `gate`, and otherwise a draw of `base` given that it is not 0.

    Give exactly one of `gate` and `gate_logits`. It broadcasts with the base's batch shape. The
    base may be a count or continuous, and may have point masses of its own.

    >>> print(f"{jnp.exp(jp.Hurdle(jp.Poisson(2), gate=0.3).log_prob(0)):.2f}")
    0.30
    """

    def sample(self, key: Any, shape: Any = ()) -> Array:
        if self.base.support.is_discrete or not self.base._has_atoms:
            return super().sample(key, shape)
        below, above = variates.log_tail_area(key, self._draw_shape(shape), self._dtype)
        return tails.invert(self, jnp.minimum(below, above), above < below)

    def variance(self) -> Array:
        """If nearly every count that passes is 1, the formula cancels, and a short sum serves."""
        if not self.base.support.is_discrete:
            return super().variance()
        counts = jnp.arange(1, _FEW + 1, dtype=self._dtype).reshape(
            -1, *[1] * len(self.batch_shape)
        )
        passing = self._log_passing()
        probs, (gate, rest) = jnp.exp(self.base.log_prob(counts) - passing), self._coin._chances()
        mean = (probs * counts).sum(0)
        summed = rest * ((probs * (counts - mean) ** 2).sum(0) + gate * mean**2)
        beyond = self.base.log_sf(counts[-1]) - passing
        return jnp.where(
            beyond < 2 * np.log(jnp.finfo(self._dtype).eps), summed, super().variance()
        )

    def _rest(self) -> Distribution:
        return Truncated(self.base, low=1) if self.base.support.is_discrete else self.base

    def _log_weight(self) -> Array:
        if not self.base._has_atoms:
            return super()._log_weight()
        return super()._log_weight() - self._log_passing()

    def _log_passing(self) -> Array:
        """log P[X != 0], under the base."""
        above = self.base.log_sf(self._zero)
        if self.base.support.is_discrete:
            return above
        return log_add(above, self.base.log_cdf(atoms.just_below(self.base, self._zero)))

    def _check_values(self) -> None:
        super()._check_values()
        low, _ = self.base.support._bounds()
        if self.base.support.is_discrete and not is_traced(low) and np.any(np.asarray(low) < 0):
            raise ValueError(f"Hurdle's base must be a count, but a draw is {self.base.support}.")

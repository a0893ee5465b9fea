"""Zeros that have a probability of their own."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import is_traced
from jaxprob.distributions.combinators.gated import WithGate
from jaxprob.distributions.combinators.truncated import Truncated
from jaxprob.distributions.distribution import Distribution


class Hurdle(WithGate):
    """0 with the probability `gate`, and otherwise a draw of `base` given that it is not 0.

    Give exactly one of `gate` and `gate_logits`. It broadcasts with the base's batch shape. The
    base may be continuous, or a count.

    >>> print(f"{jnp.exp(jp.Hurdle(jp.Poisson(2), gate=0.3).log_prob(0)):.2f}")
    0.30
    """

    def _rest(self) -> Distribution:
        return Truncated(self.base, low=1) if self.base.support.is_discrete else self.base

    def _log_weight(self) -> Array:
        if not self.base.support.is_discrete:
            return super()._log_weight()
        return super()._log_weight() - self.base.log_sf(jnp.zeros((), self._dtype))

    def _check_values(self) -> None:
        super()._check_values()
        low, _ = self.base.support._bounds()
        if self.base.support.is_discrete and not is_traced(low) and np.any(np.asarray(low) < 0):
            raise ValueError(f"Hurdle's base must be a count, but a draw is {self.base.support}.")

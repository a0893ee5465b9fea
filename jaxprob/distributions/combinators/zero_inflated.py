"""Extra zeros."""

import jax.numpy as jnp
from jax import Array

from jaxprob.distributions import atoms
from jaxprob.distributions.combinators.gated import WithGate
from jaxprob.special.logs import log_add, log_weighted_sum_exp


class ZeroInflated(WithGate):
    """0 with the probability `gate`, and otherwise a draw of `base`, which may be 0 as well.

    Give exactly one of `gate` and `gate_logits`. It broadcasts with the base's batch shape.

    >>> d = jp.ZeroInflated(jp.Bernoulli(probs=0.5), gate=0.5)
    >>> print(f"{jnp.exp(d.log_prob(0)):.2f}")
    0.75
    """

    def _log_zero(self) -> Array:
        if not self.base._has_atoms:
            return super()._log_zero()
        own = atoms.log_mass_at(self.base, self._zero)
        if "gate_logits" in self._given():
            return log_add(super()._log_zero(), self._log_weight() + own)
        own, gate = jnp.broadcast_arrays(own, self.gate)
        logs = jnp.stack([jnp.zeros_like(own), own], -1)
        return log_weighted_sum_exp(logs, jnp.stack([gate, 1 - gate], -1))

"""Cross entropies that have a formula of their own.

An entropy plus a divergence is the same number, but the slopes of the two cancel, and are
infinite at a probability of 0.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob.distributions.continuous.normal import Normal
from jaxprob.distributions.discrete.bernoulli import Bernoulli
from jaxprob.distributions.discrete.categorical import Categorical
from jaxprob.distributions.divergence.alike import ONE_HOT, require_same_classes
from jaxprob.special.logs import expected_log


def directly(p: Any, q: Any) -> Any:
    """-E_p[log q(X)], or `NotImplemented`."""
    families = {type(p), type(q)}
    if families == {Normal}:
        return (p.scale / q.scale) ** 2 / 2 - q.log_prob(p.loc)
    if families == {Bernoulli}:
        heads, tails = (
            _surprise(chance, p._log_chance(side), q._log_chance(side))
            for chance, side in zip(p._chances(), (True, False), strict=True)
        )
        return heads + tails
    if families == {Categorical} or families <= set(ONE_HOT):
        require_same_classes(p, q)
        return _surprise(p.probs, p.logits, q.logits).sum(-1)
    return NotImplemented


def _surprise(p: Array, log_p: Array, log_q: Array) -> Array:
    """-p log q, which is inf where only q is 0, even if p has underflowed."""
    return jnp.where((log_q == -jnp.inf) & (log_p > -jnp.inf), jnp.inf, -expected_log(p, log_q))

"""The Bernoulli distribution."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.distributions.discrete.probs_or_logits import WithChance
from jaxprob.random import variates
from jaxprob.special.logs import expected_log


class Bernoulli(WithChance):
    """One trial: P[X = 1] = probs = sigmoid(logits), and P[X = 0] = 1 - probs.

    Give exactly one of `probs` and `logits`, whose shape is the batch shape. Draws are integers.

    >>> print(jp.Bernoulli(logits=0).probs)
    0.5
    """

    support = constraints.boolean

    def log_prob(self, x: Any) -> Array:
        return self._log_chance(x == 1)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return variates.bernoulli(key, *self._chances(), self._draw_shape(shape))

    # The only point that is not at an edge is x = 0.
    def cdf(self, x: Any) -> Array:
        return self._chances()[1]

    def sf(self, x: Any) -> Array:
        return self.probs

    def log_cdf(self, x: Any) -> Array:
        return self._log_chance(False)

    def log_sf(self, x: Any) -> Array:
        return self._log_chance(True)

    def mean(self) -> Array:
        return self.probs

    def variance(self) -> Array:
        return jnp.multiply(*self._chances())

    def mode(self) -> Array:
        return self.logits > 0

    def entropy(self) -> Array:
        p, q = self._chances()
        return -expected_log(p, self._log_chance(True)) - expected_log(q, self._log_chance(False))

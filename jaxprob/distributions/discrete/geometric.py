"""The geometric distribution."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.distributions.discrete.probs_or_logits import WithChance
from jaxprob.random import variates
from jaxprob.special.logs import expected_log


class Geometric(WithChance):
    """The failures before the first success: P[X = k] = (1 - p)^k p, for k = 0, 1, ...

    Give exactly one of `probs` and `logits`, whose shape is the batch shape.

    >>> print(jp.Geometric(probs=0.25).mean())
    3.0
    """

    support = constraints.nonnegative_integer

    def log_prob(self, x: Any) -> Array:
        failures = jax.lax.stop_gradient(x)
        return self._log_chance(True) + self._log_run(failures)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        wait = jnp.exp(variates.log_exponential(key, self._draw_shape(shape), self._dtype))
        count = jnp.floor(wait / jnp.abs(self._log_chance(False)))
        return jnp.where(count < jnp.iinfo(jnp.result_type(int)).max, count.astype(int), -1)

    def log_sf(self, x: Any) -> Array:
        return self._log_run(jax.lax.stop_gradient(x) + 1)

    def mean(self) -> Array:
        p, q = self._chances()
        return q / p

    def variance(self) -> Array:
        return self.mean() / self.probs

    def mode(self) -> Array:
        return jnp.zeros_like(self.probs)

    def entropy(self) -> Array:
        return -self._log_chance(True) - expected_log(self.mean(), self._log_chance(False))

    def _log_run(self, failures: Array) -> Array:
        return failures * jnp.where(failures == 0, 0, self._log_chance(False))

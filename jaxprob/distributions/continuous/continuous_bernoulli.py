"""The continuous Bernoulli distribution."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.constraints._intervals import open_unit_interval
from jaxprob.distributions import tails
from jaxprob.distributions.discrete.probs_or_logits import WithChance
from jaxprob.distributions.tails import WithLogTail
from jaxprob.random import variates
from jaxprob.special.logs import log1mexp
from jaxprob.special.quotients import expm1_over, langevin_over


class ContinuousBernoulli(WithLogTail, WithChance):
    """p(x) is proportional to probs^x (1 - probs)^(1 - x) = exp(logits x), on [0, 1].

    Give exactly one of `probs` and `logits`, whose shape is the batch shape.
    Loaiza-Ganem and Cunningham (2019).

    >>> print(jp.ContinuousBernoulli(probs=0.5).mean())
    0.5
    """

    support = constraints.unit_interval

    def log_prob(self, x: Any) -> Array:
        return self.logits * (x - self._peak) - _log_area(self._decay)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        below, above = variates.log_tail_area(key, self._draw_shape(shape), self._dtype)
        return tails.invert(self, jnp.minimum(below, above), above < below)

    def mean(self) -> Array:
        return jnp.where(self.logits > 0, 1 - self._offset, self._offset)

    def variance(self) -> Array:
        return -jax.jvp(_mean_offset, (self._decay,), (jnp.ones_like(self._decay),))[1]

    def mode(self) -> Array:
        return jnp.where(self.logits == 0, jnp.nan, self._peak)

    def entropy(self) -> Array:
        return self._cross_entropy(self)

    @property
    def _peak(self) -> Array:
        return (self.logits > 0).astype(self._dtype)

    @property
    def _decay(self) -> Array:
        return jnp.where(self.logits > 0, self.logits, -self.logits)

    @property
    def _offset(self) -> Array:
        """The mean distance from the peak."""
        return _mean_offset(self._decay)

    def _cross_entropy(self, q: "ContinuousBernoulli") -> Array:
        distance = jnp.where(self._peak == q._peak, self._offset, 1 - self._offset)
        return q._decay * distance + _log_area(q._decay)

    def _log_tail(self, x: Array, upper: Any) -> Array:
        def area(upper: Any) -> Array:
            width, rest = jnp.where(upper, 1 - x, x), jnp.where(upper, x, 1 - x)
            skipped = jnp.where((self.logits > 0) == upper, 0, self._decay * rest)
            return (
                jnp.log(width) + _log_area(self._decay * width) - skipped - _log_area(self._decay)
            )

        own, other = area(upper), area(jnp.logical_not(upper))
        return jnp.where(own < other, own, log1mexp(jnp.minimum(own, other)))

    def _constrained(self) -> Any:
        finite = {"probs": open_unit_interval, "logits": constraints.real}
        return ((name, array, finite[name]) for name, array in self._given().items())


def _mean_offset(decay: Array) -> Array:
    """The mean under exp(-decay x) on [0, 1]. Each form cancels where the other serves."""
    is_steep = decay > 2
    steep = jnp.where(is_steep, decay, 2)
    far = 1 / steep - jnp.exp(-steep) / (1 - jnp.exp(-steep))
    return jnp.where(is_steep, far, 0.5 - decay / 4 * langevin_over(decay / 2))


def _log_area(decay: Array) -> Array:
    """The logarithm of the integral of exp(-decay x) over [0, 1]."""
    return jnp.log(expm1_over(-decay))

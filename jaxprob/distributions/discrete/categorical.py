"""The categorical distribution."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.distributions.discrete.probs_or_logits import WithClasses
from jaxprob.distributions.intervals import Extremes
from jaxprob.random.categorical import categorical
from jaxprob.special.sums import SHORT, sum_after


class Categorical(WithClasses):
    """One of the classes 0, ..., n - 1: P[X = k] = probs[k] = softmax(logits)[k].

    Give exactly one of `probs` and `logits`, of shape `batch_shape + (n,)`. Neither need be
    normalised. Draws are integers.

    >>> print(jp.Categorical(probs=[1, 3]).probs)
    [0.25 0.75]
    """

    @property
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self._num_classes - 1)

    def log_prob(self, x: Any) -> Array:
        return pick_class(self.logits, x)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return categorical(key, self._weights, self._draw_shape(shape))

    def cdf(self, x: Any) -> Array:
        below, above = self._tails()
        return pick_class(jnp.where(below < above, below, 1 - above), x)

    def sf(self, x: Any) -> Array:
        below, above = self._tails()
        return pick_class(jnp.where(above < below, above, 1 - below), x)

    def log_prob_between(self, low: Any, high: Any) -> Array:
        classes = jnp.arange(self._num_classes)
        inside = (low[..., None] < classes) & (classes <= high[..., None])
        return self._log_average(jnp.where(inside, 0, -jnp.inf).astype(low.dtype))

    def mean(self) -> Array:
        return (self.probs * jnp.arange(self._num_classes)).sum(-1)

    def variance(self) -> Array:
        return (self.probs * (jnp.arange(self._num_classes) - self.mean()[..., None]) ** 2).sum(-1)

    def mode(self) -> Array:
        return jnp.argmax(self.logits, -1)

    def _tails(self) -> tuple[Array, Array]:
        """P[X <= k] and P[X > k] for each class, summed from their own ends."""
        return jnp.cumsum(self.probs, -1), sum_after(self.probs)

    def _extremes(self, low: Array | float, high: Array | float) -> Extremes:
        classes = jnp.arange(self._num_classes, dtype=self._dtype)
        each = Extremes(classes, classes).only_where(self.logits > -jnp.inf)
        return each.within(jnp.expand_dims(low, -1), jnp.expand_dims(high, -1)).over_last()


def pick_class(by_class: Array, x: Array) -> Array:
    """by_class[..., x], with broadcasting, and without an array of values by classes."""
    if by_class.shape[-1] <= SHORT and by_class.size == by_class.shape[-1]:
        # The gradient of a gather from one short table is a slow chain of additions to it.
        chosen = by_class[..., 0] + jnp.zeros(x.shape, by_class.dtype)
        for k in range(1, by_class.shape[-1]):
            chosen = jnp.where(x >= k, by_class[..., k], chosen)
        return chosen
    index = x.astype(int)[..., None]
    ndim = max(index.ndim, by_class.ndim)
    by_class, index = (jnp.array(array, ndmin=ndim) for array in (by_class, index))
    return jnp.take_along_axis(by_class, index, -1, mode="clip")[..., 0]

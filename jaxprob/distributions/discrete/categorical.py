"""The categorical distribution."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.distributions.discrete.chances import WithClasses
from jaxprob.random.categorical import categorical
from jaxprob.special.sums import SHORT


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
        return pick_class(jnp.cumsum(self.probs, -1), x)

    def sf(self, x: Any) -> Array:
        return pick_class(jnp.cumsum(self.probs[..., ::-1], -1)[..., ::-1], x + 1)

    def mean(self) -> Array:
        return (self.probs * jnp.arange(self._num_classes)).sum(-1)

    def variance(self) -> Array:
        return (self.probs * (jnp.arange(self._num_classes) - self.mean()[..., None]) ** 2).sum(-1)

    def mode(self) -> Array:
        return jnp.argmax(self.logits, -1)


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

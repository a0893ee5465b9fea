"""The categorical distribution over one-hot vectors."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.core.arrays import Shape
from jaxprob.distributions.discrete.probs_or_logits import WithClasses
from jaxprob.random.categorical import categorical
from jaxprob.special.sums import sum_of_others


class OneHotCategorical(WithClasses):
    """A vector of n zeros with a single 1, which is at k with probability probs[k].

    Give exactly one of `probs` and `logits`, of shape `batch_shape + (n,)`. Neither need be
    normalised. Draws are integers.

    >>> print(jp.OneHotCategorical(probs=[1, 3]).mode())
    [0 1]
    """

    support = constraints.one_hot

    @property
    def event_shape(self) -> Shape:
        return (self._num_classes,)

    def log_prob(self, x: Any) -> Array:
        return jnp.where(x == 1, self.logits, 0).sum(-1)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return self._one_hot(categorical(key, self._weights, shape + self.batch_shape))

    def mean(self) -> Array:
        return self.probs

    def variance(self) -> Array:
        return self.probs * sum_of_others(self.probs)

    def mode(self) -> Array:
        return self._one_hot(jnp.argmax(self.logits, -1))

    def _one_hot(self, index: Array) -> Array:
        return jax.nn.one_hot(index, self._num_classes, dtype=int)

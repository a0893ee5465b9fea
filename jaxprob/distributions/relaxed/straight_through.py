"""One-hot draws with a stand-in gradient."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob.core.derivatives import as_if
from jaxprob.distributions.discrete.one_hot_categorical import OneHotCategorical


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """`OneHotCategorical`, whose draws are floats that are differentiated as if they were `probs`.

    That gradient is right for a linear function of the draw, and biased for any other, so
    `reparameterized` is false. Bengio, Léonard and Courville (2013).

    >>> def first(logits):
    ...     return jp.OneHotCategoricalStraightThrough(logits=logits).sample(jax.random.key(0))[0]
    >>> print(jax.grad(first)(jnp.zeros(2)))
    [ 0.25 -0.25]
    """

    def sample(self, key: Any, shape: Any = ()) -> Array:
        x = super().sample(key, shape)
        return as_if(jnp.broadcast_to(self.probs, x.shape), x.astype(self._dtype))

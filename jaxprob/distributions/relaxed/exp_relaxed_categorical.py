"""A relaxed one-hot draw, in log space."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln

from jaxprob import constraints
from jaxprob.constraints._vectors import log_simplex
from jaxprob.core.arrays import Shape
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.discrete.probs_or_logits import WithClasses
from jaxprob.random import variates


class ExpRelaxedCategorical(WithClasses):
    """The logarithm y of a `RelaxedOneHotCategorical` draw, which no temperature t underflows.

    p(y) = (n - 1)! t^(n - 1) prod_k softmax(logits - t y)_k. Give exactly one of `probs` and
    `logits`, of shape `(..., n)`. A class of probability 0 is drawn as -inf, and is not one of the
    n. Maddison, Mnih and Teh (2017).

    >>> d = jp.ExpRelaxedCategorical(temperature=0.001, probs=[1, 3])
    >>> y = d.sample(jax.random.key(0))
    >>> print(jnp.exp(y).max(), jnp.isfinite(d.log_prob(y)))
    1.0 True
    """

    temperature: Parameter = parameter(constraints.positive)
    support = log_simplex

    @property
    def event_shape(self) -> Shape:
        return (self._num_classes,)

    def log_prob(self, x: Any) -> Array:
        is_live, is_drawn = self.logits > -jnp.inf, x > -jnp.inf
        both = is_live & is_drawn
        scores = jnp.where(both, self.logits, 0) - self.temperature[..., None] * jnp.where(
            both, x, 0
        )
        shares = jnp.where(is_live, jax.nn.log_softmax(jnp.where(is_live, scores, -jnp.inf)), 0)
        size = is_live.sum(-1).astype(x.dtype)
        result = gammaln(size) + (size - 1) * jnp.log(self.temperature) + shares.sum(-1)
        return jnp.where((is_live == is_drawn).all(-1), result, -jnp.inf)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        is_live = self.logits > -jnp.inf
        noise = variates.log_exponential(key, self._draw_shape(shape), self._dtype)
        scores = (jnp.where(is_live, self.logits, 0) - noise) / self.temperature[..., None]
        return jax.nn.log_softmax(jnp.where(is_live, scores, -jnp.inf))

    def entropy(self) -> Array:
        raise self._lacks("entropy")

"""A continuous stand-in for a one-hot draw."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.bijectors._vectors import ToSimplex
from jaxprob.core.arrays import Shape
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.discrete.chances import WithClasses
from jaxprob.random import variates


class RelaxedOneHotCategorical(WithClasses):
    """softmax((logits + G) / temperature) for independent standard Gumbel G, on the simplex.

    It tends to `OneHotCategorical` as the temperature falls. Give exactly one of `probs` and
    `logits`, of shape `(..., n)`. Maddison, Mnih and Teh (2017); Jang, Gu and Poole (2017).

    >>> jp.RelaxedOneHotCategorical(temperature=0.5, probs=[1, 3]).sample(jax.random.key(0)).shape
    (2,)
    """

    temperature: Parameter = parameter(constraints.positive)
    support = constraints.simplex

    @property
    def event_shape(self) -> Shape:
        return (self._num_classes,)

    def log_prob(self, x: Any) -> Array:
        return self._log_prob_of_logs(jnp.log(jnp.maximum(x, jnp.finfo(x.dtype).tiny)))

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return self.sample_and_log_prob(key, shape)[0]

    def sample_and_log_prob(self, key: Any, shape: Any = ()) -> tuple[Array, Array]:
        scores = self.logits - variates.log_exponential(key, self._draw_shape(shape), self._dtype)
        log_x = jax.nn.log_softmax(scores / self.temperature[..., None])
        return jnp.exp(log_x), self._log_prob_of_logs(log_x)

    def entropy(self) -> Array:
        raise self._lacks("entropy")

    def _log_prob_of_unconstrained(self, z: Array) -> Array:
        return self._log_prob_of_logs(ToSimplex().log_forward(z))

    def _log_prob_of_logs(self, log_x: Array) -> Array:
        size, scores = self._num_classes, self.logits - self.temperature[..., None] * log_x
        constant = math.lgamma(size) + (size - 1) * jnp.log(self.temperature)
        return constant + (jax.nn.log_softmax(scores) - log_x).sum(-1)

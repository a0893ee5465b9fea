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
from jaxprob.distributions.discrete.probs_or_logits import WithClasses
from jaxprob.distributions.relaxed.exp_relaxed_categorical import ExpRelaxedCategorical


class RelaxedOneHotCategorical(WithClasses):
    """softmax((logits + G) / temperature) for independent standard Gumbel G, on the simplex.

    It tends to `OneHotCategorical` as the temperature falls. Give exactly one of `probs` and
    `logits`, of shape `(..., n)`. Maddison, Mnih and Teh (2017); Jang, Gu and Poole (2017).
    Below a temperature of about 0.2, a draw's small elements can underflow in float32, and their
    density is lost with them. `ExpRelaxedCategorical` is the same draw in log space.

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
        log_x = self._of_logs.sample(key, shape)
        return jnp.exp(log_x), self._log_prob_of_logs(log_x)

    def entropy(self) -> Array:
        raise self._lacks("entropy")

    @property
    def _of_logs(self) -> ExpRelaxedCategorical:
        return ExpRelaxedCategorical._unchecked(**vars(self))

    def _log_prob_of_unconstrained(self, z: Array) -> Array:
        return self._log_prob_of_logs(ToSimplex().log_forward(z))

    def _log_prob_of_logs(self, log_x: Array) -> Array:
        size, scores = self._num_classes, self.logits - self.temperature[..., None] * log_x
        constant = math.lgamma(size) + (size - 1) * jnp.log(self.temperature)
        return constant + (jax.nn.log_softmax(scores) - log_x).sum(-1)

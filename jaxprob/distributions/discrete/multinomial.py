"""The multinomial distribution."""

from typing import Any

import jax
from jax import Array

from jaxprob import constraints
from jaxprob._arrays import Shape
from jaxprob._parameters import Parameter, parameter
from jaxprob.constraints._discrete import Counts
from jaxprob.distributions.discrete.chances import WithClasses
from jaxprob.random import variates
from jaxprob.special.kernels import log_multinomial


class Multinomial(WithClasses):
    """How n draws fall among the classes: P[X = k] = n! prod(p_i^k_i / k_i!), n = `total_count`.

    Give exactly one of `probs` and `logits`, of shape `(..., classes)`. Neither need be normalised.
    The rest of that shape broadcasts with n to the batch shape.

    >>> print(jp.Multinomial(total_count=8, probs=[1, 3]).mean())
    [2. 6.]
    """

    total_count: Parameter = parameter(constraints.nonnegative_integer, default=1)

    @property
    def support(self) -> constraints.Constraint:
        return Counts._unchecked(total=self.total_count)

    @property
    def event_shape(self) -> Shape:
        return (self._num_classes,)

    def log_prob(self, x: Any) -> Array:
        return log_multinomial(jax.lax.stop_gradient(x), self.probs, self.logits)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return variates.multinomial(key, self.total_count, self.probs, shape + self.batch_shape)

    def mean(self) -> Array:
        return self.total_count[..., None] * self.probs

    def variance(self) -> Array:
        return self.mean() * (1 - self.probs)

    def entropy(self) -> Array:
        raise self._lacks("entropy")

"""The logistic distribution."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.core.derivatives import as_if
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.core.strictness import lenient
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.tails import WithLogTail
from jaxprob.random import variates
from jaxprob.special.logistic import log_sigmoid, log_sigmoid_slope, sigmoid
from jaxprob.special.logs import log_ratio
from jaxprob.special.scaling import scaled


class Logistic(WithLogTail, Distribution):
    """P[X <= x] = sigmoid((x - loc) / scale).

    The parameters broadcast to the batch shape, and a value is a real scalar.

    >>> print(jp.Logistic(loc=1, scale=2).icdf(0.5))
    1.0
    """

    loc: Parameter = parameter(constraints.real, default=0.0)
    scale: Parameter = parameter(constraints.positive, default=1.0)
    support = constraints.real

    def log_prob(self, x: Any) -> Array:
        return _log_kernel(scaled(x - self.loc, self.scale)) - jnp.log(self.scale)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        below, above = variates.log_tail_area(key, self._draw_shape(shape), self._dtype)
        return self.loc + self.scale * (below - above)

    def icdf(self, q: Any) -> Array:
        return self.loc + self.scale * log_ratio(q, 1 - q)

    def isf(self, q: Any) -> Array:
        return self.loc - self.scale * log_ratio(q, 1 - q)

    def mean(self) -> Array:
        return self.loc

    def variance(self) -> Array:
        return (math.pi * self.scale) ** 2 / 3

    def stddev(self) -> Array:
        return math.pi / math.sqrt(3) * self.scale

    def mode(self) -> Array:
        return self.loc

    def entropy(self) -> Array:
        return jnp.log(self.scale) + 2

    def _log_tail(self, x: Array, upper: Any) -> Array:
        return log_sigmoid(jnp.where(upper, self.loc - x, x - self.loc) / self.scale)


_log_kernel = jax.custom_jvp(log_sigmoid_slope)


@_log_kernel.defjvp
@lenient
def _log_kernel_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """A tanh is cheaper than two sigmoids, but their derivatives keep their digits in the tails."""
    (z,), (dz,) = primals, tangents
    return _log_kernel(z), as_if(sigmoid(-z) - sigmoid(z), -jnp.tanh(z / 2)) * dz

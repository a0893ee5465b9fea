"""The discrete uniform distribution."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob import constraints
from jaxprob.constraints._discrete import WholeBetween
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.distribution import Distribution

_WHOLE = constraints.integer_interval(-np.inf, np.inf)


class DiscreteUniform(Distribution):
    """Each whole number from `low` to `high`, both included, with the same probability.

    The bounds broadcast to the batch shape.

    >>> print(jp.DiscreteUniform(low=1, high=6).mean())
    3.5
    """

    low: Parameter = parameter(_WHOLE, default=0)
    high: Parameter = parameter(lambda d: WholeBetween.of(d.low, np.inf), default=1)

    @property
    def support(self) -> constraints.Constraint:
        return WholeBetween.of(self.low, self.high)

    def log_prob(self, x: Any) -> Array:
        return -self.entropy()

    def sample(self, key: Any, shape: Any = ()) -> Array:
        low, high = self.low.astype(int), self.high.astype(int)
        return jax.random.randint(key, self._draw_shape(shape), low, high + 1)

    def cdf(self, x: Any) -> Array:
        return _share(x - self.low + 1, self.high - x)

    def sf(self, x: Any) -> Array:
        return _share(self.high - x, x - self.low + 1)

    def mean(self) -> Array:
        return self.low / 2 + self.high / 2

    def variance(self) -> Array:
        return (self._count**2 - 1) / 12

    def mode(self) -> Array:
        """NaN, since no value is likelier than another."""
        return jnp.nan * self.low

    def entropy(self) -> Array:
        return jnp.log(self._count)

    @property
    def _count(self) -> Array:
        return self.high - self.low + 1


def _share(own: Array, rest: Array) -> Array:
    """From the smaller part, so that one near 1 is rounded once, however XLA divides."""
    return jnp.where(own < rest, own / (own + rest), 1 - rest / (own + rest))

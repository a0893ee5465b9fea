"""Normal values that sum to zero."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.constraints._vectors import ZeroSums
from jaxprob.core.inputs import as_shape
from jaxprob.core.parameters import Parameter, parameter, sum_over_last
from jaxprob.core.pytree import static
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.edges import with_event_axes
from jaxprob.random import variates
from jaxprob.special.logs import LOG_SQRT_2PI


class ZeroSumNormal(Distribution):
    """Independent Normal(0, scale) values, given that they sum to 0 along every axis of the event.

    The batch shape is that of `scale`. The density is per unit volume of that subspace.

    >>> print(jp.ZeroSumNormal(scale=2, event_shape=(4,)).variance())
    [3. 3. 3. 3.]
    """

    scale: Parameter = parameter(constraints.positive)
    event_shape: Any = static(default=None)

    _is_symmetric = True

    def __post_init__(self) -> None:
        vars(self)["event_shape"] = as_shape(self.event_shape, "ZeroSumNormal's event_shape")
        if min(self.event_shape, default=0) < 2:
            raise ValueError(
                f"ZeroSumNormal's event_shape needs sizes of 2 up: {self.event_shape}."
            )
        super().__post_init__()

    @property
    def support(self) -> constraints.Constraint:
        ndim = len(self.event_shape)
        return constraints.sum_to_zero if ndim == 1 else ZeroSums(ndim)

    def log_prob(self, x: Any) -> Array:
        squares = sum_over_last((x / self._scale) ** 2, len(self.event_shape))
        return -squares / 2 - self._freedom * (jnp.log(self.scale) + LOG_SQRT_2PI)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        free = (*shape, *self.batch_shape, *(size - 1 for size in self.event_shape))
        return self._scale * self.support.bijector().forward(
            variates.normal(key, free, self._dtype)
        )

    def mean(self) -> Array:
        return jnp.zeros_like(self._scale)

    def variance(self) -> Array:
        return self._scale**2 * (self._freedom / math.prod(self.event_shape))

    def mode(self) -> Array:
        return self.mean()

    def entropy(self) -> Array:
        return self._freedom * (jnp.log(self.scale) + LOG_SQRT_2PI + 0.5)

    @property
    def _scale(self) -> Array:
        return with_event_axes(self.scale, len(self.event_shape))

    @property
    def _freedom(self) -> int:
        return math.prod(size - 1 for size in self.event_shape)

"""The bijector onto an interval whose bounds are arrays."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.bijectors._bijector import Bijector
from jaxprob.constraints import Constraint
from jaxprob.constraints._intervals import Interval
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.special.logistic import log_sigmoid_slope, sigmoid


class ToInterval(Bijector):
    """An increasing map onto (low, high): a sigmoid between two bounds, an exponential beyond one.

    Which bounds are infinite may differ between elements, and may be traced.
    """

    low: Parameter = parameter(None)
    high: Parameter = parameter(None)

    @property
    def codomain(self) -> Constraint:
        return Interval._unchecked(closed=False, low=self.low, high=self.high)

    def forward_and_log_det(self, x: Any) -> tuple[Array, Array]:
        return self._forward_and_log_det(x)

    @functools.partial(jax.jit, inline=True)  # so that it is traced once, and not for every run
    def _forward_and_log_det(self, x: Array) -> tuple[Array, Array]:
        (has_low, low), (has_high, high) = _finite(self.low), _finite(self.high)
        both, one = has_low & has_high, has_low ^ has_high
        width = jnp.where(both, high - low, 1)
        # Measuring from the nearer bound keeps its precision, and never rounds past it.
        between = jnp.where(x < 0, low + width * sigmoid(x), high - width * sigmoid(-x))
        log_gap = jnp.where(one, jnp.where(has_low, x, -x), 0)
        beyond = jnp.where(has_low, low + jnp.exp(log_gap), high - jnp.exp(log_gap))
        y = jnp.where(both, between, jnp.where(one, beyond, x))
        return y, jnp.where(both, jnp.log(width) + log_sigmoid_slope(x), log_gap)

    def inverse(self, y: Any) -> Array:
        (has_low, low), (has_high, high) = _finite(self.low), _finite(self.high)
        above, below = jnp.where(has_low, y - low, 1), jnp.where(has_high, high - y, 1)
        return jnp.where(has_low | has_high, jnp.log(above) - jnp.log(below), y)


def _finite(bound: Array) -> tuple[Array, Array]:
    """Where there is a bound, and the bound with its infinities zeroed. NaN stays, to spread."""
    present = ~jnp.isinf(bound)
    return present, jnp.where(present, bound, 0)

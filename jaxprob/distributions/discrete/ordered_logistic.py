"""The ordered logistic distribution."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob._parameters import Parameter, parameter
from jaxprob.distributions.discrete.categorical import Categorical, pick_class
from jaxprob.distributions.special_case import SpecialCase
from jaxprob.special.logistic import log_sigmoid
from jaxprob.special.logs import (
    log1mexp,
)


class OrderedLogistic(SpecialCase):
    """A grade from 0 to n: P[X <= k] = sigmoid(cutpoints[k] - predictor).

    `cutpoints` increases along its last axis, of length n. The rest of its shape broadcasts with
    `predictor` to the batch shape.

    >>> print(f"{jp.OrderedLogistic(predictor=1, cutpoints=[-1, 1]).cdf(1):.2f}")
    0.50
    """

    predictor: Parameter = parameter(constraints.real)
    cutpoints: Parameter = parameter(constraints.ordered)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.cutpoints.shape[-1])

    def log_cdf(self, x: Any) -> Array:
        return log_sigmoid(pick_class(self._margins, x))

    def log_sf(self, x: Any) -> Array:
        return log_sigmoid(-pick_class(self._margins, x))

    def log_prob(self, x: Any) -> Array:
        return pick_class(self._logits, x)

    @property
    def _margins(self) -> Array:
        return self.cutpoints - self.predictor[..., None]

    @property
    def _logits(self) -> Array:
        """sigmoid(b) - sigmoid(a) = sigmoid(b) sigmoid(-a) (1 - exp(a - b)), in either tail."""

        def padded(x: Array, before: int, after: int) -> Array:
            return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(before, after)])

        ends = padded(log_sigmoid(self._margins), 0, 1) + padded(log_sigmoid(-self._margins), 1, 0)
        return ends + padded(log1mexp(-jnp.diff(self.cutpoints)), 1, 1)

    @property
    def _general(self) -> Categorical:
        return Categorical(logits=self._logits)

"""The ordered logistic distribution."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.discrete.categorical import Categorical, pick_class
from jaxprob.distributions.special_case import SpecialCase
from jaxprob.special.logistic import log_sigmoid
from jaxprob.special.logs import log1mexp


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
        ends = jnp.full_like(self.cutpoints[..., :1], jnp.inf)
        low = pick_class(jnp.concatenate([-ends, self.cutpoints], -1), x) - self.predictor
        high = pick_class(jnp.concatenate([self.cutpoints, ends], -1), x) - self.predictor
        return log_sigmoid(high) + log_sigmoid(-low) + pick_class(self._log_widths, x)

    @property
    def _margins(self) -> Array:
        return self.cutpoints - self.predictor[..., None]

    @property
    def _log_widths(self) -> Array:
        """sigmoid(b) - sigmoid(a) = sigmoid(b) sigmoid(-a) (1 - exp(a - b)): the last factor."""
        inner = log1mexp(-jnp.diff(self.cutpoints))
        return jnp.pad(inner, [(0, 0)] * (inner.ndim - 1) + [(1, 1)])

    @property
    def _general(self) -> Categorical:
        grades = jnp.arange(self.cutpoints.shape[-1] + 1)
        return Categorical(logits=self._with_batch_axis(-1).log_prob(grades))

"""Rules that integrate a function against part of a distribution."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import DType, Shape
from jaxprob.special.logistic import log_sigmoid, log_sigmoid_slope


class Rule(NamedTuple):
    """Points on the first axis, with weights that sum to the mass that they stand for."""

    points: Array
    log_weights: Array
    signs: np.ndarray  # which turn the sum into its gap to that over every other point

    def mean_of(self, values: Array) -> Array:
        weights = self._shares()
        return (weights * jnp.where(weights == 0, 0, values)).sum(0)

    def error_of(self, values: Array) -> Array:
        """That of the coarser rule, which for a smooth function is far larger than this one's."""
        return jnp.abs(self.mean_of(self.signs.reshape(-1, *[1] * (values.ndim - 1)) * values))

    def _shares(self) -> Array:
        return jax.nn.softmax(self.log_weights, 0)


def over_quantiles(quantile: Callable[[Array, Array], Array], batch: Shape, dtype: DType) -> Rule:
    """The tanh-sinh rule, which copes with a singular end, for `quantile(log q, log(1 - q))`."""
    t = np.arange(-3.5, 3.6, 0.125).reshape(-1, *[1] * len(batch))
    logit = jnp.asarray(math.pi * np.sinh(t), dtype)
    log_weights = np.log(math.pi / 8 * np.cosh(t)).astype(dtype) + log_sigmoid_slope(logit)
    points = quantile(log_sigmoid(logit), log_sigmoid(-logit))
    signs = np.resize(np.array([1, -1], np.int8), len(t))
    return Rule(points, jnp.broadcast_to(log_weights, points.shape), signs)


def join(rules: Iterable[Rule]) -> Rule:
    """One rule from several over the same batch."""
    points, log_weights, signs = zip(*rules, strict=True)
    return Rule(jnp.concatenate(points), jnp.concatenate(log_weights), np.concatenate(signs))

"""Every outcome of a distribution whose support is finite, with its probability."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob import constraints, safe
from jaxprob.core.arrays import is_traced
from jaxprob.distributions.combinators.independent import Independent
from jaxprob.distributions.discrete.bernoulli import Bernoulli
from jaxprob.distributions.discrete.categorical import Categorical, pick_class
from jaxprob.distributions.discrete.one_hot_categorical import OneHotCategorical
from jaxprob.distributions.distribution import Distribution


class Outcomes(NamedTuple):
    total: int
    at: Callable[[Array], tuple[Array, Array]]  # from a number to a whole draw and its probability


def outcomes_of(d: Distribution) -> Outcomes | None:
    """None unless the support is finite, and known before the program runs."""
    while isinstance(d, Independent):
        d = d.base
    if not d._is_over_arrays or not d.support.is_discrete or is_traced(d.support):
        return None
    is_one_hot = d.support == constraints.one_hot
    low, high = (0, d.event_shape[-1] - 1) if is_one_hot else map(np.asarray, d.support._bounds())
    shape = d._draw_shape(())[:-1] if is_one_hot else d._draw_shape(())
    if not np.isfinite(width := np.max(high) - np.min(low) + 1) or math.prod(shape) > 64:
        return None
    base, places = int(width), math.prod(shape)

    def at(number: Array) -> tuple[Array, Array]:
        digits = (number // base ** jnp.arange(places) % base).reshape(shape)
        x = jax.nn.one_hot(digits, base, dtype=int) if is_one_hot else digits + int(np.min(low))
        return x, safe.prod(_mass(d, x).ravel())

    return Outcomes(base**places, at)


def _mass(d: Distribution, x: Array) -> Array:
    """Not through a logarithm where that would lose the slope of a probability of 0."""
    if isinstance(d, Bernoulli):
        return jnp.where(x == 1, *d._chances())
    if isinstance(d, Categorical):
        return pick_class(d.probs, x)
    if isinstance(d, OneHotCategorical):
        return (d.probs * x).sum(-1)
    return jnp.exp(d.log_prob(x))

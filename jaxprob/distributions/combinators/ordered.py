"""Sorted independent draws."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.constraints._image import image
from jaxprob.constraints._intervals import Interval
from jaxprob.core.arrays import Shape
from jaxprob.core.inputs import as_count
from jaxprob.distributions.distribution import Distribution, require_distribution


class Ordered(Distribution):
    """`size` draws of a continuous scalar base, sorted: p(x) = size! prod(p_base(x_i)).

    The batch shape is the base's, and a value is an increasing vector. It suits cutpoints, and the
    means of a mixture.

    >>> print(f"{jnp.exp(jp.Ordered(jp.Uniform(0, 1), 3).log_prob([0.1, 0.2, 0.9])):.1f}")
    6.0
    """

    base: Distribution
    size: int

    @property
    def support(self) -> constraints.Constraint:
        own = self._each.support
        if own._is_same_as(constraints.real):
            return constraints.ordered
        if own._is_same_as(constraints.positive) or own._is_same_as(constraints.nonnegative):
            return constraints.positive_ordered
        return image(constraints.ordered, Interval.closed_between(*own._bounds()).bijector())

    @property
    def event_shape(self) -> Shape:
        return (self.size,)

    @property
    def reparameterized(self) -> bool:
        return self.base.reparameterized

    def log_prob(self, x: Any) -> Array:
        return self._each.log_prob(x).sum(-1) + math.lgamma(self.size + 1)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return jnp.sort(jnp.moveaxis(self.base.sample(key, (self.size, *shape)), 0, -1))

    def entropy(self) -> Array:
        return self.size * self.base.entropy() - math.lgamma(self.size + 1)

    @property
    def _each(self) -> Distribution:
        """The base, with a batch axis for the place in the vector."""
        return self.base._with_batch_axis(-1)

    def _check_structure(self) -> None:
        require_distribution(self.base, "Ordered's base")
        as_count(self.size, "Ordered's size")
        if self.base.event_shape != () or self.base._has_atoms:
            raise ValueError(f"Ordered's base must draw continuous scalars: {self.base!r:.80}.")

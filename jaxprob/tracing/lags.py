"""A scan's carry that only moves its elements along and takes in new ones, as a window does."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import take
from jaxprob.tracing.graph import Graph, Node
from jaxprob.tracing.linearity import Linearity
from jaxprob.tracing.monomials import UNIT
from jaxprob.tracing.sparse_forms import CONSTANT, TooManyTerms

_LARGEST = 1024  # elements
_NEW = -1


class Lags(NamedTuple):
    origins: np.ndarray  # for each element, the one that it copies from the last step

    @classmethod
    def of(cls, body: Graph, carry: int, following: Node) -> Self | None:
        """None unless every element leaves the carry after some steps."""
        if carry not in following.sources or not following.is_real or following.size > _LARGEST:
            return None
        linearity = Linearity(body, [body.followed[carry]])
        try:
            linearity.follow([following])
        except TooManyTerms:
            return None
        if (form := linearity.forms.get(following)) is None:
            return None
        copies = form.where(form.columns != CONSTANT)
        is_alone = np.bincount(form.rows, minlength=form.size)[copies.rows] == 1
        if not (is_alone & (copies.numbers == 1) & (copies.monomials == UNIT)).all():
            return None
        origins = np.full(form.size, _NEW)
        origins[copies.rows] = copies.columns
        found = cls(origins)
        return found if (found._places(form.size + 1)[-1] >= form.size).all() else None

    def history(self, first: Array, new: Array) -> Array:
        """The carry as each step found it, from the new elements that each step left in it."""
        pool = jnp.concatenate([first[None], new]).ravel()
        return take(pool, self._places(len(new))).reshape(new.shape)

    def _places(self, steps: int) -> np.ndarray:
        """(step, element), among the first carry's elements and then those of each step."""
        size = len(self.origins)
        places = np.arange(steps * size).reshape(steps, size)
        is_copy = self.origins != _NEW
        for step in range(1, steps):
            places[step, is_copy] = places[step - 1, self.origins[is_copy]]
        return places

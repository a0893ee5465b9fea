"""The variables that a discrete site is cut into, and the outcomes of each."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import AnyArray, Shape

MOST_JOINT = 4096  # outcomes, of elements that have to be enumerated together


class Domain(NamedTuple):
    """A site whose elements are whole numbers from `low` to `high`, or else vectors of counts."""

    site: str
    shape: Shape  # without the axis of a vector
    low: int
    high: int  # for vectors, these bound the total
    length: int | None = None  # of a vector
    gaps: int | None = None  # if it is imputed, and here has the whole shape of its data

    @property
    def num_outcomes(self) -> int:
        """Of one element."""
        if self.length is None:
            return self.high - self.low + 1
        totals = range(self.low, self.high + 1)
        return sum(math.comb(total + self.length - 1, total) for total in totals)

    @property
    def event_shape(self) -> Shape:
        return () if self.length is None else (self.length,)

    def outcomes(self) -> np.ndarray:
        if self.length is None:
            return np.arange(self.low, self.high + 1)
        choices, totals = itertools.combinations_with_replacement, range(self.low, self.high + 1)
        picks = (pick for total in totals for pick in choices(range(self.length), total))
        return np.array([np.bincount(np.array(pick, int), minlength=self.length) for pick in picks])

    def cuts(self) -> Iterator["Cut"]:
        """Every way to cut the site that stays within the limit, the cheapest first."""
        axes = [axis for axis, size in enumerate(self.shape) if size > 1]
        subsets = (itertools.combinations(axes, n) for n in range(1, len(axes) + 1))
        cuts = [Cut(self, joined) for joined in itertools.chain(*subsets)]
        if self.gaps is not None:
            cuts.append(Cut(self._replace(shape=(self.gaps,), gaps=None), (0,)))
        yield Cut(self)
        yield from sorted((cut for cut in cuts if cut.is_small), key=lambda cut: cut.num_outcomes)


class Cut(NamedTuple):
    """Each variable holds all the elements of a site along the `joined` axes."""

    domain: Domain
    joined: tuple[int, ...] = ()

    @property
    def shape(self) -> Shape:
        """Of the variables."""
        return tuple(n for axis, n in enumerate(self.domain.shape) if axis not in self.joined)

    @property
    def num_outcomes(self) -> int:
        return self.domain.num_outcomes**self._places

    @property
    def is_small(self) -> bool:
        return self._places * math.log2(self.domain.num_outcomes) <= math.log2(MOST_JOINT)

    def outcomes(self) -> np.ndarray:
        """Values of the site, of size 1 along the axes that are not joined."""
        domain = self.domain
        powers = domain.num_outcomes ** np.arange(self._places)
        digits = np.arange(self.num_outcomes)[:, None] // powers % domain.num_outcomes
        shape = [n if axis in self.joined else 1 for axis, n in enumerate(domain.shape)]
        return domain.outcomes()[digits].reshape(self.num_outcomes, *shape, *domain.event_shape)

    def by_element(self, by_variable: AnyArray) -> AnyArray:
        """From a flat array, to one that broadcasts against the site."""
        shape = [1 if axis in self.joined else n for axis, n in enumerate(self.domain.shape)]
        return by_variable.reshape((*shape, *[1] * len(self.domain.event_shape)))

    def value(self, chosen: Array) -> Array:
        """Of the site, given the number of each variable's outcome."""
        if self.domain.length is None and not self.joined:
            return self.domain.low + chosen.reshape(self.shape)
        return jnp.take_along_axis(self.outcomes(), self.by_element(chosen)[None], 0)[0]

    @property
    def _places(self) -> int:
        return math.prod(self.domain.shape[axis] for axis in self.joined)


class Block(NamedTuple):
    """Variables of one kind. Each holds one variable of each of these cuts, which share a shape."""

    cuts: tuple[Cut, ...]

    @property
    def shape(self) -> Shape:
        return self.cuts[0].shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def num_outcomes(self) -> int:
        return math.prod(cut.num_outcomes for cut in self.cuts)

    @property
    def sites(self) -> tuple[str, ...]:
        return tuple(cut.domain.site for cut in self.cuts)

    def outcomes(self) -> dict[str, np.ndarray]:
        numbers = self._split(np.arange(self.num_outcomes))
        return {cut.domain.site: cut.outcomes()[own] for cut, own in numbers}

    def values(self, chosen: Array) -> dict[str, Array]:
        return {cut.domain.site: cut.value(own).astype(int) for cut, own in self._split(chosen)}

    def _split(self, numbers: AnyArray) -> Iterator[tuple[Cut, AnyArray]]:
        for cut in self.cuts[:-1]:
            yield cut, numbers % cut.num_outcomes
            numbers = numbers // cut.num_outcomes
        yield self.cuts[-1], numbers

"""Which kind of metric a run carries. That is fixed before warm-up, so it compiles once.

A low-rank metric has room for some directions, and warm-up decides how many of them pay: none
makes it diagonal, and all of them dense.
"""

from typing import Literal, NamedTuple, get_args

import numpy as np

from jaxprob.core.arrays import DType
from jaxprob.mcmc._metric import BLOCK, LowRank, Metric

MetricName = Literal["auto", "diagonal", "low_rank", "dense"]

SMALL = 128  # up to this size, warm-up can afford to work on whole matrices
_ALWAYS_DENSE = 32  # up to this size, a whole matrix costs less than a loop over its parts
_LEAST_ROOM, _MOST_ROOM = 32, 512


class MetricShape(NamedTuple):
    size: int
    dense: bool = False
    max_rank: int = 0
    step_cost: float | None = None  # without any directions, if they have to pay for themselves
    shared: tuple[int, ...] = ()  # the places of a few unknowns on which all the others depend

    @classmethod
    def choose(cls, name: str, size: int, gradient_cost: float) -> "MetricShape":
        if name not in get_args(MetricName):
            raise ValueError(
                f'metric must be "auto", "diagonal", "low_rank" or "dense", but is {name!r}.'
            )
        if name == "diagonal" or size == 1:
            return cls(size)
        if name == "dense" or (name == "auto" and size <= _ALWAYS_DENSE):
            return cls(size, dense=True)
        if name == "low_rank":
            return cls(size, max_rank=_whole_blocks(min(size, _LEAST_ROOM)))
        step_cost = gradient_cost + 1000 + 10 * size  # with the sampler's own work
        affordable = np.clip(4 * step_cost // direction_cost(size), _LEAST_ROOM, _MOST_ROOM)
        room = size if size <= SMALL else min(size, int(affordable))
        return cls(size, max_rank=_whole_blocks(room), step_cost=step_cost)

    def sharing(self, places: np.ndarray) -> "MetricShape":
        """With directions of their own for these unknowns, if they are few enough."""
        return self._replace(shared=tuple(places.tolist())) if len(places) <= BLOCK else self

    @property
    def learns_matrices(self) -> bool:
        """Whether warm-up sums the products of all pairs of coordinates."""
        return self.dense or (self.max_rank > 0 and self.size <= max(SMALL, 2 * self.max_rank))

    def identity(self, count: int, dtype: DType) -> Metric:
        """For each of `count` chains."""
        if self.dense:
            return Metric(np.tile(np.eye(self.size, dtype=dtype), (count, 1, 1)))
        directions = np.zeros((count, self.max_rank, self.size), dtype)
        gains, rank = np.zeros((count, self.max_rank), dtype), np.zeros(count, np.int32)
        low_rank = LowRank(directions, gains, rank)
        return Metric(np.ones((count, self.size), dtype), low_rank if self.max_rank else None)


def direction_cost(size: int) -> float:
    """What one direction adds to a leapfrog step, in the units of `cost.count`."""
    return size + 30


def _whole_blocks(count: int) -> int:
    return -(-count // BLOCK) * BLOCK

"""The density and its gradient at any points, from the sampler's own program."""

import functools
import time
from collections.abc import Callable

import numpy as np

from jaxprob.mcmc._noise import Noise
from jaxprob.sampling.engine.block import (
    BlockSpec,
    ChainInput,
    capacity_on_host,
    points_in,
    take_chains,
)
from jaxprob.sampling.engine.pacing import Pacer, room_in_a_call
from jaxprob.sampling.engine.placement import InThreads

_BRIEF_SECONDS = 0.004  # in which handing work to other threads gains nothing
_STRIDE = 8  # the lengths of brief calls are multiples of it, so that few need preparing


class Prober:
    """It counts the gradients that it has evaluated. How it shares them out changes none."""

    def __init__(self, pacer: Pacer, chains: ChainInput) -> None:
        """`chains` need no noise. They must share their coordinates."""
        self._pacer, self._chains, self.count = pacer, chains, 0
        count, self._size = chains.point.position.shape
        self._dtype, self._room = chains.point.position.dtype, capacity_on_host(count, self._size)
        is_whole = room_in_a_call(self._room, self._size) == self._room
        self._may_be_brief = is_whole and isinstance(pacer.advance, InThreads)
        self._row_seconds, self._prepared = np.inf, functools.cache(self._prepare)

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For points as rows. The log density is NaN where it, or the gradient, is not finite."""
        began, total = time.perf_counter(), len(points)
        is_brief = self._may_be_brief and total * self._row_seconds < _BRIEF_SECONDS
        count = self._pacer.group if is_brief else len(self._chains.limit)
        most, evaluate = count * self._room, self._briefly if is_brief else self._in_pieces
        parts = [evaluate(points[i : i + most], count) for i in range(0, total, most)]
        self._row_seconds = min(self._row_seconds, (time.perf_counter() - began) / total)
        self.count += total
        _, log_density, gradient = points_in(np.concatenate(parts)[:total])
        return log_density, gradient

    def _briefly(self, points: np.ndarray, count: int) -> np.ndarray:
        length = min(-(-len(points) // (count * _STRIDE)) * _STRIDE, self._room)
        rows = self._prepared(length)(self._as_noise(points, count, length))
        return rows.reshape(count * length, -1)

    def _prepare(self, length: int) -> Callable[[Noise], np.ndarray]:
        assert isinstance(self._pacer.advance, InThreads)
        group = take_chains(self._chains, slice(self._pacer.group))
        return self._pacer.advance.repeated(self._spec(length), group)

    def _in_pieces(self, points: np.ndarray, count: int) -> np.ndarray:
        length = -(-len(points) // count)
        chains = self._chains._replace(noise=self._as_noise(points, count, length))
        rows = np.concatenate(list(self._pacer.pieces(self._spec(length), chains)), 1)
        return rows.reshape(count * length, -1)

    def _spec(self, length: int) -> BlockSpec:
        unused = np.asarray(0.8, self._dtype)
        return BlockSpec(np.int32(0), np.int32(length), np.False_, np.True_, unused)

    def _as_noise(self, points: np.ndarray, count: int, length: int) -> Noise:
        """A probe's position stands in for its momentum."""
        positions = np.zeros((count, self._room, self._size), self._dtype)
        positions[:, :length] = points[np.arange(count * length).reshape(count, -1) % len(points)]
        return Noise(positions, np.zeros((count, self._room), np.uint32))

"""Cut blocks into pieces of a fraction of a second, for progress, checkpoints and Ctrl-C."""

import time
from collections.abc import Iterator

import numpy as np

from jaxprob.mcmc._noise import Noise
from jaxprob.sampling.engine.block import BlockSpec, ChainInput, History, take_row
from jaxprob.sampling.engine.placement import Advance

_PIECE_SECONDS = 0.25
_MOST_NUMBERS = 2**20  # in the positions for which one call has room


def room_in_a_call(rows: int, size: int) -> int:
    return min(max(_MOST_NUMBERS // size, 1), rows)


class Pacer:
    """The cuts never change the draws."""

    def __init__(self, advance: Advance, group: int, is_in_step_with_others: bool) -> None:
        """`advance` takes any multiple of `group` chains."""
        self.group, self.advance, self._never_cuts = group, advance, is_in_step_with_others
        self._step_seconds, self._steps_per_row, self._is_compiled = _PIECE_SECONDS, 32.0, False

    def whole(self, spec: BlockSpec, chain: ChainInput) -> History:
        return History.of(np.concatenate(list(self.pieces(spec, chain)), 1))

    def pieces(self, spec: BlockSpec, chain: ChainInput) -> Iterator[np.ndarray]:
        """The rows of each piece's `History`."""
        start, (_, rows_in_all, size) = int(spec.start), chain.noise.momentum.shape
        room = room_in_a_call(rows_in_all, size)
        while start < spec.stop:
            row_seconds = self._step_seconds * (1 if spec.probes else self._steps_per_row)
            count = spec.stop if self._never_cuts else max(int(_PIECE_SECONDS / row_seconds), 1)
            stop, began = int(min(start + count, start + room, spec.stop)), time.perf_counter()
            # A large model's call carries only the few rows of noise around its piece.
            first = min(start, rows_in_all - room)
            noise = Noise(*(x[:, first : first + room] for x in chain.noise))
            piece = spec._replace(start=np.int32(start - first), stop=np.int32(stop - first))
            rows = self.advance(piece, chain._replace(noise=noise))
            history = History.of(rows)
            steps = max(int(history.info.n_steps.sum(1).max()), 1)
            if self._is_compiled:
                self._step_seconds = max(time.perf_counter() - began, 1e-6) / steps
            if not spec.probes:
                self._steps_per_row = steps / (stop - start)
            point, tuner = take_row((history.point, history.tuner), -1)
            chain, start, self._is_compiled = chain._replace(point=point, tuner=tuner), stop, True
            yield rows

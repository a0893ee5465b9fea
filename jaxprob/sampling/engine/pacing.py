"""Cut blocks into pieces of a fraction of a second, for progress, checkpoints and Ctrl-C."""

import time
from collections.abc import Iterator

import numpy as np

from jaxprob.sampling.engine.block import BlockSpec, ChainInput, History, take_row
from jaxprob.sampling.engine.placement import Advance

_PIECE_SECONDS = 0.25


class Pacer:
    """The cuts never change the draws."""

    def __init__(self, advance: Advance, is_in_step_with_others: bool) -> None:
        self._advance, self._never_cuts = advance, is_in_step_with_others
        self._step_seconds, self._steps_per_row, self._is_compiled = _PIECE_SECONDS, 32.0, False

    def whole(self, spec: BlockSpec, chain: ChainInput) -> History:
        return History.of(np.concatenate(list(self.pieces(spec, chain)), 1))

    def pieces(self, spec: BlockSpec, chain: ChainInput) -> Iterator[np.ndarray]:
        """The rows of each piece's `History`."""
        start = int(spec.start)
        while start < spec.stop:
            row_seconds = self._step_seconds * (1 if spec.probes else self._steps_per_row)
            count = spec.stop if self._never_cuts else max(int(_PIECE_SECONDS / row_seconds), 1)
            stop, began = int(min(start + count, spec.stop)), time.perf_counter()
            rows = self._advance(spec._replace(start=np.int32(start), stop=np.int32(stop)), chain)
            history = History.of(rows)
            steps = max(int(history.info.n_steps.sum(1).max()), 1)
            if self._is_compiled:
                self._step_seconds = max(time.perf_counter() - began, 1e-6) / steps
            if not spec.probes:
                self._steps_per_row = steps / (stop - start)
            point, tuner = take_row((history.point, history.tuner), -1)
            chain, start, self._is_compiled = chain._replace(point=point, tuner=tuner), stop, True
            yield rows

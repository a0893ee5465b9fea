"""Keep chains in one mode's region, by rejecting each transition that ends outside it.

A reversible kernel then samples the density restricted to that region, whatever its shape.
"""

import jax
import numpy as np

from jaxprob.mcmc._integrator import Point
from jaxprob.sampling.atlas import Atlas
from jaxprob.sampling.engine.block import BlockSpec, ChainInput, History, take_row
from jaxprob.sampling.host import Host
from jaxprob.sampling.state import ChainStates


class Fence:
    """A `Runner`, which notes where the rejected transitions would have gone."""

    def __init__(self, host: Host, atlas: Atlas, mode: int) -> None:
        self._host, self._atlas, self._mode = host, atlas, mode
        self.exits: list[int] = []

    def modes_at(self, chains: ChainStates, points: np.ndarray) -> np.ndarray:
        assert self._atlas.regions is not None
        positions = self._host.to_model(chains, points)
        return self._atlas.regions.mode_of(self._host.folded(self._atlas.labellings, positions))

    def __call__(self, chains: ChainStates, spec: BlockSpec, inputs: ChainInput) -> History:
        """The block is cut at each exit, and goes on from there with the same noise."""
        start, stride, parts = int(spec.start), int(spec.stop), []
        while start < spec.stop:
            stop = min(start + stride, spec.stop)
            piece = spec._replace(start=np.int32(start), stop=np.int32(stop), jumps=np.False_)
            history = self._host.pacer.whole(piece, inputs)
            modes = self.modes_at(chains, history.point.position)
            if (rows := np.flatnonzero((modes != self._mode).any(0))).size:
                has_left = modes[:, rows[0]] != self._mode
                self.exits += modes[has_left, rows[0]].tolist()
                history = _rejected(history, rows[0], has_left, inputs.point)
            parts.append(history)
            point, tuner = take_row((history.point, history.tuner), -1)
            inputs, length = inputs._replace(point=point, tuner=tuner), history.step_size.shape[1]
            start, stride = start + length, 2 * length
        return jax.tree.map(lambda *xs: np.concatenate(xs, 1), *parts)


def _rejected(history: History, row: int, has_left: np.ndarray, first: Point) -> History:
    """Up to this row, at which some chains stay where they were."""
    history = jax.tree.map(lambda x: x[:, : row + 1].copy(), history)
    before = take_row(history.point, row - 1) if row else first
    for rows, old in zip(history.point, before, strict=True):
        rows[has_left, row] = old[has_left]
    return history

"""Move a group of chains from the host, or evaluate the density, by the one compiled program."""

from collections.abc import Callable
from concurrent.futures import Executor
from typing import NamedTuple

import jax
import numpy as np

from jaxprob.core.host import one_thread
from jaxprob.mcmc._noise import Noise
from jaxprob.multimodal.symmetry import Labelling, Relabeller
from jaxprob.sampling.engine.block import BlockSpec, ChainInput, History, capacity_on_host
from jaxprob.sampling.engine.pacing import Pacer
from jaxprob.sampling.engine.probing import Prober
from jaxprob.sampling.plan import Plan, Stream
from jaxprob.sampling.schedule import Window, WindowKind, sampling_windows
from jaxprob.sampling.state import ChainStates, Draws
from jaxprob.sampling.windows import RunContext, learn, prepare
from jaxprob.targets.prior_draws import PriorDraws
from jaxprob.targets.staged import StagedTarget

# Runs a block of these chains' transitions, in place of the pacer.
Runner = Callable[[ChainStates, BlockSpec, ChainInput], History]


class Host(NamedTuple):
    context: RunContext
    staged: StagedTarget
    pacer: Pacer
    threads: Executor
    relabeller: Relabeller
    from_prior: Callable[[], PriorDraws]  # which are compiled on the first call
    announce: Callable[[str], None]  # what it is doing

    @property
    def plan(self) -> Plan:
        return self.context.plan

    def noise(self, chains: ChainStates, window: Window, stream: Stream, *numbers: int) -> Noise:
        (count, size), seed = chains.point.position.shape, self.plan.seed(stream, *numbers)
        shape = count, capacity_on_host(count, size)
        return Noise.draw_on_host(seed, shape, window.length, size, self.context.target.dtype)

    def prober(self, chains: ChainStates) -> Prober:
        """For the density in these chains' coordinates."""
        return chains.prober(self.pacer)

    def through(
        self, chains: ChainStates, window: Window, noise: Noise, runner: Runner | None = None
    ) -> tuple[ChainStates, History | None]:
        """One window, and what the chains learn from it. A needless check has no history."""
        spec, inputs = prepare(self.context, chains, window, noise)
        if window.kind == WindowKind.CHECK and not inputs.limit.any():
            return chains, None
        is_free = runner is None or spec.probes
        history = self.pacer.whole(spec, inputs) if is_free else runner(chains, spec, inputs)  # type: ignore[misc]
        with one_thread():
            return learn(self.context, chains, window, history), history

    def sample(
        self, chains: ChainStates, length: int, seed: tuple[int, ...], runner: Runner | None = None
    ) -> tuple[ChainStates, Draws]:
        """So many transitions, with draws in the sampler's coordinates."""
        parts = []
        for number, window in enumerate(sampling_windows(self.plan.kernel, length)):
            noise = self.noise(chains, window, Stream.MODES, *seed, number)
            chains, history = self.through(chains, window, noise, runner)
            assert history is not None
            parts.append(Draws.of(history))
        return chains, jax.tree.map(lambda *xs: np.concatenate(xs, 1), *parts)

    def to_model(self, chains: ChainStates, points: np.ndarray) -> np.ndarray:
        """The model's own positions, for points (..., size) in these chains' coordinates."""
        points, recentring = points.astype(self.context.target.dtype), self.context.recentring
        if recentring is None:
            return points
        count, total = len(chains.num_gradients), points[..., 0].size
        rows = np.resize(points, (count, -(-total // count), points.shape[-1]))
        positions = recentring.positions(chains, rows)
        return positions.reshape(-1, positions.shape[-1])[:total].reshape(*points.shape[:-1], -1)

    def folded(self, labellings: tuple[Labelling, ...], positions: np.ndarray) -> np.ndarray:
        """The model's positions, along the last axis, in one labelling."""
        if not labellings or not positions.size:
            return positions
        rows = positions.reshape(-1, positions.shape[-1])
        return self.relabeller.fold(labellings, rows).reshape(positions.shape)

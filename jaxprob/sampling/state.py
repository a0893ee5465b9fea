"""All that changes in a run.

Arrays have the chain on their first axis. They are NumPy arrays when the sampler is called
eagerly, which costs no compilation and gives float64, and tracers under `jit` or `vmap`.
"""

from typing import NamedTuple

import jax
import numpy as np

from jaxprob.core.arrays import AnyArray, DType
from jaxprob.core.differences import GradientCheck
from jaxprob.core.host import array_module
from jaxprob.core.packed import Packed
from jaxprob.core.pytree import Pytree
from jaxprob.mcmc._integrator import Info, Point
from jaxprob.mcmc._metric import Metric, scales_of
from jaxprob.mcmc._noise import Noise
from jaxprob.sampling.adaptation.fisher import Scatter
from jaxprob.sampling.adaptation.metric_shape import MetricShape
from jaxprob.sampling.adaptation.step_size import StepSizeState
from jaxprob.sampling.atlas import Atlas, Ladder
from jaxprob.sampling.engine.block import ChainInput, History, take_chains
from jaxprob.sampling.engine.pacing import Pacer
from jaxprob.sampling.engine.probing import Prober
from jaxprob.sampling.schedule import DIRECTIONS
from jaxprob.targets.coordinates import Surrogates
from jaxprob.targets.staged import StagedTarget


class Health(NamedTuple):
    started: AnyArray  # it found a point with a finite density and gradient
    stopped: AnyArray  # it was given up, and repeats its last point
    gradient: GradientCheck  # on each of a few directions


class ChainStates(NamedTuple):
    point: Point
    tuner: StepSizeState
    metric: Metric
    health: Health
    num_gradients: AnyArray
    scatter: Scatter | None  # during warm-up
    evidence: Surrogates | None = None  # the same for all chains, if the sampler has coordinates
    replay: AnyArray = None  # the points that the next window is to evaluate
    offset: AnyArray = None  # what the point's log density leaves out, if the data is condensed

    def as_input(self, limit: AnyArray, noise: Noise) -> ChainInput:
        evidence = Packed.of(self.evidence, leading=1) if self.evidence else None
        return ChainInput(self.point, self.tuner, self.metric, limit, noise, evidence)

    def after_paying_for(self, history: History) -> "ChainStates":
        return self._replace(num_gradients=self.num_gradients + history.info.n_steps.sum(-1))

    def after_paying(self, gradients: AnyArray) -> "ChainStates":
        """For work that was no one chain's, which they share."""
        count = len(self.num_gradients)
        return self._replace(
            num_gradients=self.num_gradients + (gradients + np.arange(count)) // count
        )

    def unpaid(self) -> "ChainStates":
        return self._replace(num_gradients=0 * self.num_gradients)

    def prober(self, pacer: Pacer) -> Prober:
        """For the density in these chains' coordinates."""
        return Prober(pacer, self.as_input(np.ones(len(self.num_gradients), np.int32), None))  # type: ignore[arg-type]

    def after_warmup(self) -> "ChainStates":
        return self._replace(scatter=None, replay=None)

    @classmethod
    def blank(cls, count: int, shape: MetricShape, dtype: DType) -> "ChainStates":
        scalar, vector = np.zeros(count, dtype), np.zeros((count, shape.size), dtype)
        scatter = np.zeros((count, shape.size, shape.size if shape.learns_matrices else 1))
        slopes = np.zeros((count, DIRECTIONS), dtype)
        return cls(
            Point(vector, scalar, vector),
            StepSizeState(scalar - 2, scalar, scalar),
            shape.identity(count, dtype),
            Health(scalar > 0, scalar > 0, GradientCheck(slopes, slopes, slopes > 0, slopes > 0)),
            np.zeros(count, int),
            Scatter(scatter, scatter, np.zeros((count, 1, 1))),
        )

    @property
    def scales(self) -> AnyArray:
        return scales_of(self.metric.root, self.metric.root.ndim == 3)


class Draws(NamedTuple):
    """Arrays of shape (chain, draw, ...)."""

    position: AnyArray
    log_density: AnyArray
    step_size: AnyArray
    info: Info

    @classmethod
    def of(cls, history: History) -> "Draws":
        return cls(
            history.point.position, history.point.log_density, history.step_size, history.info
        )

    def thinned(self, thin: int, done: int, unreported: AnyArray) -> tuple["Draws", AnyArray]:
        """Those to keep, after `done` transitions. A divergence counts for the next kept draw."""
        xp, kept = array_module(self), np.arange((-1 - done) % thin, self.step_size.shape[1], thin)
        so_far = self.info.diverging.cumsum(1) + unreported[:, None]
        at_kept = xp.concatenate([0 * so_far[:, :1], so_far[:, kept], so_far[:, -1:]], 1)
        flags, draws = xp.diff(at_kept) > 0, jax.tree.map(lambda x: x[:, kept], self)
        return draws._replace(info=draws.info._replace(diverging=flags[:, :-1])), flags[:, -1]


class RunState(Pytree):
    """A run that goes on from here gives the draws of an unbroken one."""

    chains: ChainStates
    unreported: AnyArray  # for each chain, whether it has diverged since the last kept draw
    windows_done: int = 0  # of warm-up
    transitions: AnyArray = 0  # since warm-up
    kept: tuple[Draws, ...] = ()
    interrupted: AnyArray = False
    num_starts: AnyArray = 0  # of the search for modes, once it is done
    atlas: Atlas | None = None
    # A group as large as `chains` for each mode, the heaviest first, or for each rung of a ladder.
    ensemble: ChainStates | None = None
    ladder: Ladder | None = None

    @classmethod
    def initial(cls, count: int, shape: MetricShape, staged: StagedTarget) -> "RunState":
        shared = staged.density.blank(), staged.offset
        evidence, offset = jax.tree.map(lambda x: np.broadcast_to(x, (count, *x.shape)), shared)
        chains = ChainStates.blank(count, shape, staged.target.dtype)
        return cls(chains._replace(evidence=evidence, offset=offset), np.zeros(count, bool))

    def without_offset(self) -> "RunState":
        """For a target whose data cannot be condensed as the run's was, since it is traced."""
        point, offset = self.chains.point, self.chains.offset
        point = point._replace(log_density=point.log_density + (0 if offset is None else offset))
        return self.replace(chains=self.chains._replace(point=point, offset=None))

    @property
    def num_chains(self) -> int:
        return self.unreported.shape[-1]

    @property
    def num_draws(self) -> int:
        return sum(draws.step_size.shape[-1] for draws in self.kept)

    def after(self, chains: ChainStates, draws: Draws, thin: int, done: int) -> "RunState":
        """After more transitions, which are thinned as if `done` came before them."""
        transitions = self.transitions + draws.step_size.shape[1]
        draws, unreported = draws.thinned(thin, done, self.unreported)
        kept = (*self.kept, draws) if draws.step_size.size else self.kept
        return self.replace(
            chains=chains, unreported=unreported, transitions=transitions, kept=kept
        )

    def after_paying(self, gradients: AnyArray) -> "RunState":
        return self.replace(chains=self.chains.after_paying(gradients))

    @property
    def groups(self) -> list[ChainStates]:
        assert self.ensemble is not None
        starts = range(0, len(self.ensemble.num_gradients), self.num_chains)
        return [take_chains(self.ensemble, slice(i, i + self.num_chains)) for i in starts]

    def with_groups(self, groups: list[ChainStates]) -> "RunState":
        """`chains` become the first, and take over the count of all their gradients."""
        ensemble = jax.tree.map(lambda *xs: np.concatenate(xs), *groups)
        total = self.chains.num_gradients + sum(group.num_gradients for group in groups)
        return self.replace(
            chains=groups[0]._replace(num_gradients=total), ensemble=ensemble.unpaid()
        )

    def all_draws(self) -> Draws:
        xp = array_module(self.kept)
        return jax.tree.map(lambda *xs: xp.concatenate(xs, 1) if xs[1:] else xs[0], *self.kept)

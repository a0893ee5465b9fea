"""One window of a run: prepare a block for every chain, and learn from what it returns.

Both halves work on NumPy arrays with a concrete window, and on tracers with a traced one.
"""

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from jaxprob.core import host
from jaxprob.core.arrays import AnyArray
from jaxprob.mcmc._noise import Noise
from jaxprob.sampling import collapse, warmup
from jaxprob.sampling.engine.block import CAPACITY, BlockSpec, ChainInput, History, take_row
from jaxprob.sampling.plan import Plan
from jaxprob.sampling.recentring import Recentring
from jaxprob.sampling.schedule import Window, WindowKind
from jaxprob.sampling.state import ChainStates, Draws
from jaxprob.targets.coordinates import Coordinates
from jaxprob.targets.starts import Starts
from jaxprob.targets.target import Target

T = TypeVar("T")
AdaptationStep = Callable[[ChainStates, Window, History], ChainStates]


class RunContext(NamedTuple):
    """What stays the same from one window to the next."""

    target: Target
    plan: Plan
    recentring: Recentring | None

    @property
    def coordinates(self) -> Coordinates | None:
        return None if self.recentring is None else self.recentring.coordinates


def prepare(
    context: RunContext, chains: ChainStates, window: Window, noise: Noise
) -> tuple[BlockSpec, ChainInput]:
    xp, tuning, dtype = host.array_module(noise), context.plan.warmup, context.target.dtype
    if tuning is not None:
        starts = Starts(context.target, tuning.init)
        noise = noise._replace(momentum=_probes(context, starts, chains, window, noise.momentum))
    needless = window.is_one_of(WindowKind.CHECK) & ~collapse.is_suspicious(chains)
    is_idle = (chains.health.stopped & xp.logical_not(window.replays)) | needless
    limit = xp.where(is_idle, 0, window.limit).astype(np.int32)
    spec = BlockSpec(
        start=xp.asarray(0, np.int32),
        stop=xp.asarray(window.length, np.int32),
        tunes=~xp.asarray(window.probes | window.is_one_of(WindowKind.SAMPLE)),
        probes=xp.asarray(window.probes),
        target_accept=xp.asarray(0.8 if tuning is None else tuning.target_accept, dtype),
        jumps=~xp.asarray(window.probes),
    )
    return spec, chains.as_input(limit, noise)


def _probes(
    context: RunContext, starts: Starts, chains: ChainStates, window: Window, normals: AnyArray
) -> AnyArray:
    """The points that a probing window evaluates, in place of its momenta. Others keep theirs."""
    xp, coordinates = host.array_module(normals), context.coordinates

    def padded(points: AnyArray) -> AnyArray:
        return xp.pad(points, [(0, 0), (0, normals.shape[1] - points.shape[1]), (0, 0)])

    def nearby() -> AnyArray:
        target = context.target
        packing = target.packing if coordinates is None else coordinates.packing(target)
        return padded(collapse.nearby_points(chains, packing, normals))

    kinds = {
        WindowKind.START: lambda: padded(starts.from_noise(normals, coordinates)),
        WindowKind.CHECK: nearby,
    }
    points = _by_kind(window.kind, kinds, normals)
    if chains.replay is None:
        return points
    return host.choose(xp.logical_not(window.replays), points, lambda: padded(chains.replay))


def learn(
    context: RunContext, chains: ChainStates, window: Window, history: History
) -> ChainStates:
    plan, recentring = context.plan, context.recentring
    adaptations: dict[WindowKind, AdaptationStep] = {WindowKind.SAMPLE: warmup.move}
    if plan.warmup is not None:
        adaptations |= {
            WindowKind.START: warmup.start,
            WindowKind.EXPLORE: functools.partial(warmup.explore, plan.warmup.shape),
            WindowKind.POOL: functools.partial(warmup.pool, plan.warmup.shape),
            WindowKind.SETTLE: warmup.settle,
            WindowKind.CHECK: collapse.check,
        }
        if recentring is not None:
            adaptations[WindowKind.RECENTRE] = recentring.learn
    tuner = take_row(history.tuner, window.length - 1)
    chains = chains.after_paying_for(history)._replace(tuner=tuner)
    branches = {
        kind: functools.partial(f, chains, window, history) for kind, f in adaptations.items()
    }
    return _by_kind(window.kind, branches, chains)


def ready(context: RunContext, chains: ChainStates) -> ChainStates:
    """With room for the points to replay, which a `scan` needs from the start."""
    count, size = chains.point.position.shape
    replay = context.recentring and np.zeros((count, CAPACITY, size), context.target.dtype)
    return chains._replace(replay=replay)


def restored(context: RunContext, chains: ChainStates, draws: Draws, done: AnyArray = 0) -> Draws:
    """In the model's own terms. `done` transitions came before them."""
    if context.recentring is not None:
        draws = context.recentring.restore(chains, draws, context.plan, done)
    if chains.offset is None:
        return draws
    info = draws.info._replace(energy=draws.info.energy - chains.offset[:, None])
    return draws._replace(log_density=draws.log_density + chains.offset[:, None], info=info)


def _by_kind(kind: AnyArray, branches: Mapping[WindowKind, Callable[[], T]], default: T) -> T:
    """The result of the branch for `kind`, in the dtypes of `default`."""
    xp = host.array_module(kind)

    def take(kind: WindowKind) -> T:
        result = branches[kind]() if kind in branches else default
        return jax.tree.map(lambda new, old: xp.asarray(new, old.dtype), result, default)

    return host.switch(kind, [functools.partial(take, each) for each in WindowKind])

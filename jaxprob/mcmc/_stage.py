"""One stage of a run: prepare a segment for every chain, run it, and learn from it."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxprob._arrays import array_module
from jaxprob.mcmc import _collapse, _warmup
from jaxprob.mcmc._algorithm import Algorithm
from jaxprob.mcmc._chains import Chains
from jaxprob.mcmc._density import Density
from jaxprob.mcmc._noise import Noise
from jaxprob.mcmc._schedule import Kind, Stage
from jaxprob.mcmc._segment import CAPACITY, Chain, History, Task
from jaxprob.mcmc._step_size import Tuner

_LEARN = {
    Kind.START: _warmup.start,
    Kind.EXPLORE: _warmup.explore,
    Kind.POOL: _warmup.pool,
    Kind.SETTLE: _warmup.settle,
    Kind.CHECK: _collapse.check,
    Kind.SAMPLE: _warmup.move,
}

# `_segment.advance`, for all chains.
AdvanceAll = Callable[[Task, Chain, Noise, Any], tuple[Tuner, History]]


class Job(NamedTuple):
    """What stays the same throughout a run."""

    algorithm: Algorithm
    density: Density
    key: Array
    target_accept: Any
    candidates: Callable[[Any], Any]  # from standard normal noise to possible starting points


def run_stage(
    job: Job, chains: Chains, stage: Stage, noise: Noise, advance_all: AdvanceAll
) -> tuple[Chains, History]:
    """Works on NumPy arrays with a concrete `stage`, and on tracers with a traced one."""
    xp, normals, packing = array_module(noise), noise.momentum, job.density.potential._packing

    def padded(points: Any) -> Any:
        return xp.pad(points, [(0, 0), (0, CAPACITY - points.shape[1]), (0, 0)])

    find_probes = {
        Kind.START: lambda: padded(job.candidates(normals)),
        Kind.CHECK: lambda: padded(_collapse.nearby_points(chains, packing, normals)),
    }
    probes = _switch(stage.kind, find_probes, normals)
    probing = (stage.kind == Kind.START.value) | (stage.kind == Kind.CHECK.value)
    tuning = xp.logical_not(probing) & (stage.kind != Kind.SAMPLE.value)
    needless = (stage.kind == Kind.CHECK.value) & ~_collapse.is_suspicious(chains)
    limit = xp.where(chains.health.stopped | needless, 0, stage.limit).astype(np.int32)
    task = Task(
        xp.asarray(stage.length, np.int32),
        xp.asarray(tuning),
        xp.asarray(probing),
        xp.asarray(job.target_accept, packing.dtype),
    )

    chain = Chain(chains.point, chains.tuner, chains.metric, limit)
    tuner, history = advance_all(task, chain, noise, probes)
    spent = chains.num_gradients + history.info.n_steps.sum(-1)
    chains = chains._replace(tuner=tuner, num_gradients=spent)
    learn = {kind: functools.partial(f, chains, stage, history) for kind, f in _LEARN.items()}
    return _switch(stage.kind, learn, chains), history


def _switch(kind: Any, branches: Mapping[Kind, Callable[[], Any]], default: Any) -> Any:
    """The result of the branch for `kind`, in the dtypes of `default`."""
    xp = np if isinstance(kind, Kind) else jax.numpy

    def take(kind: Kind) -> Any:
        result = branches[kind]() if kind in branches else default
        return jax.tree.map(lambda new, old: xp.asarray(new, old.dtype), result, default)

    if xp is np:
        return take(kind)
    return jax.lax.switch(kind, [functools.partial(take, each) for each in Kind])

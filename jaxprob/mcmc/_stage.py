"""One stage of a run: prepare a segment for every chain, and learn from what it returns.

Both halves work on NumPy arrays with a concrete stage, and on tracers with a traced one.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxprob.core.host import array_module
from jaxprob.mcmc import _collapse, _warmup
from jaxprob.mcmc._algorithm import Algorithm
from jaxprob.mcmc._chains import Chains, take_row
from jaxprob.mcmc._density import Density
from jaxprob.mcmc._form import Form
from jaxprob.mcmc._noise import Noise
from jaxprob.mcmc._schedule import Kind, Stage
from jaxprob.mcmc._segment import Chain, History, Task


class Job(NamedTuple):
    """What stays the same throughout a run."""

    algorithm: Algorithm
    density: Density
    key: Array
    thin: int
    mesh: Any
    # The rest is for warm-up alone.
    stages: tuple[Stage, ...] = ()
    form: Form | None = None
    target_accept: Any = 0.8
    candidates: Any = None  # see `init.Candidates`


def prepare(job: Job, chains: Chains, stage: Stage, noise: Noise) -> tuple[Task, Chain]:
    xp, normals, packing = array_module(noise), noise.momentum, job.density.potential._packing

    def padded(points: Any) -> Any:
        return xp.pad(points, [(0, 0), (0, normals.shape[1] - points.shape[1]), (0, 0)])

    find_probes = {
        Kind.START: lambda: padded(job.candidates(normals)),
        Kind.CHECK: lambda: padded(_collapse.nearby_points(chains, packing, normals)),
    }
    noise = noise._replace(momentum=_switch(stage.kind, find_probes if job.stages else {}, normals))
    probing = (stage.kind == Kind.START.value) | (stage.kind == Kind.CHECK.value)
    tuning = xp.logical_not(probing) & (stage.kind != Kind.SAMPLE.value)
    needless = (stage.kind == Kind.CHECK.value) & ~_collapse.is_suspicious(chains)
    limit = xp.where(chains.health.stopped | needless, 0, stage.limit).astype(np.int32)
    rows = xp.asarray(0, np.int32), xp.asarray(stage.length, np.int32)
    task = Task(
        *rows, xp.asarray(tuning), xp.asarray(probing), xp.asarray(job.target_accept, packing.dtype)
    )
    return task, Chain(chains.point, chains.tuner, chains.metric, limit, noise)


def learn(form: Form | None, chains: Chains, stage: Stage, history: History) -> Chains:
    lessons: dict[Kind, Callable[[Chains, Stage, History], Chains]] = {Kind.SAMPLE: _warmup.move}
    if form is not None:
        lessons |= {
            Kind.START: _warmup.start,
            Kind.EXPLORE: functools.partial(_warmup.explore, form),
            Kind.POOL: functools.partial(_warmup.pool, form),
            Kind.SETTLE: _warmup.settle,
            Kind.CHECK: _collapse.check,
        }
    spent = chains.num_gradients + history.info.n_steps.sum(-1)
    chains = chains._replace(tuner=take_row(history.tuner, stage.length - 1), num_gradients=spent)
    branches = {kind: functools.partial(f, chains, stage, history) for kind, f in lessons.items()}
    return _switch(stage.kind, branches, chains)


def _switch(kind: Any, branches: Mapping[Kind, Callable[[], Any]], default: Any) -> Any:
    """The result of the branch for `kind`, in the dtypes of `default`."""
    xp = np if isinstance(kind, Kind) else jax.numpy

    def take(kind: Kind) -> Any:
        result = branches[kind]() if kind in branches else default
        return jax.tree.map(lambda new, old: xp.asarray(new, old.dtype), result, default)

    if xp is np:
        return take(kind)
    return jax.lax.switch(kind, [functools.partial(take, each) for each in Kind])

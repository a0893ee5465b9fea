"""Take every chain through the schedule: from the host if possible, or else inside the trace."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxprob.core.host import array_module
from jaxprob.mcmc import _placement
from jaxprob.mcmc._chains import Chains, take_row
from jaxprob.mcmc._integrator import Info
from jaxprob.mcmc._noise import Noise
from jaxprob.mcmc._schedule import Kind, Stage, sampling_stages
from jaxprob.mcmc._segment import CAPACITY, Chain, History, Task, capacity_on_host
from jaxprob.mcmc._stage import Job, learn, prepare
from jaxprob.models import starts
from jaxprob.models.blame import no_start_error

_PIECE_SECONDS = 0.25


class Draws(NamedTuple):
    """Arrays of shape (chain, draw, ...)."""

    position: Any
    log_density: Any
    step_size: Any
    info: Info

    @classmethod
    def of(cls, history: History) -> "Draws":
        (position, log_density, _), info, step_size, _ = history
        return cls(position, log_density, step_size, info)

    def thinned(self, thin: int, done: int, unreported: Any) -> tuple["Draws", Any]:
        """Those to keep, after `done` transitions. A divergence counts for the next kept draw."""
        xp, kept = array_module(self), np.arange((-1 - done) % thin, self.step_size.shape[1], thin)
        so_far = self.info.diverging.cumsum(1) + unreported[:, None]
        at_kept = xp.concatenate([0 * so_far[:, :1], so_far[:, kept], so_far[:, -1:]], 1)
        flags, draws = xp.diff(at_kept) > 0, jax.tree.map(lambda x: x[:, kept], self)
        return draws._replace(info=draws.info._replace(diverging=flags[:, :-1])), flags[:, -1]


class Status(NamedTuple):
    """How far a run has come. A run that goes on from here gives the draws of an unbroken one."""

    chains: Chains
    stages: int  # of warm-up, that are done
    transitions: Any  # since warm-up
    unreported: Any  # for each chain, whether it has diverged since the last kept draw
    kept: tuple[Draws, ...] = ()

    @classmethod
    def of(cls, chains: Chains, transitions: Any = 0, *kept: Draws) -> "Status":
        return cls(chains, 0, transitions, np.zeros(len(chains.num_gradients), bool), kept)

    @property
    def num_draws(self) -> int:
        return sum(draws.step_size.shape[1] for draws in self.kept)

    def all_draws(self) -> Draws:
        xp = array_module(self.kept)
        return jax.tree.map(lambda *xs: xp.concatenate(xs, 1) if xs[1:] else xs[0], *self.kept)


def drive_in_trace(job: Job, status: Status, num_draws: int) -> Status:
    """One `scan` over the stages, for a sampler that is called under `jit` or `vmap`."""
    advance, position = _placement.in_trace(job), status.chains.point.position
    (count, size), key = position.shape, jax.random.fold_in(job.key, status.transitions)

    def scan_stage(chains: Chains, numbered: tuple[Any, Stage]) -> tuple[Chains, Draws]:
        number, stage = numbered
        noise = Noise.draw(jax.random.fold_in(key, number), (count, CAPACITY), size, position.dtype)
        history = History.of(advance(*prepare(job, chains, stage, noise)))
        return learn(job.form, chains, stage, history), Draws.of(history)

    transitions = (num_draws - status.num_draws) * job.thin
    stages = *job.stages, *sampling_stages(job.algorithm, transitions)
    table = Stage(*map(np.array, zip(*stages, strict=True)))
    start, numbered = jax.tree.map(jnp.asarray, status.chains), (np.arange(len(stages)), table)
    chains, draws = jax.lax.scan(scan_stage, start, numbered)

    def sampled(x: Any) -> Any:
        return x[len(job.stages) :].swapaxes(0, 1).reshape(count, -1, *x.shape[3:])[:, :transitions]

    draws, _ = jax.tree.map(sampled, draws).thinned(job.thin, 0, status.unreported)
    return Status.of(
        chains._replace(scatter=None), status.transitions + transitions, *status.kept, draws
    )


def drive_from_host(job: Job, status: Status, num_draws: int, pace: "Pace") -> Iterator[Status]:
    """Yield the status after each stage of warm-up, and each piece of sampling."""
    words = np.asarray(jax.random.key_data(job.key)).tolist()
    (count, size), dtype = status.chains.point.position.shape, status.chains.point.position.dtype
    room = capacity_on_host(count, size)

    def noise(*numbers: int, used: int) -> Noise:
        return Noise.draw_on_host([*words, *numbers], (count, room), used, size, dtype)

    for number, stage in list(enumerate(job.stages))[status.stages :]:
        task, chain = prepare(job, status.chains, stage, noise(0, number, used=stage.length))
        chains = status.chains
        if stage.kind != Kind.CHECK or chain.limit.any():
            history = History.of(np.concatenate(list(pace.pieces(task, chain)), 1))
            chains = learn(job.form, chains, stage, history)
            if stage.kind == Kind.START:
                _require_start(job, chains, history)
        yield (status := status._replace(chains=chains, stages=number + 1))

    status = status._replace(chains=status.chains._replace(scatter=None))
    goal = num_draws * job.thin
    while status.transitions < goal:
        # Noise comes in blocks that are counted from the end of warm-up, wherever a run resumes.
        block, first = divmod(status.transitions, room)
        stage = Stage(Kind.SAMPLE, min(room, goal - block * room), job.algorithm.limit)
        task, chain = prepare(job, status.chains, stage, noise(1, block, used=stage.length))
        for rows in pace.pieces(task._replace(start=np.int32(first)), chain):
            history, length = History.of(rows), rows.shape[1]
            chains = learn(job.form, status.chains, stage._replace(length=length), history)
            draws, unreported = Draws.of(history).thinned(
                job.thin, status.transitions, status.unreported
            )
            kept = (*status.kept, draws) if draws.step_size.size else status.kept
            yield (
                status := Status(
                    chains, status.stages, status.transitions + length, unreported, kept
                )
            )


class Pace:
    """Cuts segments into pieces of a fraction of a second. The cuts never change the draws."""

    def __init__(self, advance: _placement.Advance, is_in_step_with_others: bool) -> None:
        self._advance, self._never_cuts = advance, is_in_step_with_others
        self._step_seconds, self._steps_per_row, self._is_compiled = _PIECE_SECONDS, 32.0, False

    def pieces(self, task: Task, chain: Chain) -> Iterator[Any]:
        start = int(task.start)
        while start < task.stop:
            row_seconds = self._step_seconds * (1 if task.probes else self._steps_per_row)
            count = task.stop if self._never_cuts else max(int(_PIECE_SECONDS / row_seconds), 1)
            stop, began = int(min(start + count, task.stop)), time.perf_counter()
            rows = self._advance(task._replace(start=np.int32(start), stop=np.int32(stop)), chain)
            history = History.of(rows)
            steps = max(int(history.info.n_steps.sum(1).max()), 1)
            if self._is_compiled:
                self._step_seconds = max(time.perf_counter() - began, 1e-6) / steps
            if not task.probes:
                self._steps_per_row = steps / (stop - start)
            point, tuner = take_row((history.point, history.tuner), -1)
            chain, start, self._is_compiled = chain._replace(point=point, tuner=tuner), stop, True
            yield rows


def _require_start(job: Job, chains: Chains, history: History) -> None:
    """A chain may borrow another's random start, but never in place of the user's own."""
    started, from_init = chains.health.started, bool(job.candidates.given)
    if not (started.all() if from_init else started.any()):
        tried = history.point.position[started.argmin(), : starts.COUNT]
        raise no_start_error(job.density.potential, tried, from_init)

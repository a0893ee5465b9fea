"""Carry a job from its status to a finished run, with progress, checkpoints and Ctrl-C."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jaxprob.core.arrays import is_inside_trace, is_traced
from jaxprob.mcmc import _placement
from jaxprob.mcmc._checkpoint import Checkpoint
from jaxprob.mcmc._driver import Pace, Status, drive_from_host, drive_in_trace
from jaxprob.mcmc._memory import require_room
from jaxprob.mcmc._progress import Progress
from jaxprob.mcmc._run import Run, constrain_all
from jaxprob.mcmc._stage import Job
from jaxprob.tracing.staging import compile_ahead, usable_cores


def complete(
    job: Job,
    status: Status,
    num_draws: int,
    progress: bool | None,
    checkpoint: Checkpoint | None = None,
) -> Run:
    U, position = job.density.potential, status.chains.point.position
    positions = jax.ShapeDtypeStruct((len(position), num_draws, position.shape[1]), position.dtype)
    require_room(positions)
    if is_inside_trace() or is_traced(
        job.density, job.key, job.target_accept, job.candidates, status
    ):
        if checkpoint is not None:
            raise ValueError("checkpoint= writes a file, so it cannot be used under jit or vmap.")
        return Run._of_job(job, drive_in_trace(job, status, num_draws))

    threads = ThreadPoolExecutor(usable_cores())
    try:
        constrain = compile_ahead(threads, constrain_all, U, positions)
        require_room(positions, constrain.output)
        spans_processes = jax.process_count() > 1 and (job.mesh or _placement.mesh_of(job.density))
        pace = Pace(_placement.from_host(job, threads), bool(spans_processes))
        if checkpoint is not None:
            status = checkpoint.resume(status, pace)
        status = _sample(job, status, num_draws, pace, progress, checkpoint)
        is_whole = status.num_draws == num_draws
        run = Run._of_job(job, status, constrain if is_whole else None, interrupted=not is_whole)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
    if checkpoint is not None and is_whole:
        checkpoint.write(status, run)
    for message in run.warnings:
        warnings.warn(message, stacklevel=5)
    return run


def _sample(
    job: Job, status: Status, num_draws: int, pace: Pace, progress: Any, checkpoint: Any
) -> Status:
    """After Ctrl-C, the status that was reached, if it has any draws."""
    before = status.num_draws
    try:
        with Progress(job, num_draws, progress) as counter, np.errstate(all="ignore"):
            for status in drive_from_host(job, status, num_draws, pace):  # noqa: B020
                counter.report(status)
                if checkpoint is not None and checkpoint.is_due():
                    checkpoint.write(status)
    except KeyboardInterrupt:
        if checkpoint is not None and status.stages:
            checkpoint.write(status)
        if status.num_draws == 0 or (status.num_draws == before and checkpoint is None):
            raise
    return status

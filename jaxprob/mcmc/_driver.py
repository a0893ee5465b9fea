"""Take every chain through the schedule: from the host if possible, or else inside the trace."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxprob.mcmc._algorithm import Algorithm
from jaxprob.mcmc._chains import Chains, take_chains
from jaxprob.mcmc._density import Density
from jaxprob.mcmc._integrator import Info
from jaxprob.mcmc._noise import Noise
from jaxprob.mcmc._schedule import Kind, Stage
from jaxprob.mcmc._segment import CAPACITY, History, Task, advance
from jaxprob.mcmc._stage import AdvanceAll, Job, run_stage

_MOST_GROUPS = 16  # on CPU, more chains than this share calls, to spare Python the work


class Draws(NamedTuple):
    """Arrays of shape (chain, draw, ...)."""

    position: Any
    log_density: Any
    step_size: Any
    info: Info

    @classmethod
    def of(cls, history: History) -> "Draws":
        return cls(
            history.point.position, history.point.log_density, history.step_size, history.info
        )


def _on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def _advance_group(
    algorithm: Algorithm, vectorise: bool, density: Density, task: Task, *per_chain: Any
) -> Any:
    """An accelerator needs all chains in one batch. A CPU core is faster with one at a time."""
    evaluate = density.prepare()

    def advance_one(one: Any) -> Any:
        return advance(algorithm, evaluate, task, *one)

    return jax.vmap(advance_one)(per_chain) if vectorise else jax.lax.map(advance_one, per_chain)


def drive_in_trace(
    job: Job, chains: Chains, stages: list[Stage], thin: int
) -> tuple[Chains, Draws]:
    """One `scan` over the stages, for a sampler that is called under `jit` or `vmap`."""
    advance_all = functools.partial(_advance_group, job.algorithm, not _on_cpu(), job.density)
    (count, size), dtype = chains.point.position.shape, chains.point.position.dtype

    def scan_stage(chains: Chains, numbered: tuple[Any, Stage]) -> tuple[Chains, Draws]:
        noise = Noise.draw(jax.random.fold_in(job.key, numbered[0]), (count, CAPACITY), size, dtype)
        chains, history = run_stage(job, chains, numbered[1], noise, advance_all)
        return chains, Draws.of(history)

    table = Stage(*map(np.array, zip(*stages, strict=True)))
    numbered = np.arange(len(stages)), table
    chains, draws = jax.lax.scan(scan_stage, jax.tree.map(jnp.asarray, chains), numbered)
    sampled = (table.kind == Kind.SAMPLE)[:, None] & (np.arange(CAPACITY) < table.length[:, None])
    stage_index, row = np.nonzero(sampled)
    draws = jax.tree.map(lambda x: x.swapaxes(0, 1)[:, stage_index, row], draws)
    kept = draws._replace(position=draws.position[:, thin - 1 :: thin])
    return chains, _thin_statistics(kept, thin)


def drive_from_host(
    job: Job,
    chains: Chains,
    stages: list[Stage],
    thin: int,
    after_stage: Callable[[Stage, Chains, History], None],
) -> tuple[Chains, Draws]:
    """A Python loop over the stages, with the chains in threads. Ctrl-C ends it between stages."""
    (count, size), dtype = chains.point.position.shape, chains.point.position.dtype
    kept, done = [], 0
    with ThreadPoolExecutor(_usable_cores()) as threads, np.errstate(all="ignore"):
        advance_all = _in_threads(job, count, threads)
        for index, stage in enumerate(stages):
            noise = Noise.draw_on_host(job.key, index, (count, CAPACITY), size, dtype)
            chains, history = run_stage(job, chains, stage, noise, advance_all)
            after_stage(stage, chains, history)
            if stage.kind == Kind.SAMPLE:
                draws = jax.tree.map(lambda x, n=stage.length: x[:, :n], Draws.of(history))
                position = draws.position[:, (thin - 1 - done) % thin :: thin].copy()
                kept.append(draws._replace(position=position))
                done += stage.length
    return chains, _thin_statistics(jax.tree.map(lambda *xs: np.concatenate(xs, 1), *kept), thin)


def _thin_statistics(draws: Draws, thin: int) -> Draws:
    """Thin the statistics to match the positions. A divergence counts for the next kept draw."""
    blocks = jax.tree.map(lambda x: x.reshape(len(x), -1, thin), draws._replace(position=None))
    kept = jax.tree.map(lambda x: x[..., -1], blocks)
    info = kept.info._replace(diverging=blocks.info.diverging.any(-1))
    return kept._replace(position=draws.position, info=info)


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


# LLVM's heavier passes add a third to the compile time, and make these loops no faster.
_CPU_OPTIONS = {"xla_backend_optimization_level": 1}
_advance_on_cpu = jax.jit(_advance_group, static_argnums=(0, 1), compiler_options=_CPU_OPTIONS)
_advance_on_accelerator = jax.jit(_advance_group, static_argnums=(0, 1))


def _in_threads(job: Job, count: int, threads: Executor) -> AdvanceAll:
    """The groups depend on the number of chains alone, so the cores never change the draws."""
    on_cpu, executable = _on_cpu(), None
    largest = max(count // _MOST_GROUPS, 1) if on_cpu else count
    size = max(size for size in range(1, largest + 1) if count % size == 0)
    x64 = jnp.result_type(float) == np.float64
    density = jax.device_put(job.density)

    def advance_all(task: Task, *per_chain: Any) -> Any:
        nonlocal executable
        groups = [take_chains(per_chain, slice(i, i + size)) for i in range(0, count, size)]
        if executable is None:  # here, because JAX's options are local to the calling thread
            program = _advance_on_cpu if on_cpu else _advance_on_accelerator
            arguments = job.algorithm, not on_cpu, density, task, *groups[0]
            executable = program.lower(*arguments).compile()

        def run(group: Any) -> Any:
            with jax.enable_x64(x64):  # as the caller has it, or NumPy's float64 would be cut short
                return jax.tree.map(np.asarray, executable(density, task, *group))

        return jax.tree.map(lambda *xs: np.concatenate(xs), *threads.map(run, groups))

    return advance_all

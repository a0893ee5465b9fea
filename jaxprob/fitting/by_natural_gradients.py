"""Fit a Gaussian guide by natural gradients.

A small model needs a few hundred steps, which take far less time than compiling them would. So on
a CPU, outside `jit`, only its gradient is compiled, and NumPy takes the same steps.
"""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxprob.core import host
from jaxprob.core.arrays import is_inside_trace, is_traced
from jaxprob.core.progress import Bar
from jaxprob.fitting import guides
from jaxprob.fitting.annealing import Move, Place, Trail
from jaxprob.fitting.natural import Frame, natural_step
from jaxprob.fitting.task import Outcome, Task
from jaxprob.random import variates
from jaxprob.tracing.mapping import map_in_blocks
from jaxprob.tracing.staging import Compiling, Program, call_traced, compile_ahead, stage

_SMALL = 128  # unknowns, for which a dense frame is cheap
_FIRST, _MEAN_FIELD, _CHECK = np.arange(3, dtype=np.int32)  # the stages, each with its own noise


def fit(task: Task, name: str, start: Any, bar: Bar) -> Outcome:
    oracle = _Oracle.of(task, start)
    frame, trails = _approach(oracle, task, name, start, bar)
    if name == "mean_field" and frame.is_dense:
        frame, trail = _settle(oracle, task, _MEAN_FIELD, frame.as_mean_field(), bar)
        trails.append(trail)
    if oracle.is_for_numpy:
        positions, log_weights = _check(oracle, task, frame)
    else:
        positions, log_weights = host.on_host(call_traced(_check_compiled, task, frame))
    draws = task.potential._packing.unpack(positions)
    return Outcome(guides.of_frame(frame), trails, log_weights, draws)


def approach(task: Task, name: str, start: Any, bar: Bar) -> tuple[Frame, list[Trail]]:
    """A first guide, for a family that an optax optimiser is to refine."""
    return _approach(_Oracle.of(task, start), task, name, start, bar)


class _Oracle(NamedTuple):
    noise: Callable[..., Any]
    evaluate: Callable[..., Any]
    is_for_numpy: bool = False

    @classmethod
    def of(cls, task: Task, start: Any) -> "_Oracle":
        positions, row = np.zeros(_shape_of_draws(task), start.dtype), np.uint32(0)
        program = stage(_evaluate, task, positions, row)
        is_quick = start.size <= _SMALL and not task.schedule.batches.names
        is_eager = not (is_inside_trace() or is_traced(program, task, start))
        if not (is_quick and is_eager and jax.default_backend() == "cpu"):
            return cls(_noise, program)
        with ThreadPoolExecutor(2) as threads:
            evaluate = compile_ahead(threads, program, task, positions, row)
            noise = compile_ahead(threads, _noise, task, _FIRST, _FIRST)
        return cls(_to_numpy(noise), _to_numpy(evaluate), True)


def _to_numpy(f: Compiling) -> Callable[..., Any]:
    return lambda *args: jax.tree.map(np.asarray, f(*args))


def _shape_of_draws(task: Task) -> tuple[int, int]:
    return max(task.num_samples, 4), task.potential._packing.size


def _noise(task: Task, stage: Any, number: Any) -> Array:
    dtype = task.potential._packing.dtype
    return variates.normal(task.key_for(stage, number), _shape_of_draws(task), dtype)


def _evaluate(task: Task, positions: Array, row: Array) -> tuple[Array, Array]:
    return jax.vmap(jax.value_and_grad(task.log_density), (0, None))(positions, row)


def _approach(
    oracle: _Oracle, task: Task, name: str, start: Any, bar: Bar
) -> tuple[Frame, list[Trail]]:
    first = Frame.at(start, dense=name == "full_rank" or start.size <= _SMALL)
    frame, trail = _settle(oracle, task, _FIRST, first, bar)
    return frame, [trail]


def _settle(oracle: _Oracle, task: Task, stage: Any, frame: Frame, bar: Bar) -> tuple[Frame, Trail]:
    def step(
        task: Task, evaluate: Program, frame: Frame, number: Any, share: Any, row: Any
    ) -> Move:
        noise = oracle.noise(task, stage, number)
        positions, own = frame.draws(noise)
        values, gradients = evaluate(task, positions, row)
        return natural_step(frame, noise, values - own, gradients, share)

    start, schedule = Place(frame, (frame.loc, frame.diagonal)), task.schedule
    if oracle.is_for_numpy:
        bound = functools.partial(step, task, oracle.evaluate)  # type: ignore[arg-type]
        advance = functools.partial(schedule.run_window, bound)
        trail = schedule.anneal(advance, start, frame.loc.dtype, bar)
    else:
        trail = task.anneal(step, oracle.evaluate, start, bar)
    frame, (loc, _) = host.on_host((trail.place.state, trail.place.average))
    return frame._replace(loc=loc), trail


def _check(oracle: _Oracle, task: Task, frame: Frame) -> tuple[Any, Any]:
    """Fresh draws, and their log weights."""

    def block(_: None, number: Any) -> tuple[None, Any]:
        positions, own = frame.draws(oracle.noise(task, _CHECK, number))
        return None, (positions, oracle.evaluate(task, positions, np.uint32(0))[0] - own)

    count = -(-task.num_checks // _shape_of_draws(task)[0])
    positions, log_weights = host.scan(block, None, count)[1]
    return positions.reshape(-1, frame.loc.size), log_weights.ravel()


def _check_compiled(task: Task, frame: Frame) -> tuple[Array, Array]:
    def on_all_the_data(task: Task, positions: Array, _: Any) -> tuple[Array]:
        return (map_in_blocks(task.log_density, positions, positions.shape[:1]),)

    return _check(_Oracle(_noise, on_all_the_data), task, frame)

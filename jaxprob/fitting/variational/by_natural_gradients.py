"""Fit a Gaussian guide by natural gradients.

A small model needs a few hundred steps, which take far less time than compiling them would. So on
a CPU, outside `jit`, only its gradient is compiled, and NumPy takes the same steps.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxprob.core import host
from jaxprob.core.arrays import AnyArray, is_inside_trace, is_traced
from jaxprob.core.precision import default_platform
from jaxprob.core.progress import Bar
from jaxprob.core.strictness import LenientThreads
from jaxprob.fitting.guides import Weights
from jaxprob.fitting.variational import gaussians
from jaxprob.fitting.variational.annealing import AnnealResult, AnnealState, StepResult
from jaxprob.fitting.variational.natural import NaturalState, natural_step
from jaxprob.fitting.variational.problem import Problem, Trained
from jaxprob.random import variates
from jaxprob.tracing.staging import Compiling, Program, call_traced, compile_ahead, stage

SMALL = 128  # unknowns, for which a dense frame is cheap
_DENSE = 256  # for which it is worth its cost, where effects are not Gaussian
_FIRST, _MEAN_FIELD, _CHECK = np.arange(3, dtype=np.int32)  # the stages, each with its own noise


# From a problem, a stage and a step's number to standard normal draws.
DrawNoise = Callable[[Problem, AnyArray, AnyArray], AnyArray]


def settler(
    problem: Problem, start: AnyArray, bar: Bar
) -> Callable[[Problem, NaturalState], NaturalState]:
    """For several fits of one problem, with other numbers in it."""
    evaluator = _Evaluator.of(problem, start)
    return lambda own, frame: _settle(evaluator, own, _FIRST, frame, bar)[0]


def fit(problem: Problem, name: str, start: NaturalState, bar: Bar) -> Trained:
    evaluator = _Evaluator.of(problem, start.loc)
    frame, results = _approach(evaluator, problem, name, start, bar)
    if name == "mean_field" and frame.is_dense:
        frame, result = _settle(evaluator, problem, _MEAN_FIELD, frame.as_mean_field(), bar)
        results.append(result)
    if evaluator.is_for_numpy:
        weights = _weigh(
            problem,
            frame,
            evaluator.noise,
            lambda x: evaluator.evaluate(problem, x, np.uint32(0))[0],
        )
    else:
        weights = host.on_host(call_traced(_weigh_compiled, problem, frame))
    return Trained(gaussians.of_frame(frame), results, weights)


def approach(
    problem: Problem, name: str, start: NaturalState, bar: Bar
) -> tuple[NaturalState, list[AnnealResult]]:
    """A first guide, for a family that an optax optimiser is to refine."""
    return _approach(_Evaluator.of(problem, start.loc), problem, name, start, bar)


class _Evaluator(NamedTuple):
    noise: DrawNoise
    evaluate: Callable[[Problem, AnyArray, AnyArray], tuple[AnyArray, AnyArray]]  # see `_evaluate`
    is_for_numpy: bool = False

    @classmethod
    def of(cls, problem: Problem, start: AnyArray) -> "_Evaluator":
        positions, row = np.zeros(_shape_of_draws(problem), start.dtype), np.uint32(0)
        program = stage(_evaluate, problem, positions, row)
        is_quick = start.size <= SMALL and not problem.schedule.batches.names
        is_eager = not (is_inside_trace() or is_traced(program, problem, start))
        if not (is_quick and is_eager and default_platform() == "cpu"):
            return cls(_noise, program)
        with LenientThreads(2) as threads:
            evaluate = compile_ahead(threads, program, problem, positions, row)
            noise = compile_ahead(threads, _noise, problem, _FIRST, _FIRST)
        return cls(_to_numpy(noise), _to_numpy(evaluate), True)


def _to_numpy(f: Compiling) -> Callable[..., AnyArray]:
    return lambda *args: jax.tree.map(np.asarray, f(*args))


def _shape_of_draws(problem: Problem) -> tuple[int, int]:
    return max(problem.num_samples, 4), problem.packing.size


def _noise(problem: Problem, stage: AnyArray, number: AnyArray) -> Array:
    dtype = problem.target.packing.dtype
    return variates.normal(problem.key_for(stage, number), _shape_of_draws(problem), dtype)


def _evaluate(problem: Problem, positions: Array, row: Array) -> tuple[Array, Array]:
    slope = jax.value_and_grad(problem.log_density)
    return problem.density.over_draws(lambda x: slope(x, row), positions)


def _approach(
    evaluator: _Evaluator, problem: Problem, name: str, start: NaturalState, bar: Bar
) -> tuple[NaturalState, list[AnnealResult]]:
    is_dense = name == "full_rank" or start.loc.size <= (_DENSE if name == "auto" else SMALL)
    first = start._replace(root=host.array_module(start).diag(start.root)) if is_dense else start
    frame, result = _settle(evaluator, problem, _FIRST, first, bar)
    return frame, [result]


def _settle(
    evaluator: _Evaluator, problem: Problem, stage: AnyArray, frame: NaturalState, bar: Bar
) -> tuple[NaturalState, AnnealResult]:
    def step(
        problem: Problem,
        evaluate: Program,
        frame: NaturalState,
        number: AnyArray,
        share: AnyArray,
        row: AnyArray,
    ) -> StepResult:
        noise = evaluator.noise(problem, stage, number)
        positions, own = frame.draws(noise)
        values, gradients = evaluate(problem, positions, row)
        return natural_step(frame, noise, values - own, gradients, share)

    start, schedule = AnnealState(frame, (frame.loc, frame.diagonal)), problem.schedule
    if evaluator.is_for_numpy:
        bound = functools.partial(step, problem, evaluator.evaluate)  # type: ignore[arg-type]
        advance = functools.partial(schedule.run_window, bound)
        result = schedule.anneal(advance, start, frame.loc.dtype, bar)
    else:
        result = problem.anneal(step, evaluator.evaluate, start, bar)
    frame, (loc, _) = host.on_host((result.place.state, result.place.average))
    return frame._replace(loc=loc), result


def _weigh(
    problem: Problem,
    frame: NaturalState,
    noise: DrawNoise,
    log_densities: Callable[[AnyArray], AnyArray],
) -> Weights:
    def block(_: None, number: AnyArray) -> tuple[None, tuple[AnyArray, AnyArray]]:
        positions, own = frame.draws(noise(problem, _CHECK, number))
        return None, (positions, log_densities(positions) - own)

    count = -(-problem.num_checks // _shape_of_draws(problem)[0])
    _, (positions, log_weights) = host.scan(block, None, count)
    draws = problem.packing.unpack(positions.reshape(-1, frame.loc.size))
    return Weights(log_weights.ravel(), draws)


def _weigh_compiled(problem: Problem, frame: NaturalState) -> Weights:
    """On all the data."""
    log_density = problem.density.log_density
    return _weigh(problem, frame, _noise, lambda x: problem.density.over_draws(log_density, x))

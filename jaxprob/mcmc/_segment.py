"""The sampler's one compiled program: move one chain through a short run of transitions.

Compiling is most of a typical run, and most of compiling is the model's gradient. So the search
for a start, warm-up, sampling and the check of the gradient all go through this program, in which
the gradient appears once. Nothing in it depends on the number of draws or of chains.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.mcmc._algorithm import Algorithm
from jaxprob.mcmc._integrator import Evaluate, Info, Point, select
from jaxprob.mcmc._metric import Metric
from jaxprob.mcmc._noise import Noise
from jaxprob.mcmc._step_size import Tuner

CAPACITY = 100  # transitions in one segment, at most


class Chain(NamedTuple):
    point: Point
    tuner: Tuner
    metric: Metric
    limit: Any  # see `Algorithm.transition`


class Task(NamedTuple):
    """What all chains do in one segment."""

    length: Any
    tunes: Any
    probes: Any  # only evaluate the given positions, instead of making transitions
    target_accept: Any


class History(NamedTuple):
    """One row for each transition. The rows past the task's length are zero."""

    point: Point
    info: Info
    step_size: Any


def advance(
    algorithm: Algorithm, evaluate: Evaluate, task: Task, chain: Chain, noise: Noise, probes: Array
) -> tuple[Tuner, History]:
    """A probe whose density or gradient is not finite gets the log density NaN."""
    # A probe is one step of size 0 from a point so unlikely that any finite one replaces it.
    unevaluated = jnp.asarray(-jnp.finfo(probes.dtype).max / 4, probes.dtype)

    def move(i: Any, point: Point, tuner: Tuner) -> tuple[Point, Tuner, History]:
        own, step_size = jax.tree.map(lambda rows: rows[i], noise), jnp.exp(tuner.log_step)
        jittered = step_size * (1 + algorithm.jitter * (2 * own.uniform(0) - 1))
        probe = Point(probes[i], unevaluated, jnp.zeros_like(point.gradient))
        point, step = select(task.probes, (probe, 0), (point, jittered))
        point, info = algorithm.transition(evaluate, chain.metric, point, step, own, chain.limit)
        tuned = tuner.update(info.acceptance_rate, task.target_accept)
        tuner = select(task.tunes & (info.n_steps > 0), tuned, tuner)
        return point, tuner, History(point, info, step_size)

    def move_and_record(
        i: Any, state: tuple[Point, Tuner, History]
    ) -> tuple[Point, Tuner, History]:
        point, tuner, row = move(i, *state[:2])
        return point, tuner, jax.tree.map(lambda rows, new: rows.at[i].set(new), state[2], row)

    real, count = jnp.zeros(CAPACITY, probes.dtype), jnp.zeros(CAPACITY, jnp.int32)
    vectors = jnp.zeros_like(probes)
    blank = History(
        Point(vectors, real, vectors), Info(real, count > 0, real, real, count, count), real
    )
    state = chain.point, chain.tuner, blank
    _, tuner, history = jax.lax.fori_loop(0, task.length, move_and_record, state)
    values = history.point.log_density
    point = history.point._replace(log_density=jnp.where(values == unevaluated, jnp.nan, values))
    return tuner, history._replace(point=point)

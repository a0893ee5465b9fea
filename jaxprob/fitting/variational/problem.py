"""What `jp.vi` has been asked to do, and what each way of doing it returns."""

from collections.abc import Callable
from typing import NamedTuple

import jax
from jax import Array

from jaxprob.core.arrays import AnyArray, PyTree
from jaxprob.core.progress import Bar
from jaxprob.core.pytree import Pytree, static
from jaxprob.distributions.distribution import Distribution
from jaxprob.fitting.guides import Weights
from jaxprob.fitting.score_check import ScoreCheck
from jaxprob.fitting.variational.annealing import AnnealResult, AnnealState, Schedule, StepResult
from jaxprob.models.model import Model
from jaxprob.targets.bound import BoundDensity
from jaxprob.targets.minibatches import Precomputed
from jaxprob.targets.packing import Packing
from jaxprob.targets.target import Target
from jaxprob.tracing.staging import traced_once

_CHECKS, _FEWEST_CHECKS, _MOST_CHECKED_NUMBERS = 4000, 400, 2 * 10**7


class Problem(Pytree):
    density: BoundDensity
    key: Array
    schedule: Schedule = static()
    num_samples: int
    statistics: Precomputed = None  # of all the rows, for minibatches

    @property
    def target(self) -> Target:
        return self.density.target

    @property
    def packing(self) -> Packing:
        """Of the vector that a built-in guide is over."""
        return self.density.density.packing

    @property
    def num_checks(self) -> int:
        """How many draws the result is judged by. Each costs a pass over all the data."""
        affordable = _MOST_CHECKED_NUMBERS // max(self.target.size, 1)
        is_big = bool(self.schedule.batches.names)
        return _FEWEST_CHECKS if is_big else min(max(affordable, _FEWEST_CHECKS), _CHECKS)

    def key_for(self, stage: AnyArray, number: AnyArray = 0) -> Array:
        return jax.random.fold_in(jax.random.fold_in(self.key, stage), number)

    def log_density(self, position: Array, row: Array) -> Array:
        """With the minibatch that starts at `row`, if there are any."""
        if not (batches := self.schedule.batches).names:
            return self.density.log_density(position)
        return batches.log_density(self.density, position, self.batch(row))

    def batch(self, row: Array) -> Model:
        model, batches = self.target.model, self.schedule.batches
        return (
            batches.take(model._with(_precomputed=self.statistics), row) if batches.names else model
        )

    def anneal(
        self, step: Callable[..., StepResult], extra: PyTree, start: AnnealState, bar: Bar
    ) -> AnnealResult:
        """With each window compiled. `step` takes the problem and `extra` before a `Step`'s own."""

        @traced_once
        def window(
            problem: Problem, extra: PyTree, place: AnnealState
        ) -> tuple[AnnealState, Array]:
            return problem.schedule.run_window(lambda *args: step(problem, extra, *args), place)

        dtype = jax.tree.leaves(start.average)[0].dtype
        return self.schedule.anneal(lambda place: window(self, extra, place), start, dtype, bar)


class Trained(NamedTuple):
    guide: Distribution
    results: list[AnnealResult]  # of each stage
    weights: Weights
    params: PyTree = None
    check: ScoreCheck | None = None  # which judges a hierarchical model in place of the weights

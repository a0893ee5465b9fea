"""What `jp.vi` has been asked to do, and what each way of doing it returns."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
from jax import Array

from jaxprob.core.progress import Bar
from jaxprob.core.pytree import Pytree, static
from jaxprob.fitting.annealing import Move, Place, Schedule, Trail
from jaxprob.models.potential import Potential
from jaxprob.models.trace import add_terms
from jaxprob.tracing.staging import traced_once

_CHECKS, _FEWEST_CHECKS, _MOST_CHECKED_NUMBERS = 4000, 400, 2 * 10**7


class Task(Pytree):
    potential: Potential
    key: Array
    schedule: Schedule = static()
    num_samples: int

    @property
    def num_checks(self) -> int:
        """How many draws the result is judged by. Each costs a pass over all the data."""
        affordable = _MOST_CHECKED_NUMBERS // max(self.potential._packing.size, 1)
        is_big = bool(self.schedule.batches.names)
        return _FEWEST_CHECKS if is_big else min(max(affordable, _FEWEST_CHECKS), _CHECKS)

    def key_for(self, stage: Any, number: Any = 0) -> Array:
        return jax.random.fold_in(jax.random.fold_in(self.key, stage), number)

    def log_density(self, position: Array, row: Array | None = None) -> Array:
        """On unconstrained space: with the minibatch that starts at `row`, or with all the data."""
        U, batches = self.potential, self.schedule.batches
        if row is not None:
            U = U._with(model=batches.take(U.model, row))
        terms = U._terms(
            U._packing.unpack(position), weights={} if row is None else batches.weights
        )
        return add_terms(terms).astype(position.dtype)

    def anneal(self, step: Callable[..., Move], extra: Any, start: Place, bar: Bar) -> Trail:
        """With each window compiled. `step` takes the task and `extra` before a `Step`'s own."""

        @traced_once
        def window(task: Task, extra: Any, place: Place) -> Any:
            return task.schedule.run_window(lambda *args: step(task, extra, *args), place)

        dtype = jax.tree.leaves(start.average)[0].dtype
        return self.schedule.anneal(lambda place: window(self, extra, place), start, dtype, bar)


class Outcome(NamedTuple):
    guide: Any
    trails: list[Trail]
    log_weights: Any  # log p - log q at fresh draws of the guide
    draws: Mapping[str, Any]  # those, by site
    params: Any = None

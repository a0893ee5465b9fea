"""Steps on minibatches, until the rows that are held out stop gaining from them."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxprob.core import host
from jaxprob.core.arrays import AnyArray, PyTree, all_to_device, is_traced
from jaxprob.core.progress import Bar
from jaxprob.fitting.likelihood.rows import Rows, Split
from jaxprob.fitting.minimizing.landscape import Params
from jaxprob.fitting.minimizing.optimizers import Memory, Optimizer, first_memory, update
from jaxprob.tracing.staging import call_traced, traced_once

_LEARNING_RATE, _LONGEST_GRADIENT = 3e-3, 5.0
_SHORTEST_WINDOW, _LONGEST_WINDOW = 4, 50  # steps between two checks
_LEAST_GAIN = 1e-3  # nats for each row
_PATIENCE, _LEVELS = 100, 4  # steps without a gain that halve the step size, and how often in a row
_OVERFITTED, _FEWEST_CHECKS = 0.25, 5  # nats lost since the best, and checks that must show it
_LONGEST_AVERAGE = 100  # steps
_BLOCK = 256  # rows that are scored at once

# From what stays fixed, the parameters and some rows, to the log density of each row.
Score = Callable[[PyTree, Params, Rows], Array]


class _Walk(NamedTuple):
    params: Params
    average: Params  # over the latest steps, which takes their noise out
    memory: Memory
    row: AnyArray = np.int32(0)  # where the next batch starts, among those that are learned
    steps: AnyArray = np.int32(0)
    skipped: AnyArray = np.int32(0)  # for a loss or a gradient that was not finite


class Progress(NamedTuple):
    walk: _Walk
    best: Params
    highest: AnyArray  # the held-out mean log density there
    mark: AnyArray  # that at the last gain that counted
    history: AnyArray  # of it at the start and at each check
    checks: AnyArray = np.int32(0)
    stalled: AnyArray = np.int32(0)  # checks since that gain
    level: AnyArray = np.int32(0)  # how often the steps have been halved
    is_done: AnyArray = np.False_


class Trainer:
    """Two compiled programs, one that learns and one that scores, and the loop around them."""

    def __init__(
        self, score: Score, split: Split, batch_size: int, optimizer: Optimizer | None
    ) -> None:
        self._score, self._split, self._rows = score, split, all_to_device(split.rows)
        self._num_learned = len(split.rows.weights) - split.first_learned
        self._batch_size = min(batch_size, self._num_learned)
        epoch = self._num_learned // self._batch_size
        self._window = min(max(epoch, _SHORTEST_WINDOW), _LONGEST_WINDOW)
        self._optimizer = optimizer or optax.chain(
            optax.clip_by_global_norm(_LONGEST_GRADIENT), optax.adam(_LEARNING_RATE)
        )
        self._learn, self._sum = traced_once(self._steps), traced_once(self._sum_of_first)

    def total(self, fixed: PyTree, params: Params) -> AnyArray:
        """The weighted sum of the log densities of all rows."""
        count = np.int32(len(self._rows.weights))
        return host.on_host(self._sum(fixed, params, self._rows, count)[0]) * self._split.unit

    def judge(self, fixed: PyTree, params: Params, rows: Rows | None = None) -> AnyArray:
        """The mean log density of the held-out rows, or of others in their place. NaN is -inf."""
        rows, count = self._rows if rows is None else rows, np.int32(self._split.num_judged)
        return host.on_host(self._sum(fixed, params, rows, count)[1])

    def train(self, fixed: PyTree, params: Params, max_steps: int, bar: Bar) -> Progress:
        def one_window(so_far: Progress) -> Progress:
            xp = host.array_module(so_far.checks)
            taken = so_far.checks * self._window
            count = xp.minimum(self._window, max_steps - taken).astype(np.int32)
            walk = self._learn(fixed, so_far.walk, self._rows, count, so_far.level)
            after = self._checked(so_far._replace(walk=walk), self.judge(fixed, walk.average))
            if not is_traced(after):
                note = f"held-out log likelihood {after.highest:.3f}"
                bar.show("Training", int(taken + count), max_steps, note)
            return after

        def goes_on(so_far: Progress) -> AnyArray:
            return ~so_far.is_done & (so_far.checks * self._window < max_steps)

        memory = call_traced(lambda params: first_memory(self._optimizer, params), params)
        first = self.judge(fixed, params)
        history = first + np.zeros(-(-max_steps // self._window) + 1, first.dtype)
        start = Progress(_Walk(params, params, memory), params, first, first, history)
        return host.repeat_while(goes_on, one_window, start)

    def _checked(self, so_far: Progress, score: AnyArray) -> Progress:
        xp, patience = host.array_module(score), -(-_PATIENCE // self._window)
        best = host.choose(score > so_far.highest, so_far.walk.average, lambda: so_far.best)
        highest, has_gained = xp.maximum(score, so_far.highest), score > so_far.mark + _LEAST_GAIN
        stalled = xp.where(has_gained, 0, so_far.stalled + 1).astype(np.int32)
        is_overfitted = (stalled >= _FEWEST_CHECKS) & (score < highest - _OVERFITTED)
        return Progress(
            walk=so_far.walk,
            best=best,
            highest=highest,
            mark=xp.where(has_gained, score, so_far.mark),
            history=host.write_at(so_far.history, score[None], so_far.checks + 1),
            checks=so_far.checks + 1,
            stalled=stalled,
            level=so_far.level + ((stalled > 0) & (stalled % patience == 0)),
            is_done=is_overfitted | (stalled >= _LEVELS * patience),
        )

    def _steps(self, fixed: PyTree, walk: _Walk, rows: Rows, count: Array, level: Array) -> _Walk:
        def step(_: Array, walk: _Walk) -> _Walk:
            places = (walk.row + jnp.arange(self._batch_size)) % self._num_learned
            batch = rows.take(self._split.first_learned + places)

            def loss(params: Params) -> Array:
                return -(batch.weights * self._score(fixed, params, batch)).mean()

            value, gradient = jax.value_and_grad(loss)(walk.params)
            change, memory = update(
                self._optimizer, walk.memory, walk.params, loss, value, gradient
            )
            share = (0.5**level).astype(value.dtype)
            moved = optax.apply_updates(walk.params, optax.tree.scale(share, change))
            is_fine = jnp.isfinite(value + optax.tree.norm(gradient))
            params, memory = optax.tree.where(is_fine, (moved, memory), (walk.params, walk.memory))
            return _Walk(
                params=params,
                average=_averaged(walk.average, params, walk.steps),
                memory=memory,
                row=(walk.row + self._batch_size) % self._num_learned,
                steps=walk.steps + 1,
                skipped=walk.skipped + ~is_fine,
            )

        return jax.lax.fori_loop(0, count, step, walk)

    def _sum_of_first(
        self, fixed: PyTree, params: Params, rows: Rows, count: Array
    ) -> tuple[Array, Array]:
        """With the mean. The count is traced, so that one program serves for any."""
        size = min(_BLOCK, max(self._split.num_judged, 32))

        def add_block(number: Array, sums: Array) -> Array:
            places = number * size + jnp.arange(size)
            block = rows.take(jnp.minimum(places, count - 1))
            weights = jnp.where(places < count, block.weights, 0)
            terms = jnp.where(weights > 0, weights * self._score(fixed, params, block), 0)
            return sums + jnp.stack([terms.sum(), weights.sum()]).astype(sums.dtype)

        start = jnp.zeros(2, rows.weights.dtype)
        total, weight = jax.lax.fori_loop(0, -(-count // size), add_block, start)
        return total, jnp.where(jnp.isnan(total), -jnp.inf, total / weight)


def _averaged(average: Params, latest: Params, steps: Array) -> Params:
    """Over about the last tenth of the steps, and at most over `_LONGEST_AVERAGE`."""
    rate = jnp.maximum(10 / (steps + 10), 1 / _LONGEST_AVERAGE)
    return jax.tree.map(lambda a, x: a + rate.astype(a.dtype) * (x - a), average, latest)

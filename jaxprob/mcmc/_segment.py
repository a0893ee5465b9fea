"""The sampler's one compiled program: move one chain through a short run of transitions.

Compiling is most of a typical run, and most of compiling is the model's gradient. So the search
for a start, warm-up, sampling and the check of the gradient all go through this program, in which
the gradient appears once. Nothing in it depends on the number of draws.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.host import array_module
from jaxprob.mcmc._algorithm import Algorithm, run_to_end
from jaxprob.mcmc._integrator import Dynamics, Evaluate, Info, Point, select
from jaxprob.mcmc._metric import Metric
from jaxprob.mcmc._noise import Noise, uniform
from jaxprob.mcmc._step_size import Tuner

CAPACITY = 100  # transitions for which every segment has room
_SCALARS = 2 + len(Info._fields) + len(Tuner._fields)


def capacity_on_host(num_chains: int, size: int) -> int:
    """More room where it costs little, since a small model spends much of its time on calls."""
    return 5 * CAPACITY if num_chains * size <= 128 else CAPACITY


class Chain(NamedTuple):
    point: Point
    tuner: Tuner
    metric: Metric
    limit: Any  # see `Algorithm.begin`
    noise: Noise  # a row for each transition


class Task(NamedTuple):
    """What all chains do in one segment."""

    start: Any
    stop: Any
    tunes: Any
    probes: Any  # only evaluate the density, at the positions that stand in for the momenta
    target_accept: Any


class History(NamedTuple):
    """What each transition leaves. It travels as one array of rows, which is quick to write."""

    point: Point
    info: Info
    step_size: Any
    tuner: Tuner

    def as_row(self) -> Array:
        (position, value, gradient), info, step_size, tuner = self
        scalars = jnp.stack([value, step_size, *info, *tuner], dtype=position.dtype)
        return jnp.concatenate([position, gradient, scalars])

    @classmethod
    def of(cls, rows: Any) -> "History":
        """A probe whose density or gradient is not finite has the log density NaN."""
        xp, size = array_module(rows), (rows.shape[-1] - _SCALARS) // 2
        value, step_size, *rest = (rows[..., 2 * size + i] for i in range(_SCALARS))
        value = xp.where(value == _unevaluated(rows.dtype), np.nan, value)
        info, tuner = Info(*rest[: len(Info._fields)]), Tuner(*rest[len(Info._fields) :])
        counts = {name: getattr(info, name).astype(np.int32) for name in ("n_steps", "tree_depth")}
        info = info._replace(diverging=info.diverging > 0, **counts)
        return cls(
            Point(rows[..., :size], value, rows[..., size : 2 * size]), info, step_size, tuner
        )


def _unevaluated(dtype: Any) -> Any:
    return np.asarray(np.finfo(dtype).min / 4, dtype)


class Segment(NamedTuple):
    """Both ways to run it return the rows of a `History`. Those outside the task are zero."""

    algorithm: Algorithm
    evaluate: Evaluate
    task: Task
    chain: Chain

    def run_alone(self) -> Array:
        """A loop over transitions, around a loop over steps."""

        def transition(i: Any, carry: tuple[Any, ...]) -> tuple[Any, ...]:
            point, tuner, scratch, rows = carry
            state = self._begin(i, point, tuner)
            state, scratch = run_to_end(self.algorithm, self._dynamics, state, scratch)
            done = self._conclude(*self.algorithm.finish(state), tuner)
            return done.point, done.tuner, scratch, _write(rows, done, i)

        start = self.chain.point, self.chain.tuner, *self._memory()
        return jax.lax.fori_loop(self.task.start, self.task.stop, transition, start)[-1][:-1]

    def run_in_batch(self) -> Array:
        """One loop over steps, so that under `vmap` no chain waits for another's deeper tree.

        A chain that has finished the task moves on, and writes to a spare row. So the loop's
        condition is one for the whole batch, and `vmap` need not protect anything from it.
        """
        stop, chain = self.task.stop, self.chain

        def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            i, state, tuner, scratch, rows = carry
            idle = self.algorithm.finish(state)  # for a chain whose limit is 0
            moved, scratch = self.algorithm.advance(self._dynamics, state, scratch)
            point, info = select(chain.limit > 0, self.algorithm.finish(moved), idle)
            done = self._conclude(point, info, tuner)
            rows = _write(rows, done, jnp.where(i < stop, i, len(rows) - 1))
            following = jnp.minimum(i + 1, stop)
            fresh = following, self._begin(following, done.point, done.tuner), done.tuner
            return (
                *select(moved.running & (chain.limit > 0), (i, moved, tuner), fresh),
                scratch,
                rows,
            )

        first = self._begin(self.task.start, chain.point, chain.tuner)
        start = self.task.start, first, chain.tuner, *self._memory()
        return jax.lax.while_loop(lambda carry: _any_in_batch(carry[0] < stop), step, start)[-1][
            :-1
        ]

    @property
    def _dynamics(self) -> Dynamics:
        return Dynamics(self.evaluate, self.chain.metric)

    def _memory(self) -> tuple[Any, Array]:
        position = self.chain.point.position
        rows = jnp.zeros(
            (len(self.chain.noise.seed) + 1, 2 * position.size + _SCALARS), position.dtype
        )
        return self.algorithm.scratch(position), rows

    def _begin(self, i: Any, point: Point, tuner: Tuner) -> Any:
        momentum, seed = (_row(rows, i) for rows in self.chain.noise)
        jitter = self.algorithm.jitter * (2 * uniform(seed, 0, momentum.dtype) - 1)
        # A probe is one step of size 0 from a point so unlikely that any finite one replaces it.
        probe = Point(momentum, _unevaluated(momentum.dtype), jnp.zeros_like(momentum))
        moving = point, momentum, jnp.exp(tuner.log_step) * (1 + jitter)
        point, momentum, step = select(self.task.probes, (probe, 0, 0), moving)
        return self.algorithm.begin(
            self._dynamics.launch(point, momentum), step, seed, self.chain.limit
        )

    def _conclude(self, point: Point, info: Info, tuner: Tuner) -> History:
        tuned = tuner.update(info.acceptance_rate, self.task.target_accept)
        tuned = select(self.task.tunes & (info.n_steps > 0), tuned, tuner)
        return History(point, info, jnp.exp(tuner.log_step), tuned)


def _row(rows: Array, i: Any) -> Array:
    return jax.lax.dynamic_index_in_dim(rows, i, keepdims=False, allow_negative_indices=False)


def _write(rows: Array, history: History, i: Any) -> Array:
    row = history.as_row()
    return jax.lax.dynamic_update_index_in_dim(rows, row, i, 0, allow_negative_indices=False)


@jax.custom_batching.custom_vmap
def _any_in_batch(flags: Array) -> Array:
    return flags.any()


_any_in_batch.def_vmap(lambda size, is_batched, flags: (_any_in_batch(flags), False))

"""The sampler's one compiled program: move one chain through a short run of transitions.

Compiling is most of a typical run, and most of compiling is the model's gradient. So the search
for a start, warm-up, sampling and the check of the gradient all go through this program, in which
the gradient appears once. Nothing in it depends on the number of draws.
"""

import math
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import AnyArray, DType, PyTree
from jaxprob.core.host import array_module, select
from jaxprob.core.packed import Packed
from jaxprob.mcmc._algorithm import Kernel, run_to_end
from jaxprob.mcmc._integrator import Dynamics, Info, Point
from jaxprob.mcmc._metric import Metric
from jaxprob.mcmc._noise import Noise, uniform
from jaxprob.sampling.adaptation.step_size import StepSizeState
from jaxprob.targets.passes.swaps import UNIFORMS
from jaxprob.targets.staged import Evaluate, Jump

T = TypeVar("T")

CAPACITY = 100  # transitions for which every block has room
_SCALARS = 2 + len(Info._fields) + len(StepSizeState._fields)
_JUMP_COUNTER = np.uint32(2**31)  # beyond those of a trajectory's coin flips


def capacity_on_host(num_chains: int, size: int) -> int:
    """More room where it costs little, since a small model spends much of its time on calls."""
    return 5 * CAPACITY if num_chains * size <= 128 else CAPACITY


class ChainInput(NamedTuple):
    point: Point
    tuner: StepSizeState
    metric: Metric
    limit: AnyArray  # see `Kernel.begin`
    noise: Noise  # a row for each transition
    evidence: Packed | None


class BlockSpec(NamedTuple):
    """What all chains do in one block."""

    start: AnyArray
    stop: AnyArray
    tunes: AnyArray
    probes: AnyArray  # only evaluate the density, at the positions that stand in for the momenta
    target_accept: AnyArray
    jumps: AnyArray = np.False_  # before each transition, after which the two are not reversible


class History(NamedTuple):
    """What each transition leaves. It travels as one array of rows, which is quick to write."""

    point: Point
    info: Info
    step_size: AnyArray
    tuner: StepSizeState

    def as_row(self) -> Array:
        position, value, gradient = self.point
        scalars = jnp.stack([value, self.step_size, *self.info, *self.tuner], dtype=position.dtype)
        return jnp.concatenate([position, gradient, scalars])

    @classmethod
    def of(cls, rows: AnyArray) -> "History":
        step_size, *rest = (rows[..., i] for i in range(1 - _SCALARS, 0))
        info, tuner = Info(*rest[: len(Info._fields)]), StepSizeState(*rest[len(Info._fields) :])
        counts = {name: getattr(info, name).astype(np.int32) for name in ("n_steps", "tree_depth")}
        info = info._replace(diverging=info.diverging > 0, **counts)
        return cls(points_in(rows), info, step_size, tuner)


def points_in(rows: AnyArray) -> Point:
    """A probe whose density or gradient is not finite has the log density NaN."""
    size, value = (rows.shape[-1] - _SCALARS) // 2, rows[..., -_SCALARS]
    value = array_module(rows).where(value == _unevaluated(rows.dtype), np.nan, value)
    return Point(rows[..., :size], value, rows[..., size : 2 * size])


def take_row(rows: T, index: AnyArray) -> T:
    """For each chain, one row of its history."""
    return jax.tree.map(lambda x: x[np.arange(len(x)), index], rows)


def take_chains(tree: T, index: AnyArray) -> T:
    return jax.tree.map(lambda x: x[index], tree)


def _unevaluated(dtype: DType) -> AnyArray:
    return np.asarray(np.finfo(dtype).min / 4, dtype)


class _Memory(NamedTuple):
    scratch: PyTree  # the kernel's
    rows: Array


class _Between(NamedTuple):
    """A chain between two transitions."""

    point: Point
    tuner: StepSizeState
    memory: _Memory


class _UnderWay(NamedTuple):
    """A chain between two leapfrog steps of the transition with this number."""

    number: Array
    progress: PyTree  # the kernel's
    tuner: StepSizeState


class Block(NamedTuple):
    """Both ways to run it return the rows of a `History`. Those outside the spec are zero."""

    kernel: Kernel
    evaluate: Evaluate
    spec: BlockSpec
    chain: ChainInput

    def run_alone(self, jump: Jump | None) -> Array:
        """A loop over transitions, around a loop over steps."""

        def transition(i: Array, now: _Between) -> _Between:
            point = now.point if jump is None else self._after(jump, i, now.point)
            begun = self._begin(i, point, now.tuner)
            ended, scratch = run_to_end(self.kernel, self._dynamics, begun, now.memory.scratch)
            done = self._conclude(*self.kernel.finish(ended), now.tuner)
            return _Between(
                done.point, done.tuner, _Memory(scratch, _write(now.memory.rows, done, i))
            )

        start = _Between(self.chain.point, self.chain.tuner, self._memory())
        end = jax.lax.fori_loop(self.spec.start, self.spec.stop, transition, start)
        return end.memory.rows[:-1]

    def run_in_batch(self) -> Array:
        """One loop over steps, so that under `vmap` no chain waits for another's deeper tree.

        A chain that has finished the block moves on, and writes to a spare row. So the loop's
        condition is one for the whole batch, and `vmap` need not protect anything from it.
        """
        kernel, stop, chain = self.kernel, self.spec.stop, self.chain

        def step(carry: tuple[_UnderWay, _Memory]) -> tuple[_UnderWay, _Memory]:
            (i, progress, tuner), (scratch, rows) = carry
            idle = kernel.finish(progress)  # for a chain whose limit is 0
            moved, scratch = kernel.advance(self._dynamics, progress, scratch)
            point, info = select(chain.limit > 0, kernel.finish(moved), idle)
            done = self._conclude(point, info, tuner)
            rows = _write(rows, done, jnp.where(i < stop, i, len(rows) - 1))
            following = jnp.minimum(i + 1, stop)
            fresh = _UnderWay(following, self._begin(following, done.point, done.tuner), done.tuner)
            goes_on = moved.running & (chain.limit > 0)
            return select(goes_on, _UnderWay(i, moved, tuner), fresh), _Memory(scratch, rows)

        begun = self._begin(self.spec.start, chain.point, chain.tuner)
        start = _UnderWay(self.spec.start, begun, chain.tuner), self._memory()
        _, memory = jax.lax.while_loop(lambda now: _any_in_batch(now[0].number < stop), step, start)
        return memory.rows[:-1]

    @property
    def _dynamics(self) -> Dynamics:
        return Dynamics(self.evaluate, self.chain.metric, self.spec.tunes)

    def _memory(self) -> _Memory:
        position, count = self.chain.point.position, len(self.chain.noise.seed)
        rows = jnp.zeros((count + 1, 2 * position.size + _SCALARS), position.dtype)
        return _Memory(self.kernel.scratch(position), rows)

    def _after(self, jump: Jump, i: Array, point: Point) -> Point:
        def jumped() -> Point:
            counters = _JUMP_COUNTER + np.arange(math.prod(UNIFORMS), dtype=np.uint32)
            uniforms = uniform(_row(self.chain.noise.seed, i), counters, point.position.dtype)
            position = jump(point.position, uniforms.reshape(UNIFORMS))
            return Point(position, *self.evaluate(position))

        return jax.lax.cond(self.spec.jumps & (self.chain.limit > 0), jumped, lambda: point)

    def _begin(self, i: AnyArray, point: Point, tuner: StepSizeState) -> PyTree:
        momentum, seed = (_row(rows, i) for rows in self.chain.noise)
        jitter = self.kernel.jitter * (2 * uniform(seed, 0, momentum.dtype) - 1)
        # A probe is one step of size 0 from a point so unlikely that any finite one replaces it.
        probe = Point(momentum, _unevaluated(momentum.dtype), jnp.zeros_like(momentum))
        moving = point, momentum, jnp.exp(tuner.log_step) * (1 + jitter)
        point, momentum, step = select(self.spec.probes, (probe, 0, 0), moving)
        start = self._dynamics.launch(point, momentum)
        return self.kernel.begin(start, step, seed, self.chain.limit)

    def _conclude(self, point: Point, info: Info, tuner: StepSizeState) -> History:
        tuned = tuner.update(info.acceptance_rate, self.spec.target_accept)
        tuned = select(self.spec.tunes & (info.n_steps > 0), tuned, tuner)
        return History(point, info, jnp.exp(tuner.log_step), tuned)


def _row(rows: Array, i: AnyArray) -> Array:
    return jax.lax.dynamic_index_in_dim(rows, i, keepdims=False, allow_negative_indices=False)


def _write(rows: Array, history: History, i: AnyArray) -> Array:
    row = history.as_row()
    return jax.lax.dynamic_update_index_in_dim(rows, row, i, 0, allow_negative_indices=False)


@jax.custom_batching.custom_vmap
def _any_in_batch(flags: Array) -> Array:
    return flags.any()


_any_in_batch.def_vmap(lambda size, is_batched, flags: (_any_in_batch(flags), False))

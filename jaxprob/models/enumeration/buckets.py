"""The arithmetic of removing one block, in log space.

A table has the block's own axes of outcomes, then its parents', and last the variables. The
variables of a group are removed together: each alone in a plate, or a whole chain.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.core.arrays import AnyArray, Shape

Reduce = Callable[[Array], Array]  # over the first axis: `log_sum`, or `largest`


def joint(*tables: Array) -> Array:
    """The sum. What is impossible in one table is impossible, even if it makes another NaN.

    It is selected away, so under `exclude_unused` nothing about it reaches a derivative.
    """
    impossible = functools.reduce(operator.or_, (table == -jnp.inf for table in tables))
    return jnp.where(impossible, -jnp.inf, functools.reduce(operator.add, tables))


def log_sum(table: Array) -> Array:
    shift = peak(table, 1)
    return jnp.log(jnp.exp(table - shift).sum(0)) + shift


def largest(table: Array) -> Array:
    return table.max(0)


def peak(table: Array, ndim: int) -> Array:
    """Over the first axes. It is finite, and counts as a constant."""
    found = jax.lax.stop_gradient(table).max(tuple(range(ndim)))
    return jnp.where(jnp.isfinite(found), found, 0)


def pick(table: Array, noise: Array | None) -> Array:
    """An outcome along the first axis: by its share for uniform noise, or else the likeliest."""
    if noise is None:
        return table.argmax(0)
    weights = jnp.exp(table - peak(table, 1))
    reached = jnp.where(weights > 0, weights.cumsum(0), -1)
    return (reached >= noise * reached.max(0)).argmax(0)


class Plate(NamedTuple):
    """Variables that do not touch each other."""

    size: int

    @property
    def ndim(self) -> int:
        return 1

    @property
    def groups(self) -> int:
        return self.size

    def group_of(self, places: AnyArray) -> AnyArray:
        return places

    def total(self, table: Array, reduce: Reduce) -> Array:
        """For each outcome of the parents, and each group."""
        return reduce(table)

    def choose(self, table: Array, noise: Array | None) -> Array:
        """An outcome for each variable, from a table without parents."""
        return pick(table, noise)

    def around(self, table: Array, outside: Array) -> Array:
        """What all but its own column says of each variable, given what is said of the parents."""
        return outside[None]


class Chains(NamedTuple):
    """Markov chains along one axis. The table's first axes are the earlier states, oldest first."""

    shape: Shape
    axis: int
    order: int

    @property
    def ndim(self) -> int:
        return self.order + 1

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def groups(self) -> int:
        return self.size // self.shape[self.axis]

    def group_of(self, places: AnyArray) -> AnyArray:
        stride = math.prod(self.shape[self.axis + 1 :])
        return places // (stride * self.shape[self.axis]) * stride + places % stride

    def total(self, table: Array, reduce: Reduce) -> Array:
        last, _, shifts = self._forward(self._by_step(table), reduce)
        return reduce(last) + shifts.sum(0)

    def choose(self, table: Array, noise: Array | None) -> Array:
        """Forward filtering and backward sampling, or without noise Viterbi's algorithm."""
        steps, count = self._by_step(table), len(table)
        last, pasts, _ = self._forward(steps, largest if noise is None else log_sum)
        # Before the first step there is only one state, so its noise is free for the last.
        noise = None if noise is None else self._steps_first(noise)
        states = pick(last, None if noise is None else noise[0])

        def back(states: Array, step: tuple[Array, Array, Array | None]) -> tuple[Array, Array]:
            past, own, noise = step
            options = jnp.take_along_axis(_extended(past, own), states[None, None], 1)[:, 0]
            earlier = pick(options, noise) * (len(last) // count) + states // count
            return earlier, states % count

        _, chosen = jax.lax.scan(back, states, (pasts, steps, noise), reverse=True)
        return self._by_variable(chosen)

    def around(self, table: Array, outside: Array) -> Array:
        steps = self._by_step(table)
        last, pasts, _ = self._forward(steps, log_sum)

        def back(future: Array, own: Array) -> tuple[Array, Array]:
            both = joint(_oldest_first(own), future[None]).reshape(own.shape)
            earlier = log_sum(both.swapaxes(0, 1))
            return earlier - peak(earlier, earlier.ndim - 1), future

        end = jnp.broadcast_to(outside, last.shape).astype(last.dtype)
        _, futures = jax.lax.scan(back, end, steps, reverse=True)
        pasts = jax.vmap(_extended)(pasts, jnp.zeros_like(steps))
        return self._by_variable(joint(pasts, futures[:, None])).reshape(table.shape)

    def _forward(self, steps: Array, reduce: Reduce) -> tuple[Array, Array, Array]:
        """The weights of the last states, those before each step, and what each step took off."""

        def advance(past: Array, own: Array) -> tuple[Array, tuple[Array, Array]]:
            weights = reduce(_extended(past, own))
            shift = peak(weights, weights.ndim - 1)  # which keeps the digits of a long chain
            return weights - shift, (past, shift)

        start = jnp.full_like(steps[0, :, 0], -jnp.inf).at[0].set(0)
        last, by_step = jax.lax.scan(advance, start, steps)
        return last, *by_step

    def _by_step(self, table: Array) -> Array:
        """(step, the earlier states as one, the new state, parents ..., chain)"""
        return self._steps_first(table.reshape(-1, len(table), *table.shape[self.ndim :]))

    def _steps_first(self, x: Array) -> Array:
        leading = x.shape[:-1]
        moved = jnp.moveaxis(x.reshape(leading + self.shape), len(leading) + self.axis, 0)
        return moved.reshape(len(moved), *leading, self.groups)

    def _by_variable(self, x: Array) -> Array:
        """The inverse of `_steps_first`."""
        leading, others = x.shape[1:-1], self.shape[: self.axis] + self.shape[self.axis + 1 :]
        moved = jnp.moveaxis(x.reshape(len(x), *leading, *others), 0, len(leading) + self.axis)
        return moved.reshape(*leading, self.size)


def _extended(past: Array, own: Array) -> Array:
    """The weights after one more step, as (the oldest state, the later ones as one, ...)."""
    return _oldest_first(joint(past[:, None], own))


def _oldest_first(step: Array) -> Array:
    earlier, count, *rest = step.shape
    return step.reshape(count, earlier, *rest)

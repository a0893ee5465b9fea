"""Learn the sampler's coordinates in warm-up, and bring draws back to the model's own.

A window that recentres fits new evidence to its draws, and moves them to the new coordinates. The
next window replays those points, so that the metric learns from their gradients there.
"""

import functools
from collections.abc import Callable
from concurrent.futures import Executor
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core import host
from jaxprob.core.arrays import AnyArray, gathered
from jaxprob.core.packed import Packed
from jaxprob.sampling.engine.block import CAPACITY, History, take_chains
from jaxprob.sampling.schedule import Window
from jaxprob.sampling.state import ChainStates, Draws
from jaxprob.targets.passes.reparam.learning import estimate_direction, estimate_surrogate
from jaxprob.targets.passes.reparam.maps import Angle
from jaxprob.targets.passes.reparam.reparameterization import Reparameterization, Surrogates, View
from jaxprob.targets.target import Target
from jaxprob.tracing.staging import compile_ahead

_MOST_NUMBERS = 2**18  # in the points that one call views

# `_view_all`, without its first two arguments.
Viewer = Callable[[Packed, Packed, AnyArray, AnyArray, AnyArray], Packed]


class Recentring(NamedTuple):
    chart: Reparameterization
    viewer: Viewer
    rows: int  # of each chain, that it takes at once

    @classmethod
    def in_trace(cls, chart: Reparameterization, target: Target) -> Self:
        return cls(chart, jax.jit(functools.partial(_view_all, chart, target)), CAPACITY)

    @classmethod
    def from_host(
        cls, chart: Reparameterization, target: Target, count: int, threads: Executor
    ) -> Self:
        """It is compiled beside the sampler, for `count` chains."""
        rows = int(np.clip(_MOST_NUMBERS // (count * target.size), 1, CAPACITY))
        blank = Packed.of(chart.blank(target))
        points = np.zeros((count, rows, target.size), target.dtype)
        example = blank, blank, points, points, np.int32(0)
        compiled = compile_ahead(threads, functools.partial(_view_all, chart), target, *example)
        return cls(chart, lambda *args: host.on_host(gathered(compiled(target, *args))), rows)

    def learn(self, chains: ChainStates, window: Window, history: History) -> ChainStates:
        assert chains.evidence is not None
        xp, old = host.array_module(history), take_chains(chains.evidence, 0)
        position, _, gradient = history.point
        seen = self._view(old, old, position, gradient, window.length)
        used = (xp.arange(position.shape[1]) < window.length) & ~chains.health.stopped[:, None]
        new = {}
        for name, map in self.chart.maps.items():
            estimate = estimate_direction if isinstance(map, Angle) else estimate_surrogate
            found = estimate(seen.samples[name], seen.context, used, old[name])
            new[name] = jax.tree.map(lambda x, like: x.astype(like.dtype), found, old[name])
        moved = self._view(old, new, position, gradient, window.length).moved
        is_sound = (xp.isfinite(moved).all(-1) | ~used).all()
        new, moved = host.choose(is_sound, (new, moved), lambda: (dict(old), position))
        evidence = jax.tree.map(lambda x: xp.broadcast_to(x, (len(position), *x.shape)), new)
        return chains._replace(evidence=evidence, replay=moved)

    def restore(self, chains: ChainStates, draws: Draws) -> Draws:
        """With the model's own positions and log densities."""
        assert chains.evidence is not None
        evidence, position = take_chains(chains.evidence, 0), draws.position
        view = self._view(evidence, evidence, position, position, position.shape[1])
        return draws._replace(position=view.position, log_density=draws.log_density - view.log_det)

    def _view(
        self,
        evidence: Surrogates,
        other: Surrogates,
        position: AnyArray,
        gradient: AnyArray,
        length: AnyArray,
    ) -> View:
        """Of the first `length` of however many points each chain has."""
        xp, total = host.array_module(position), position.shape[1]
        packed = Packed.of(evidence), Packed.of(other)

        def view_some(_: None, number: AnyArray) -> tuple[None, Packed]:
            rows = xp.minimum(number * self.rows + xp.arange(self.rows), total - 1)
            count = xp.clip(length - rows[0], 0, self.rows).astype(np.int32)
            return None, self.viewer(*packed, position[:, rows], gradient[:, rows], count)

        def joined(parts: AnyArray) -> AnyArray:
            count, chains, rows, *shape = parts.shape
            return parts.swapaxes(0, 1).reshape(chains, count * rows, *shape)[:, :total]

        return jax.tree.map(joined, host.scan(view_some, None, -(-total // self.rows))[1]).open()


def _view_all(
    chart: Reparameterization,
    target: Target,
    evidence: Packed,
    other: Packed,
    positions: Array,
    gradients: Array,
    length: Array,
) -> Packed:
    """The views of the first `length` points of each chain. The rest of the result is 0."""
    count = len(positions)

    @jax.jit  # so that it is traced once
    @target.compact
    def view(position: Array, gradient: Array) -> Packed:
        return Packed.of(chart.view(target, evidence.open(), other.open(), position, gradient))

    def add(i: Array, views: Packed) -> Packed:
        place = i % count, i // count
        found = view(positions[place], gradients[place])
        return jax.tree.map(lambda rows, x: rows.at[place].set(x), views, found)

    shapes = view.eval_shape(positions[0, 0], gradients[0, 0])
    blank = jax.tree.map(lambda x: jnp.zeros(positions.shape[:2] + x.shape, x.dtype), shapes)
    return jax.lax.fori_loop(0, count * length, add, blank)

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
from jaxprob.sampling.adaptation.evidence import estimate_direction, estimate_evidence
from jaxprob.sampling.engine.block import CAPACITY, History, take_chains
from jaxprob.sampling.schedule import Window
from jaxprob.sampling.state import ChainStates, Draws
from jaxprob.targets.centring.chart import Chart, Evidences, View
from jaxprob.targets.centring.maps import Angle
from jaxprob.targets.target import Target
from jaxprob.tracing.staging import compile_ahead

# See `_view_all`, whose arguments after the first two it takes.
Viewer = Callable[[Evidences, Evidences, AnyArray, AnyArray, AnyArray], View]


class Recentring(NamedTuple):
    chart: Chart
    view: Viewer

    @classmethod
    def in_trace(cls, chart: Chart, target: Target) -> Self:
        return cls(chart, jax.jit(functools.partial(_view_all, chart, target)))

    @classmethod
    def from_host(cls, chart: Chart, target: Target, count: int, threads: Executor) -> Self:
        """It is compiled beside the sampler, for `count` chains."""
        blank, points = chart.blank(target), np.zeros((count, CAPACITY, target.size), target.dtype)
        example = blank, blank, points, points, np.int32(0)
        compiled = compile_ahead(threads, functools.partial(_view_all, chart), target, *example)
        return cls(chart, lambda *args: host.on_host(gathered(compiled(target, *args))))

    def learn(self, chains: ChainStates, window: Window, history: History) -> ChainStates:
        assert chains.evidence is not None
        xp, old = host.array_module(history), take_chains(chains.evidence, 0)
        position, _, gradient = (_filled(x) for x in history.point)
        length = xp.asarray(window.length, np.int32)
        seen = self.view(old, old, position, gradient, length)
        used = (xp.arange(CAPACITY) < length) & ~chains.health.stopped[:, None]
        new = {}
        for name, map in self.chart.maps.items():
            estimate = estimate_direction if isinstance(map, Angle) else estimate_evidence
            found = estimate(seen.sightings[name], seen.context, used, old[name])
            new[name] = jax.tree.map(lambda x, like: x.astype(like.dtype), found, old[name])
        replay = self.view(old, new, position, gradient, length).moved
        evidence = jax.tree.map(lambda x: xp.broadcast_to(x, (len(position), *x.shape)), new)
        return chains._replace(evidence=evidence, replay=replay)

    def restore(self, chains: ChainStates, draws: Draws) -> Draws:
        """With the model's own positions and log densities."""
        xp, evidence = host.array_module(draws), take_chains(chains.evidence, 0)
        assert evidence is not None
        total = draws.position.shape[1]

        def restore_block(_: None, number: AnyArray) -> tuple[None, tuple[AnyArray, AnyArray]]:
            rows = xp.minimum(number * CAPACITY + xp.arange(CAPACITY), total - 1)
            position, length = draws.position[:, rows], xp.minimum(total - rows[0], CAPACITY)
            view = self.view(evidence, evidence, position, position, length.astype(np.int32))
            return None, (view.position, view.log_det)

        _, blocks = host.scan(restore_block, None, -(-total // CAPACITY))
        position, log_det = (xp.concatenate(x, 1)[:, :total] for x in blocks)
        return draws._replace(position=position, log_density=draws.log_density - log_det)


def _filled(rows: AnyArray) -> AnyArray:
    """With as many rows for each chain as a block has room for."""
    spare = [(0, 0), (0, CAPACITY - rows.shape[1])] + [(0, 0)] * (rows.ndim - 2)
    return host.array_module(rows).pad(rows, spare)


def _view_all(
    chart: Chart,
    target: Target,
    evidence: Evidences,
    other: Evidences,
    positions: Array,
    gradients: Array,
    length: Array,
) -> View:
    """Of the first `length` points of each chain, one by one. The rest of the result is 0."""
    count = len(positions)
    view = jax.jit(functools.partial(chart.view, target, evidence, other))  # so it is traced once

    def add(i: Array, views: View) -> View:
        place = i % count, i // count
        found = view(positions[place], gradients[place])
        return jax.tree.map(lambda rows, x: rows.at[place].set(x), views, found)

    shapes = view.eval_shape(positions[0, 0], gradients[0, 0])
    blank = jax.tree.map(lambda x: jnp.zeros(positions.shape[:2] + x.shape, x.dtype), shapes)
    return jax.lax.fori_loop(0, count * length, add, blank)

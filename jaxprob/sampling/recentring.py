"""Learn the sampler's coordinates in warm-up, and bring draws back to the model's own.

A window that recentres fits new surrogates to its draws, and moves them to the new coordinates. The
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
from jaxprob.core.arrays import AnyArray, DType, Shape, gathered, is_traced
from jaxprob.core.packed import Packed
from jaxprob.sampling.engine.block import CAPACITY, History, take_chains
from jaxprob.sampling.plan import Plan
from jaxprob.sampling.schedule import Window
from jaxprob.sampling.state import ChainStates, Draws
from jaxprob.targets.coordinates import Coordinates, Surrogates, View
from jaxprob.targets.staged import StagedTarget
from jaxprob.targets.target import Target
from jaxprob.tracing.staging import compile_ahead, hoisted

_MOST_NUMBERS = 2**18  # in the points that one call views
_EFFECTS_STREAM = np.uint32(2**32 - 2)  # the sampler folds in counts, which never get so far

# `_view_all`, without its first two arguments.
Viewer = Callable[[Packed, Packed, AnyArray, AnyArray, AnyArray], Packed]


class Recentring(NamedTuple):
    coordinates: Coordinates
    viewer: Viewer
    rows: int  # of each chain, that it takes at once

    @classmethod
    def in_trace(cls, staged: StagedTarget) -> Self | None:
        if (coordinates := staged.coordinates) is None:
            return None
        viewer = jax.jit(functools.partial(_view_all, coordinates, staged.target))
        return cls(coordinates, viewer, CAPACITY)

    @classmethod
    def from_host(cls, staged: StagedTarget, count: int, threads: Executor) -> Self | None:
        """It is compiled beside the sampler, for `count` chains."""
        target, coordinates = staged.target, staged.coordinates
        if coordinates is None:
            return None
        rows = int(np.clip(_MOST_NUMBERS // (count * target.size), 1, CAPACITY))
        blank = Packed.of(coordinates.blank(target))
        points = np.zeros((count, rows, staged.size + coordinates.num_integrated), target.dtype)
        example = blank, blank, points, points, np.int32(0)
        view = functools.partial(_view_all, coordinates)
        program = staged.analysis.stage(("view", staged.passes.key), view, *example)
        compiled = compile_ahead(threads, program, target, *example)
        return cls(coordinates, lambda *args: host.on_host(gathered(compiled(target, *args))), rows)

    def learn(self, chains: ChainStates, window: Window, history: History) -> ChainStates:
        assert chains.evidence is not None
        xp, old = host.array_module(history), take_chains(chains.evidence, 0)
        position, _, gradient = history.point
        seen = self._view(old, old, position, gradient, window.length)
        used = (xp.arange(position.shape[1]) < window.length) & ~chains.health.stopped[:, None]
        new = self.coordinates.estimate(seen.samples, used, old)
        new = jax.tree.map(lambda x, like: x.astype(like.dtype), new, old)
        moved = self._view(old, new, position, gradient, window.length).moved
        is_sound = (xp.isfinite(moved).all(-1) | ~used).all()
        new, moved = host.choose(is_sound, (new, moved), lambda: (dict(old), position))
        evidence = jax.tree.map(lambda x: xp.broadcast_to(x, (len(position), *x.shape)), new)
        return chains._replace(evidence=evidence, replay=moved)

    def restore(self, chains: ChainStates, draws: Draws, plan: Plan, done: AnyArray) -> Draws:
        """With the model's own positions and log densities. `done` transitions came before."""
        assert chains.evidence is not None
        xp, evidence = host.array_module(draws), take_chains(chains.evidence, 0)
        position, log_density = draws.position, draws.log_density
        if count := self.coordinates.num_integrated:
            noise = _normals(plan, done, (*log_density.shape, count), position.dtype)
            position = xp.concatenate([position, noise], -1)
            log_density = log_density - (noise**2 + float(np.log(2 * np.pi))).sum(-1) / 2
        view = self._view(evidence, evidence, position, position, position.shape[1])
        return draws._replace(position=view.position, log_density=log_density - view.log_det)

    def positions(self, chains: ChainStates, points: np.ndarray) -> AnyArray:
        """The model's own, with any effects that are integrated out at their centre."""
        assert chains.evidence is not None
        evidence = take_chains(chains.evidence, 0)
        points = np.pad(points, [(0, 0), (0, 0), (0, self.coordinates.num_integrated)])
        return self._view(evidence, evidence, points, points, points.shape[1]).position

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


def _normals(plan: Plan, done: AnyArray, shape: Shape, dtype: DType) -> AnyArray:
    """Of shape (chain, transition, effect). Each transition has its own, wherever a run resumes."""
    chains, transitions, count = shape
    if is_traced(plan, done):
        key = jax.random.fold_in(jax.random.fold_in(plan.key, _EFFECTS_STREAM), done)
        return jax.random.normal(key, shape, dtype)
    seed = [*np.asarray(plan.key_words).tolist(), int(_EFFECTS_STREAM)]
    streams = (np.random.default_rng([*seed, int(done) + i]) for i in range(transitions))
    return np.stack([x.standard_normal((chains, count)) for x in streams], 1).astype(dtype)


def _view_all(
    coordinates: Coordinates,
    target: Target,
    evidence: Packed,
    other: Packed,
    positions: Array,
    gradients: Array,
    length: Array,
) -> Packed:
    """The views of the first `length` points of each chain. The rest of the result is 0."""
    count = len(positions)

    @target.compact
    def view_one(position: Array, gradient: Array) -> Packed:
        return Packed.of(
            coordinates.view(target, evidence.open(), other.open(), position, gradient)
        )

    view = jax.jit(hoisted(view_one, positions[0, 0], gradients[0, 0]))

    def add(i: Array, views: Packed) -> Packed:
        place = i % count, i // count
        found = view(positions[place], gradients[place])
        return jax.tree.map(lambda rows, x: rows.at[place].set(x), views, found)

    shapes = view.eval_shape(positions[0, 0], gradients[0, 0])
    blank = jax.tree.map(lambda x: jnp.zeros(positions.shape[:2] + x.shape, x.dtype), shapes)
    return jax.lax.fori_loop(0, count * length, add, blank)

"""The multinomial No-U-Turn sampler, one step at a time.

The trajectory doubles, forwards or backwards in time, until it starts to turn back on itself. The
next draw is one of its points, chosen by weight exp(-energy), with a bias towards the newest half.
The algorithm is Hoffman and Gelman's (2014), in the multinomial form of Betancourt (2017).
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.core import moved
from jaxprob.core.host import select
from jaxprob.mcmc._adaptive_steps import RESCUE, THOROUGH, Stride, adaptive_step
from jaxprob.mcmc._integrator import (
    DIVERGENT_ERROR,
    Dynamics,
    Info,
    Phase,
    Point,
    acceptance_of,
    report,
)
from jaxprob.mcmc._noise import uniform


class _Choice(NamedTuple):
    """The point that stands for a stretch of trajectory, and the stretch's total weight."""

    point: Point
    energy: Array
    log_weight: Array

    def merge(self, new: "_Choice", take_new: Array) -> "_Choice":
        chosen = select(take_new, new, self)
        return chosen._replace(log_weight=jnp.logaddexp(self.log_weight, new.log_weight))


class Tree(NamedTuple):
    running: Array
    tip: Phase
    other_end: Phase
    step: Array  # negative while the tip moves backwards in time
    flipped: Array  # the newest half grows from the other end than the one before it
    length: Array  # points so far, the starting one included
    choice: _Choice  # from the complete halves
    candidate: _Choice  # from the newest half
    start_energy: Array
    worst_error: Array  # in the energy
    acceptance: Array  # summed over the steps
    gradients: Array
    longest: Array
    seed: Array


@dataclasses.dataclass(frozen=True)
class Nuts:
    max_length: int  # the tree's depth
    adaptive_steps: bool = False
    rescues: bool = False  # split a step that is about to diverge, once its size is tuned

    jitter = 0.1  # it chooses its own length, so it needs less than HMC does
    __setstate__ = moved.restore

    @property
    def options(self) -> dict[str, Any]:
        return {
            "sampler": "nuts",
            "max_tree_depth": self.max_length,
            "adaptive_steps": self.adaptive_steps,
        }

    def rescuing(self, rescues: bool) -> "Nuts":
        return dataclasses.replace(self, rescues=rescues)

    def adaptive(self) -> "Nuts":
        return dataclasses.replace(self, adaptive_steps=True)

    def scratch(self, position: Array) -> Array:
        """Room for the complete subtrees that wait for a sibling, largest first: see `_merge`."""
        return jnp.zeros((self.max_length + 1, 3, position.size), position.dtype)

    def begin(self, start: Phase, step: Array, seed: Array, limit: Array | int) -> Tree:
        zero, one = jnp.zeros_like(start.energy), jnp.int32(1)
        choice = _Choice(start.point, start.energy, zero)
        return Tree(
            running=jnp.asarray(limit > 0),
            tip=start,
            other_end=start,
            step=step,
            flipped=jnp.asarray(False),
            length=one,
            choice=choice,
            candidate=choice,
            start_energy=start.energy,
            worst_error=zero,
            acceptance=zero,
            gradients=0 * one,
            longest=one << limit,
            seed=seed,
        )

    def advance(self, dynamics: Dynamics, tree: Tree, spans: Array) -> tuple[Tree, Array]:
        index = tree.length
        starts_half, ends_half = index & (index - 1) == 0, index & (index + 1) == 0
        flips = starts_half & (uniform(tree.seed, 3 * index + 1, tree.step.dtype) < 0.5)
        tip, other_end = select(flips, (tree.other_end, tree.tip), (tree.tip, tree.other_end))
        step = jnp.where(flips, -tree.step, tree.step)
        flipped = jnp.where(starts_half, flips, tree.flipped)

        stride = self._stride(dynamics, tip, step)
        # Adaptive steps keep the trajectory's error small, so they are tuned by each step's own.
        own_error, total_error = (stride.whole_energy - x for x in (tip.energy, tree.start_energy))
        acceptance = acceptance_of(abs(own_error) if self.adaptive_steps else total_error)
        tip, error = stride.end, stride.end.energy - tree.start_energy
        spans, turned, turned_inside = _merge(
            spans, tip.momentum, other_end.momentum, index, flipped
        )
        broken = ~(error < DIVERGENT_ERROR) | ~stride.reversible | turned_inside

        u, v = (uniform(tree.seed, 3 * index + k, step.dtype) for k in (0, 2))
        so_far = jnp.where(starts_half, -jnp.inf, tree.candidate.log_weight)
        new = _Choice(tip.point, tip.energy, -error)
        candidate = tree.candidate._replace(log_weight=so_far)
        candidate = candidate.merge(new, u < jax.nn.sigmoid(-error - so_far))
        half = candidate._replace(log_weight=jnp.where(ends_half, candidate.log_weight, -jnp.inf))
        choice = tree.choice.merge(
            half, ~broken & (v < jnp.exp(half.log_weight - tree.choice.log_weight))
        )

        grown = tree._replace(
            running=~broken & ~turned & (index + 1 < tree.longest),
            tip=tip,
            other_end=other_end,
            step=step,
            flipped=flipped,
            length=index + 1,
            choice=choice,
            candidate=candidate,
            worst_error=jnp.maximum(tree.worst_error, error),
            acceptance=tree.acceptance + acceptance,
            gradients=tree.gradients + stride.gradients,
        )
        return grown, spans

    def finish(self, tree: Tree) -> tuple[Point, Info]:
        steps, error = tree.length - 1, tree.worst_error
        acceptance = tree.acceptance / jnp.maximum(steps, 1).astype(error.dtype)
        depth = 32 - jax.lax.clz(steps)  # the bit length
        return tree.choice.point, report(
            acceptance, tree.choice.energy, error, tree.gradients, depth
        )

    def _stride(self, dynamics: Dynamics, tip: Phase, step: Array) -> Stride:
        if self.adaptive_steps:
            return adaptive_step(dynamics, tip, step, THOROUGH)
        if self.rescues:
            tolerance = jnp.where(dynamics.is_tuning, jnp.inf, RESCUE.tolerance)
            return adaptive_step(dynamics, tip, step, RESCUE._replace(tolerance=tolerance))
        end = dynamics.leapfrog(tip, step)
        return Stride(end, jnp.asarray(True), jnp.int32(1), end.energy)


class _Span(NamedTuple):
    """A subtree's first, last and summed momenta."""

    first: Array
    last: Array
    total: Array


class _Merging(NamedTuple):
    span: Array  # a `_Span`, stacked
    slot: Array
    digits: Array
    turned: Array


def _merge(
    spans: Array, momentum: Array, far_momentum: Array, index: Array, flipped: Array
) -> tuple[Array, Array, Array]:
    """Add the point at `index`, and check each subtree that it completes for a U-turn.

    Spans merge like the digits of a binary counter, one for each trailing 1 of `index`. Returns the
    spans, whether one turned, and whether that one was less than the whole trajectory.
    """

    def carry(state: _Merging) -> _Merging:
        new, slot = _Span(*state.span), state.slot - 1
        stored = jax.lax.dynamic_index_in_dim(spans, slot, 0, False, allow_negative_indices=False)
        first, last, total = jnp.where(index == 1, far_momentum, stored)
        first, last = select(flipped & (slot == 0), (last, first), (first, last))
        old = _Span(first, last, total)
        joined = jnp.stack([old.first, new.last, old.total + new.total])
        return _Merging(joined, slot, state.digits >> 1, _turns(old, new))

    slot = jax.lax.population_count(index)
    start = _Merging(jnp.stack([momentum] * 3), slot, digits=index, turned=jnp.asarray(False))
    span, slot, _, turned = jax.lax.while_loop(
        lambda m: (m.digits & 1 == 1) & ~m.turned, carry, start
    )
    spans = jax.lax.dynamic_update_index_in_dim(spans, span, slot, 0, allow_negative_indices=False)
    return spans, turned, turned & (slot > 0)


def _turns(old: _Span, new: _Span) -> Array:
    """Whether two adjacent spans make a U-turn: an end moves against the sum of the momenta."""
    spans = [
        _Span(old.first, new.last, old.total + new.total),
        # On a round Gaussian the whole can miss a turn at the seam, so each half is also
        # checked together with the nearest point of the other.
        _Span(old.first, new.first, old.total + new.first),
        _Span(old.last, new.last, old.last + new.total),
    ]
    products = jnp.stack([end * span.total for span in spans for end in (span.first, span.last)])
    return products.sum(-1).min() <= 0

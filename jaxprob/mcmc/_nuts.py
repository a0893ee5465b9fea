"""One transition of the multinomial No-U-Turn sampler.

The trajectory doubles, forwards or backwards in time, until it starts to turn back on itself. The
next draw is one of its points, chosen by weight exp(-energy), with a bias towards the newest half.
The algorithm is Hoffman and Gelman's (2014), in the multinomial form of Betancourt (2017).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.mcmc._integrator import DIVERGENT_ERROR, Evaluate, Info, Phase, Point, leapfrog, select
from jaxprob.mcmc._metric import Metric
from jaxprob.mcmc._noise import Noise


class _Choice(NamedTuple):
    """The point that stands for a stretch of trajectory, and the stretch's total weight."""

    point: Point
    energy: Array
    log_weight: Array


class _Growth(NamedTuple):
    """What changes with every leapfrog step."""

    tip: Phase
    spans: Array  # the complete subtrees that wait for a sibling, largest first: see `_merge`
    length: Array  # points so far, the starting one included
    acceptance: Array  # summed over the steps
    worst_error: Array  # in the energy
    turned: Array
    broken: Array  # the newest half diverged or turned within itself, and must not be chosen from


class _Tree(NamedTuple):
    """What changes with every doubling."""

    growth: _Growth
    other_end: Phase
    choice: _Choice
    step: Array  # negative while the tip moves backwards in time
    depth: Array


_Carry = tuple[Array, Array, Array, Array]  # span, slot, digits, turned


def _turns(old: Array, new: Array) -> Array:
    """Whether two adjacent spans make a U-turn: an end moves against the sum of the momenta."""
    (old_first, old_last, old_sum), (new_first, new_last, new_sum) = old, new
    stretches = [
        (old_first, new_last, old_sum + new_sum),
        # On a round Gaussian the whole can miss a turn at the seam, so each half is also
        # checked together with the nearest point of the other.
        (old_first, new_first, old_sum + new_first),
        (old_last, new_last, old_last + new_sum),
    ]
    products = jnp.stack([end * total for *ends, total in stretches for end in ends])
    return products.sum(-1).min() <= 0


def _merge(spans: Array, momentum: Array, index: Array) -> tuple[Array, Array, Array]:
    """Add the point at `index`, and check each subtree that it completes for a U-turn.

    A span is a subtree's first, last and summed momenta. Spans merge like the digits of a binary
    counter, one for each trailing 1 of `index`. Returns the spans, whether one turned, and whether
    that one was less than the whole trajectory.
    """

    def carries(state: _Carry) -> Array:
        _, _, digits, turned = state
        return (digits & 1 == 1) & ~turned

    def carry(state: _Carry) -> _Carry:
        new, slot, digits, _ = state
        old = jax.lax.dynamic_index_in_dim(spans, slot - 1, keepdims=False)
        return jnp.stack([old[0], new[1], old[2] + new[2]]), slot - 1, digits >> 1, _turns(old, new)

    start = jnp.stack([momentum] * 3), jax.lax.population_count(index), index, jnp.asarray(False)
    span, slot, _, turned = jax.lax.while_loop(carries, carry, start)
    return jax.lax.dynamic_update_index_in_dim(spans, span, slot, 0), turned, turned & (slot > 0)


def _combine(old: _Choice, new: _Choice, take_new: Array) -> _Choice:
    chosen = select(take_new, new, old)
    return chosen._replace(log_weight=jnp.logaddexp(old.log_weight, new.log_weight))


def nuts_transition(
    evaluate: Evaluate,
    metric: Metric,
    point: Point,
    step_size: Array,
    noise: Noise,
    max_depth: Array,
    capacity: int,
) -> tuple[Point, Info]:
    """`max_depth` may be traced, but must not exceed `capacity`."""
    start = Phase.launch(point, noise.momentum, metric)
    start_energy = start.energy

    def grow(growth: _Growth, choice: _Choice, step: Array) -> tuple[_Growth, _Choice]:
        tip = leapfrog(evaluate, metric, growth.tip, step)
        error = tip.energy - start_energy
        share = jax.nn.sigmoid(-error - choice.log_weight)
        new = _Choice(tip.point, tip.energy, -error)
        choice = _combine(choice, new, noise.uniform(3 * growth.length) < share)
        spans, turned, turned_inside = _merge(growth.spans, tip.momentum, growth.length)
        diverged = ~(error < DIVERGENT_ERROR)
        acceptance = growth.acceptance + jnp.where(diverged, 0, jnp.exp(-jnp.maximum(error, 0)))
        length, broken = growth.length + 1, diverged | turned_inside
        worst_error = jnp.maximum(growth.worst_error, error)
        return _Growth(tip, spans, length, acceptance, worst_error, turned, broken), choice

    def double(tree: _Tree) -> _Tree:
        growth, length = tree.growth, tree.growth.length
        reverse, ends = noise.uniform(3 * length + 1) < 0.5, (growth.tip, tree.other_end)
        tip, other_end = select(reverse, ends[::-1], ends)
        step = jnp.where(reverse, -tree.step, tree.step)
        spans = growth.spans.at[0, :2].set(jnp.stack([other_end.momentum, tip.momentum]))
        nothing_yet = tree.choice._replace(log_weight=jnp.full_like(start_energy, -jnp.inf))
        growth, new = jax.lax.while_loop(
            lambda state: (state[0].length < 2 * length) & ~state[0].broken,
            lambda state: grow(*state, step),
            (growth._replace(tip=tip, spans=spans), nothing_yet),
        )
        odds = jnp.exp(new.log_weight - tree.choice.log_weight)
        choice = _combine(tree.choice, new, ~growth.broken & (noise.uniform(3 * length + 2) < odds))
        return _Tree(growth, other_end, choice, step, tree.depth + 1)

    def goes_on(tree: _Tree) -> Array:
        return ~tree.growth.turned & ~tree.growth.broken & (tree.depth < max_depth)

    zero, no = jnp.zeros_like(start_energy), jnp.asarray(False)
    spans = jnp.broadcast_to(start.momentum, (capacity + 1, 3, start.momentum.size))
    growth = _Growth(start, spans, jnp.int32(1), zero, zero, no, no)
    tree = _Tree(growth, start, _Choice(point, start_energy, zero), step_size, jnp.int32(0))
    growth, _, choice, _, depth = jax.lax.while_loop(goes_on, double, tree)
    steps = growth.length - 1
    acceptance = growth.acceptance / jnp.maximum(steps, 1).astype(zero.dtype)
    diverged = ~(growth.worst_error < DIVERGENT_ERROR)
    return choice.point, Info(acceptance, diverged, choice.energy, growth.worst_error, steps, depth)

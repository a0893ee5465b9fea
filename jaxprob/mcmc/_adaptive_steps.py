"""A step that splits itself where the curvature is high: WALNUTS.

The step is halved until the energy changes little over it. That keeps the sampler reversible only
if the way back would choose the same split, so the coarser ones are tried backwards too
(Bou-Rabee, Carpenter, Kleppe and Liu, 2025).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.core.host import select
from jaxprob.mcmc._integrator import DIVERGENT_ERROR, Dynamics, Phase


class Splitting(NamedTuple):
    tolerance: Array | float  # on the change of energy
    most_parts: int


THOROUGH = Splitting(0.5, 2**8)
RESCUE = Splitting(4.0, 2**4)  # which leaves all but the rare unstable step whole


class Stride(NamedTuple):
    end: Phase
    reversible: Array
    gradients: Array
    whole_energy: Array  # after the step taken whole, by which its size is tuned


class _Crossing(NamedTuple):
    phase: Phase
    taken: Array


class _Attempt(NamedTuple):
    stride: Stride
    parts: Array  # into which to split the step next, or 0 at the end
    backwards: Array


def adaptive_step(dynamics: Dynamics, start: Phase, step: Array, splitting: Splitting) -> Stride:
    """All tries share one loop, so that the gradient appears once."""

    def cross(origin: Phase, step: Array, parts: Array) -> _Crossing:
        part = step / parts.astype(step.dtype)
        return jax.lax.while_loop(
            lambda so_far: (so_far.taken < parts) & (so_far.phase.energy < jnp.inf),
            lambda so_far: _Crossing(dynamics.leapfrog(so_far.phase, part), so_far.taken + 1),
            _Crossing(origin, jnp.int32(0)),
        )

    def attempt(state: _Attempt) -> _Attempt:
        stride, parts, backwards = state
        origin = select(backwards, stride.end, start)
        reached, taken = cross(origin, jnp.where(backwards, -step, step), parts)
        change = jnp.abs(reached.energy - origin.energy)
        is_calm = (change <= splitting.tolerance) | (step == 0)
        stride = Stride(
            select(backwards, stride.end, reached),
            ~(backwards & is_calm),
            stride.gradients + taken,
            jnp.where(stride.gradients == 0, reached.energy, stride.whole_energy),
        )
        backwards |= is_calm | (parts == splitting.most_parts)
        is_lost = backwards & ~(stride.end.energy - start.energy < DIVERGENT_ERROR)
        parts = jnp.where(backwards, parts // 2, parts * 2)
        return _Attempt(stride, jnp.where(stride.reversible & ~is_lost, parts, 0), backwards)

    blank = Stride(start, jnp.asarray(True), jnp.int32(0), jnp.zeros_like(start.energy))
    first = _Attempt(blank, parts=jnp.int32(1), backwards=jnp.asarray(False))
    return jax.lax.while_loop(lambda state: state.parts > 0, attempt, first).stride

"""A step that splits itself where the curvature is high: WALNUTS.

The step is halved until the energy changes little over it. That keeps the sampler reversible only
if the way back would choose the same split, so the coarser ones are tried backwards too
(Bou-Rabee, Carpenter, Kleppe and Liu, 2025).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.mcmc._integrator import DIVERGENT_ERROR, Dynamics, Phase, acceptance_of, select

_TOLERANCE = 0.5  # on the change of energy
_MOST_PARTS = 2**8


class Stride(NamedTuple):
    end: Phase
    reversible: Array
    gradients: Array
    acceptance: Array  # of the step taken whole, by which its size is tuned


def adaptive_step(dynamics: Dynamics, start: Phase, step: Array) -> Stride:
    """All tries share one loop, so that the gradient appears once."""

    def cross(origin: Phase, step: Array, parts: Array) -> tuple[Phase, Array]:
        def is_under_way(state: tuple[Phase, Array]) -> Array:
            return (state[1] < parts) & (state[0].energy < jnp.inf)

        def move(state: tuple[Phase, Array]) -> tuple[Phase, Array]:
            return dynamics.leapfrog(state[0], step / parts.astype(step.dtype)), state[1] + 1

        return jax.lax.while_loop(is_under_way, move, (origin, jnp.int32(0)))

    def attempt(state: tuple[Stride, Array, Array]) -> tuple[Stride, Array, Array]:
        stride, parts, backwards = state
        origin = select(backwards, stride.end, start)
        reached, taken = cross(origin, jnp.where(backwards, -step, step), parts)
        change = jnp.abs(reached.energy - origin.energy)
        is_calm = (change <= _TOLERANCE) | (step == 0)
        stride = Stride(
            select(backwards, stride.end, reached),
            ~(backwards & is_calm),
            stride.gradients + taken,
            jnp.where(stride.gradients == 0, acceptance_of(change), stride.acceptance),
        )
        backwards |= is_calm | (parts == _MOST_PARTS)
        is_lost = backwards & ~(stride.end.energy - start.energy < DIVERGENT_ERROR)
        parts = jnp.where(backwards, parts // 2, parts * 2)
        return stride, jnp.where(stride.reversible & ~is_lost, parts, 0), backwards

    blank = Stride(start, jnp.asarray(True), jnp.int32(0), jnp.zeros_like(start.energy))
    state = blank, jnp.int32(1), jnp.asarray(False)
    return jax.lax.while_loop(lambda state: state[1] > 0, attempt, state)[0]

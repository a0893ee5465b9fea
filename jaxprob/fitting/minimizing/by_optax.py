"""Descend with the user's optax optimiser, and keep the best point that it passes."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxprob.core import host
from jaxprob.core.arrays import AnyArray
from jaxprob.fitting.minimizing.curvature import Loss
from jaxprob.fitting.minimizing.landscape import STEPS_PER_CALL, Landscape, Params, rounding_error
from jaxprob.fitting.minimizing.lbfgs import Descent, Stop
from jaxprob.fitting.minimizing.optimizers import Memory, Optimizer, first_memory, update
from jaxprob.tracing.staging import traced_once

_PATIENCE = 200  # steps that gain nothing


class _Walk(NamedTuple):
    params: Params
    memory: Memory
    best: Params
    least: AnyArray  # the loss there
    stalled: AnyArray = np.int32(0)
    steps: AnyArray = np.int32(0)

    def goes_on(self, max_steps: AnyArray) -> AnyArray:
        return (self.stalled < _PATIENCE) & (self.steps < max_steps)


def with_optimizer(landscape: Landscape, optimizer: Optimizer, max_steps: int) -> Descent:
    packing = landscape.packing

    @traced_once
    def begin(start: Array) -> _Walk:
        params = packing.unpack(start)
        unseen = jnp.asarray(jnp.inf, start.dtype)
        return _Walk(params, first_memory(optimizer, params), best=params, least=unseen)

    @landscape.compile
    def advance(loss: Loss, walk: _Walk) -> _Walk:
        limit = jnp.minimum(walk.steps + STEPS_PER_CALL, max_steps)
        return jax.lax.while_loop(
            lambda walk: walk.goes_on(limit),
            lambda walk: _step(lambda params: loss(packing.pack(params)), optimizer, walk),
            walk,
        )

    def descend(start: AnyArray) -> Stop:
        first = host.on_host(begin(start))
        last = host.repeat_while(lambda walk: walk.goes_on(max_steps), advance, first)
        return Stop(landscape.flatten(last.best), last.stalled >= _PATIENCE)

    return descend


def _step(loss: Callable[[Params], Array], optimizer: Optimizer, walk: _Walk) -> _Walk:
    """From a point that is not finite, it goes halfway back to the best."""
    params, memory, best, least = walk.params, walk.memory, walk.best, walk.least
    value, gradient = jax.value_and_grad(loss)(params)
    is_finite = jnp.isfinite(value) & jnp.isfinite(optax.tree.norm(gradient, ord="inf"))
    is_best = is_finite & (value <= least + rounding_error(value))
    stalled = jnp.where(value < least - rounding_error(value), 0, walk.stalled + 1)
    best, least = optax.tree.where(is_best, (params, jnp.minimum(value, least)), (best, least))
    updates, newer = update(optimizer, memory, params, loss, value, gradient)
    moved = optax.apply_updates(params, updates)
    back = jax.tree.map(lambda a, b: jnp.where(jnp.isfinite(a), (a + b) / 2, b), params, best)
    params, memory = optax.tree.where(is_finite, (moved, newer), (back, memory))
    return _Walk(params, memory, best, least, stalled, walk.steps + 1)

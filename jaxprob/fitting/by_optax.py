"""Fit any guide with an optax optimiser."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxprob.core import host
from jaxprob.core.progress import Bar
from jaxprob.fitting import by_natural_gradients
from jaxprob.fitting.annealing import Move, Place, Trail
from jaxprob.fitting.elbo import as_guide, estimate_elbo
from jaxprob.fitting.guides import Family
from jaxprob.fitting.natural import FIRST_SCALE, Frame
from jaxprob.fitting.task import Outcome, Task
from jaxprob.tracing.mapping import map_in_blocks
from jaxprob.tracing.staging import call_traced

_START, _STEP, _CHECK = 3, 4, 5  # the stages, each with its own noise
_LEARNING_RATE = 0.05


def fit_gaussian(
    task: Task, name: str, rank: int | None, start: Any, optimizer: Any, bar: Bar
) -> Outcome:
    """If no optimiser is given, natural gradients find the posterior first."""
    if optimizer is None:
        frame, trails = by_natural_gradients.approach(task, name, start, bar)
    else:
        frame, trails = Frame.at(start, dense=False, scale=1.0), []

    def begin(task: Task, frame: Frame) -> tuple[Family, Any]:
        family, params = Family.around(name, frame, rank, task.key_for(_START))
        if optimizer is not None:
            params["log_scale"] += math.log(FIRST_SCALE)
        return family, params

    def estimate(task: Task, family: Family, params: Any, key: Array, row: Array) -> Any:
        z = family.build(params).sample(key, (task.num_samples,))
        own = family.build(jax.lax.stop_gradient(params)).log_prob(z)
        log_weights = jax.vmap(task.log_density, (0, None))(z, row) - own
        return log_weights.mean(), log_weights

    def finish(task: Task, family: Family, params: Any) -> Any:
        guide, shape = family.build(params), (task.num_checks,)
        z, own = guide.sample_and_log_prob(task.key_for(_CHECK), shape)
        log_weights = map_in_blocks(task.log_density, z, shape) - own
        return guide, (log_weights, task.potential._packing.unpack(z))

    family, params = call_traced(begin, task, frame)
    trail = _ascend(task, estimate, family, params, optimizer, bar)
    guide, weighed = call_traced(finish, task, family, trail.place.average)
    return Outcome(guide, [*trails, trail], *host.on_host(weighed))


def fit_own(
    task: Task, make_guide: Callable[[Any], Any], params: Any, optimizer: Any, bar: Bar
) -> Outcome:
    def estimate(task: Task, _: None, params: Any, key: Array, row: Array) -> Any:
        whole, batches = task.potential.model, task.schedule.batches

        def log_joint(values: Mapping[str, Array]) -> Array:
            return batches.take(whole, row)._log_joint(values, batches.weights)

        return estimate_elbo(log_joint, as_guide(whole, make_guide(params)), key, task.num_samples)

    def check(task: Task, guide: Any) -> Any:
        def weigh(key: Array) -> tuple[Array, Any]:
            drawn = guide._draw(key, {})
            values = {name: drawn[name] for name in guide.event_shape}
            return task.potential.model._log_joint(values) - guide._log_joint(values), values

        keys = jax.random.split(task.key_for(_CHECK), task.num_checks)
        return map_in_blocks(weigh, keys, keys.shape)

    trail = _ascend(task, estimate, None, params, optimizer, bar)
    guide = as_guide(task.potential.model, make_guide(params := trail.place.average))
    log_weights, draws = host.on_host(call_traced(check, task, guide))
    return Outcome(guide, [trail], log_weights, draws, params)


def _ascend(task: Task, estimate: Any, extra: Any, params: Any, optimizer: Any, bar: Bar) -> Trail:
    """`estimate(task, extra, params, key, row)` gives the ELBO and the draws' log weights."""
    chosen = optax.adam(_LEARNING_RATE, b2=0.99) if optimizer is None else optimizer
    optimizer = optax.with_extra_args_support(chosen)

    def begin(params: Any) -> Place:
        params = jax.tree.map(lambda x: x.astype(x.dtype), params)  # no longer weakly typed
        return Place((params, optimizer.init(params)), params)

    def step(task: Task, extra: Any, state: Any, number: Array, share: Array, row: Array) -> Move:
        def loss(params: Any) -> tuple[Array, Array]:
            elbo, log_weights = estimate(task, extra, params, task.key_for(_STEP, number), row)
            return -elbo, log_weights

        params, memory = state
        (value, log_weights), gradient = jax.value_and_grad(loss, has_aux=True)(params)
        extras = {"value": value, "grad": gradient, "value_fn": lambda p: loss(p)[0]}
        updates, memory = optimizer.update(gradient, memory, params, **extras)
        moved = optax.apply_updates(params, optax.tree.scale(share, updates))
        is_fine = jnp.array(
            [jnp.isfinite(x).all() for x in jax.tree.leaves((gradient, moved))]
        ).all()
        state = optax.tree.where(is_fine, (moved, memory), state)
        slope = jax.tree.map(lambda x: jnp.where(is_fine, x, 0), gradient)
        return Move(state, state[0], slope, log_weights)

    return task.anneal(step, extra, call_traced(begin, params), bar)

"""Minimise a deterministic loss with an optax optimiser, and judge where it stopped."""

from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxprob.core.arrays import AnyArray, PyTree
from jaxprob.fitting.minimizing.lbfgs import Loss, lbfgs, rounding_error
from jaxprob.fitting.minimizing.probing import probe

Optimizer: TypeAlias = optax.GradientTransformation

_PATIENCE = 200  # steps that gain nothing


class Minimum(NamedTuple):
    params: PyTree
    loss: Array
    settled: Array  # it stopped by itself, and not for want of steps
    runaway: PyTree  # for each leaf: it has gone far, and the loss goes on falling beyond
    unsettled: PyTree  # for each leaf: the loss falls right beside it, or it is stuck at a wall

    @property
    def converged(self) -> Array:
        faults = jnp.array(jax.tree.leaves((self.runaway, self.unsettled)), bool)
        return self.settled & jnp.isfinite(self.loss) & ~faults.any()


def check_optimizer(optimizer: Any) -> None:
    has_methods = all(callable(getattr(optimizer, name, None)) for name in ("init", "update"))
    if not (optimizer is None or has_methods):
        raise TypeError(
            f"optimizer must come from optax, such as optax.adam(0.01), but is {optimizer!r:.80}."
        )


def best_of(loss: Loss, starts: PyTree, optimizer: Optimizer | None, max_steps: int) -> Minimum:
    """From starts that are stacked on a first axis. Of equal results, it takes the first."""
    results = jax.lax.map(lambda start: _minimize(loss, start, optimizer, max_steps), starts)
    least = results.loss.min()
    is_best = (results.loss <= least + rounding_error(least)) | (results.loss == least)
    best = jax.tree.map(lambda x: x[is_best.argmax()], results)
    # A start that was already far out has not seen itself run away, but another may have.
    runaway = jax.tree.map(lambda flags: (flags & is_best).any(), results.runaway)
    return best._replace(runaway=runaway)


def _minimize(loss: Loss, start: PyTree, optimizer: Optimizer | None, max_steps: int) -> Minimum:
    origin, unravel = ravel_pytree(start)

    @jax.jit  # so that it is traced once
    def flat_loss(x: Array) -> Array:
        value = loss(unravel(x)).astype(x.dtype)
        return jnp.where(jnp.isnan(value), jnp.inf, value)

    if optimizer is None:
        x, settled = lbfgs(flat_loss, origin, max_steps)
    else:
        end, settled = _descend(
            lambda p: flat_loss(ravel_pytree(p)[0]), start, optimizer, max_steps
        )
        x = ravel_pytree(end)[0]
    value, *faults = probe(flat_loss, origin, x)
    by_leaf = (jax.tree.map(jnp.any, unravel(flags.astype(x.dtype))) for flags in faults)
    return Minimum(unravel(x), value, settled, *by_leaf)


class _Search(NamedTuple):
    params: PyTree
    memory: optax.OptState
    best: PyTree
    least: Array  # the loss there
    stalled: AnyArray = 0
    steps: AnyArray = 0


def _descend(
    loss: Loss, start: PyTree, optimizer: Optimizer, max_steps: int
) -> tuple[PyTree, Array]:
    """The best point, and whether the optimiser had stopped gaining before its steps ran out."""
    optimizer = optax.with_extra_args_support(optimizer)

    def step(search: _Search) -> _Search:
        params, memory, best, least = search.params, search.memory, search.best, search.least
        value, gradient = jax.value_and_grad(loss)(params)
        is_finite = jnp.isfinite(value) & jnp.isfinite(optax.tree.norm(gradient, ord="inf"))
        is_best = is_finite & (value <= least + rounding_error(value))
        stalled = jnp.where(value < least - rounding_error(value), 0, search.stalled + 1)
        best, least = optax.tree.where(is_best, (params, jnp.minimum(value, least)), (best, least))
        extras = {"value": value, "grad": gradient, "value_fn": loss}
        updates, newer = optimizer.update(gradient, memory, params, **extras)
        moved = optax.apply_updates(params, updates)
        back = jax.tree.map(lambda a, b: jnp.where(jnp.isfinite(a), (a + b) / 2, b), params, best)
        params, memory = optax.tree.where(is_finite, (moved, newer), (back, memory))
        return _Search(params, memory, best, least, stalled, search.steps + 1)

    unseen = jnp.asarray(jnp.inf, jax.eval_shape(loss, start).dtype)
    first = _Search(start, optimizer.init(start), best=start, least=unseen)
    last = jax.lax.while_loop(
        lambda s: (s.stalled < _PATIENCE) & (s.steps < max_steps), step, first
    )
    return last.best, last.stalled >= _PATIENCE

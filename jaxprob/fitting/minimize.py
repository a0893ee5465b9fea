"""Minimise a deterministic loss with an optax optimiser, and judge where it stopped."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

Loss = Callable[[Any], Array]

_MOST_WHITENED = 200  # unknowns, for which a Hessian is cheap enough to guide L-BFGS
_ROUND = 50  # steps of L-BFGS between two Hessians
_MOST_PROBED = 64  # coordinates along which the result is tested


class Minimum(NamedTuple):
    params: Any
    loss: Array
    settled: Array  # it stopped by itself, and not for want of steps
    runaway: Any  # for each leaf: it has gone far, and the loss goes on falling beyond
    unsettled: Any  # for each leaf: the loss falls right beside it, or it is stuck at a wall

    @property
    def converged(self) -> Array:
        faults = jnp.array(jax.tree.leaves((self.runaway, self.unsettled)), bool)
        return self.settled & jnp.isfinite(self.loss) & ~faults.any()


def check_optimizer(optimizer: Any) -> None:
    if not (
        optimizer is None or all(callable(getattr(optimizer, n, 0)) for n in ("init", "update"))
    ):
        raise TypeError(
            f"optimizer must come from optax, such as optax.adam(0.01), but is {optimizer!r:.80}."
        )


def best_of(loss: Loss, starts: Any, optimizer: Any, max_steps: int) -> Minimum:
    """From starts that are stacked on a first axis. Of equal results, it takes the first."""
    results = jax.lax.map(lambda start: _minimize(loss, start, optimizer, max_steps), starts)
    least = results.loss.min()
    is_best = (results.loss <= least + _noise(least)) | (results.loss == least)
    best = jax.tree.map(lambda x: x[is_best.argmax()], results)
    # A start that was already far out has not seen itself run away, but another may have.
    runaway = jax.tree.map(lambda flags: (flags & is_best).any(), results.runaway)
    return best._replace(runaway=runaway)


def _minimize(loss: Loss, start: Any, optimizer: Any, max_steps: int) -> Minimum:
    """With no optimiser given, it uses L-BFGS in coordinates that the Hessian makes round."""
    origin, unravel = ravel_pytree(start)

    @jax.jit  # so that it is traced once
    def flat_loss(x: Array) -> Array:
        value = loss(unravel(x)).astype(x.dtype)
        return jnp.where(jnp.isnan(value), jnp.inf, value)

    if optimizer is None and origin.size <= _MOST_WHITENED:
        x, settled = _in_rounds(flat_loss, origin, max_steps)
    else:
        patience = 3 if optimizer is None else 200
        chosen = optax.lbfgs() if optimizer is None else optimizer
        end, _, steps = _descend(
            lambda p: flat_loss(ravel_pytree(p)[0]), start, chosen, max_steps, patience
        )
        x, settled = ravel_pytree(end)[0], steps < max_steps
    value, *faults = _probe(flat_loss, origin, x)
    by_leaf = (jax.tree.map(jnp.any, unravel(flags.astype(x.dtype))) for flags in faults)
    return Minimum(unravel(x), value, settled, *by_leaf)


def _noise(value: Array) -> Array:
    """A change of the loss that rounding could explain."""
    return 4 * jnp.finfo(value.dtype).eps * (1 + jnp.abs(value))


def _descend(
    loss: Loss, start: Any, optimizer: Any, max_steps: Any, patience: int
) -> tuple[Any, Array, Array]:
    """The best point, its loss and the steps taken. It stops after `patience` steps of no gain."""
    optimizer = optax.with_extra_args_support(optimizer)

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        params, state, best, least, stalled, count = carry
        value, gradient = jax.value_and_grad(loss)(params)
        is_finite = jnp.isfinite(value) & jnp.isfinite(optax.tree.norm(gradient, ord="inf"))
        is_best = is_finite & (value <= least + _noise(value))
        stalled = jnp.where(value < least - _noise(value), 0, stalled + 1)
        best, least = optax.tree.where(is_best, (params, jnp.minimum(value, least)), (best, least))
        updates, moved = optimizer.update(
            gradient, state, params, value=value, grad=gradient, value_fn=loss
        )
        retreat = jax.tree.map(
            lambda a, b: jnp.where(jnp.isfinite(a), (a + b) / 2, b), params, best
        )
        following = optax.tree.where(
            is_finite, (optax.apply_updates(params, updates), moved), (retreat, state)
        )
        return *following, best, least, stalled, count + 1

    unseen = jnp.asarray(jnp.inf, jax.eval_shape(loss, start).dtype)
    carry: Any = start, optimizer.init(start), start, unseen, 0, 0
    *_, best, least, _, count = jax.lax.while_loop(
        lambda c: (c[4] < patience) & (c[5] < max_steps), step, carry
    )
    return best, least, count


def _in_rounds(loss: Loss, start: Array, max_steps: int) -> tuple[Array, Array]:
    """L-BFGS starts afresh in new coordinates, until a whole round gains nothing."""

    def one_round(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        x, before, _, count = carry
        frame, blank = _frame(loss, x), jnp.zeros_like(x)
        limit = jnp.minimum(_ROUND, max_steps - count)
        u, value, steps = _descend(
            lambda u: loss(x + _times(frame, u)), blank, optax.lbfgs(), limit, 2
        )
        return x + _times(frame, u), value, ~(value < before - _noise(value)), count + steps

    carry: Any = start, jnp.asarray(jnp.inf, start.dtype), False, 0
    x, _, settled, _ = jax.lax.while_loop(lambda c: ~c[2] & (c[3] < max_steps), one_round, carry)
    return x, settled


def _times(matrix: Array, vector: Array) -> Array:
    return (matrix * vector).sum(-1)


def gradient_and_hessian(loss: Loss, x: Array) -> tuple[Array, Array]:
    """In reverse mode twice, which a `custom_vjp` allows, and one row at a time."""
    gradient, times_hessian = jax.vjp(jax.grad(loss), x)
    (hessian,) = jax.lax.map(times_hessian, jnp.eye(x.size, dtype=x.dtype))
    return gradient, (hessian + hessian.T) / 2


def _frame(loss: Loss, x: Array) -> Array:
    """A matrix whose columns are steps that each change the loss by about 1."""
    gradient, hessian = jax.tree.map(
        lambda a: jnp.where(jnp.isfinite(a), a, 0), gradient_and_hessian(loss, x)
    )
    # Where the loss is straight, as beside a kink, its slope gives the scale.
    size = jnp.where(jnp.diag(hessian) == 0, jnp.abs(gradient), jnp.abs(jnp.diag(hessian)) ** 0.5)
    scales = 1 / jnp.where(size > 0, size, 1)
    scaled = jnp.where(
        jnp.eye(x.size) * jnp.diag(hessian == 0) > 0, 1, hessian * scales * scales[:, None]
    )
    values, vectors = jnp.linalg.eigh(scaled)
    floor = jnp.finfo(x.dtype).eps ** 0.75 * jnp.abs(values).max()
    return scales[:, None] * vectors * jnp.maximum(jnp.abs(values), floor) ** -0.5


def _probe(loss: Loss, origin: Array, x: Array) -> tuple[Array, Array, Array]:
    """The loss at x, and the `runaway` and `unsettled` flags for each coordinate."""
    travel, count = x - origin, min(x.size, _MOST_PROBED)
    _, furthest = jax.lax.top_k(jnp.abs(travel), count)
    is_far = jnp.abs(travel) > 3
    # Each row moves one coordinate, and the last all of them: on along the way, or a little aside.
    moves = jnp.concatenate(
        [jax.nn.one_hot(furthest, x.size, dtype=x.dtype), jnp.ones((1, x.size), x.dtype)]
    )
    onward = (
        moves
        * jnp.sign(travel)
        * jnp.where(jnp.arange(count + 1)[:, None] < count, 2, jnp.abs(travel) / 4)
    )
    aside = np.multiply.outer([1, -1], [1e-1, 1e-2, 1e-3, 1e-4]).reshape(-1, 1, 1).astype(x.dtype)
    aside = aside * moves[:count] * (1 + jnp.abs(x))
    values = jax.lax.map(
        loss, x + jnp.concatenate([0 * moves[:1], onward, aside.reshape(-1, x.size)])
    )
    value, beyond, beside = (
        values[0],
        values[1 : count + 2],
        values[count + 2 :].reshape(2, 4, count),
    )

    goes_on = (beyond <= value + _noise(value)) | (beyond == -jnp.inf)
    slack = 1e-6 + 25 * _noise(value)
    # At a wall, the loss falls steadily up to the point where it becomes infinite.
    at_wall = ((beside[:, -1] == jnp.inf) & (beside[::-1, -2] > value + slack)).any(0)
    falls = (beside < value - slack).any((0, 1)) | at_wall
    runaway = is_far & (
        (goes_on[:count] @ moves[:count] > 0) | (goes_on[count] & ~goes_on[:count].any())
    )
    return value, runaway, falls @ moves[:count] > 0

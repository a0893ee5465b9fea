"""The loop of a stochastic optimiser, which halves its steps whenever they stop going anywhere."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.fitting.minibatches import Minibatches

_HALVINGS = 5
_SHORTEST_WINDOW, _LONGEST_WINDOW = 40, 2000


class Move(NamedTuple):
    state: Any
    params: Array  # flat, to be averaged
    slope: Array  # flat: what drove this step
    log_weights: Array  # of its draws


class Trail(NamedTuple):
    state: Any
    average: Array  # of the parameters over the last window
    elbo: Array  # at each step. Past the last, it repeats the last window's mean
    steps: Array
    converged: Array


# From a state, a key, the share of its full size that the step takes, and the batch's first row.
Step = Callable[[Any, Array, Array, Array], Move]


def anneal(
    step: Step, state: Any, params: Array, key: Array, batches: Minibatches, max_steps: int
) -> Trail:
    """`params` gives the shape and dtype of a move's."""
    epochs = -(-_SHORTEST_WINDOW // batches.epoch)
    window = min(epochs * batches.epoch, _LONGEST_WINDOW, max_steps)
    halvings = _HALVINGS + int(np.log2(batches.epoch) // 2)  # minibatches add noise to quell

    def one_step(share: Array, carry: tuple[Any, ...], key: Array) -> tuple[tuple[Any, ...], Array]:
        state, row, totals = carry
        move = step(state, key, share, row)
        news = move.params - totals[0], move.slope, move.slope**2, move.log_weights.var()
        totals = totals[0], *jax.tree.map(jnp.add, totals[1:], news)
        return (move.state, batches.after(row), totals), move.log_weights.mean().astype(
            params.dtype
        )

    def one_window(carry: tuple[Trail, Array, Array]) -> tuple[Trail, Array, Array]:
        trail, row, level = carry
        share, keys = (
            0.5 ** level.astype(params.dtype),
            jax.random.split(jax.random.fold_in(key, trail.steps), window),
        )
        blank = jax.eval_shape(step, trail.state, key, share, row)
        slope, spread = jnp.zeros_like(blank.slope), jnp.zeros((), blank.log_weights.dtype)
        start = trail.state, row, (trail.average, jnp.zeros_like(params), slope, slope, spread)
        (state, row, totals), elbo = jax.lax.scan(lambda c, k: one_step(share, c, k), start, keys)
        origin, moved, drift, squares, spread = totals
        # A slope that is only noise sums to about the root of its summed squares, or less.
        ratios = drift**2 / jnp.where(squares > 0, squares, 1)
        is_at_rest = (ratios.mean() < 1.5) & (ratios.max() < 4 + 2 * np.log(ratios.size))
        is_exact = spread / window < 1e-4  # equal weights mean that the guide is the posterior
        level += (is_at_rest | is_exact) & jnp.isfinite(elbo).any()
        history = jax.lax.dynamic_update_slice_in_dim(trail.elbo, elbo, trail.steps, 0)
        return (
            Trail(state, origin + moved / window, history, trail.steps + window, level > halvings),
            row,
            level,
        )

    def goes_on(carry: tuple[Trail, Array, Array]) -> Array:
        return ~carry[0].converged & (carry[0].steps + window <= max_steps)

    blank = Trail(
        state, params, jnp.zeros(max_steps, params.dtype), jnp.int32(0), jnp.asarray(False)
    )
    trail, *_ = jax.lax.while_loop(goes_on, one_window, (blank, jnp.uint32(0), jnp.int32(0)))
    last = jax.lax.dynamic_slice_in_dim(trail.elbo, trail.steps - window, window).mean()
    return trail._replace(elbo=jnp.where(jnp.arange(max_steps) < trail.steps, trail.elbo, last))

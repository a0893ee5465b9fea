"""optax's L-BFGS, with a weak Wolfe line search, in coordinates that the Hessian makes round.

Bisecting for the weak conditions also finds a minimum at a kink, such as a Laplace's location,
where a search for the strong ones fails (Lewis and Overton, 2013). The search and the steps share
one loop, so the loss is compiled once.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxprob.core.arrays import AnyArray, PyTree

Loss = Callable[[PyTree], Array]

_MOST_WHITENED = 200  # unknowns, for which a Hessian is cheap enough
_ROUND = 50  # steps between two Hessians
_MOST_TRIALS = 60  # in one line search
_PATIENCE = 3  # steps that gain nothing


def lbfgs(loss: Loss, start: Array, max_steps: int) -> tuple[Array, Array]:
    """Where it stopped, and whether it did so by itself. A loss that is undefined must be inf."""
    if start.size > _MOST_WHITENED:
        x, _, steps = _descend(loss, start, max_steps)
        return x, steps < max_steps

    def one_round(last: _Round) -> _Round:
        frame, limit = _whitening(loss, last.x), jnp.minimum(_ROUND, max_steps - last.steps)
        u, value, steps = _descend(lambda u: loss(last.x + (frame * u).sum(-1)), 0 * last.x, limit)
        has_gained = value < last.value - rounding_error(value)
        return _Round(last.x + (frame * u).sum(-1), value, ~has_gained, last.steps + steps)

    first = _Round(start, jnp.asarray(jnp.inf, start.dtype))
    last = jax.lax.while_loop(lambda r: ~r.settled & (r.steps < max_steps), one_round, first)
    return last.x, last.settled


class _Round(NamedTuple):
    x: Array
    value: Array
    settled: AnyArray = False
    steps: AnyArray = 0


def rounding_error(value: Array) -> Array:
    """A change of the loss that rounding could explain."""
    return 4 * jnp.finfo(value.dtype).eps * (1 + jnp.abs(value))


def gradient_and_hessian(loss: Loss, x: Array) -> tuple[Array, Array]:
    """In reverse mode twice, which a `custom_vjp` allows, and one row at a time."""
    gradient, times_hessian = jax.vjp(jax.grad(loss), x)
    (hessian,) = jax.lax.map(times_hessian, jnp.eye(x.size, dtype=x.dtype))
    return gradient, (hessian + hessian.T) / 2


class _Line(NamedTuple):
    """A search from x along a direction. The rate to be found lies between `low` and `high`."""

    x: Array
    value: Array
    direction: Array
    slope: Array
    memory: optax.OptState
    rate: Array
    low: Array
    high: Array
    trials: AnyArray = 0
    steps: AnyArray = 0
    stalled: AnyArray = 0


def _descend(loss: Loss, start: Array, max_steps: AnyArray) -> tuple[Array, Array, Array]:
    """The last point, its loss, and the steps taken."""
    curvature = optax.scale_by_lbfgs()
    one, zero, inf = jnp.array([1, 0, jnp.inf], start.dtype)

    def try_rate(line: _Line) -> _Line:
        x = line.x + line.rate * line.direction
        value, gradient = jax.value_and_grad(loss)(x)
        has_fallen = value <= line.value + 1e-4 * line.rate * line.slope + rounding_error(
            line.value
        )
        has_fallen &= (value < jnp.inf) & jnp.isfinite(gradient).all()
        has_levelled = gradient @ line.direction >= 0.9 * line.slope
        is_last = line.trials >= _MOST_TRIALS

        def step() -> _Line:
            uphill, memory = curvature.update(gradient, line.memory, x)
            stalled = jnp.where(value < line.value - rounding_error(value), 0, line.stalled + 1)
            # A search that ran out has met a wall, and what it says of the curvature is wrong.
            stalled = jnp.where(is_last | _is_futile(gradient @ uphill, value), _PATIENCE, stalled)
            fresh = _Line(
                x, value, -uphill, -gradient @ uphill, memory, rate=one, low=zero, high=inf
            )
            return fresh._replace(steps=line.steps + 1, stalled=stalled)

        def search_on() -> _Line:
            low = jnp.where(has_fallen, line.rate, line.low)
            high = jnp.where(has_fallen, line.high, line.rate)
            within = jnp.where(low > 0, (low + high) / 2, high / 4)
            rate = jnp.where(high < jnp.inf, within, 4 * low)
            rate = jnp.where(line.trials + 1 < _MOST_TRIALS, rate, low)
            gives_up = is_last | _is_futile(-rate * line.slope, line.value)
            stalled = jnp.where(gives_up, _PATIENCE, line.stalled)
            return line._replace(
                rate=rate, low=low, high=high, trials=line.trials + 1, stalled=stalled
            )

        return jax.lax.cond(has_fallen & (has_levelled | is_last), step, search_on)

    first = _Line(start, inf, 0 * start, zero, curvature.init(start), zero, zero, inf)
    last = jax.lax.while_loop(
        lambda line: (line.stalled < _PATIENCE) & (line.steps <= max_steps), try_rate, first
    )
    return last.x, last.value, jnp.maximum(last.steps, 1)


def _is_futile(promised_gain: Array, value: Array) -> Array:
    """The gradient goes on leading the way for a while after the loss has lost sight of it."""
    return ~(promised_gain > 1e-4 * rounding_error(value))


def _whitening(loss: Loss, x: Array) -> Array:
    """A matrix whose columns are steps that each change the loss by about 1."""
    gradient, hessian = jax.tree.map(
        lambda a: jnp.where(jnp.isfinite(a), a, 0), gradient_and_hessian(loss, x)
    )
    # Where the loss is straight, as beside a kink, its slope gives the scale.
    is_straight = jnp.diag(hessian) == 0
    size = jnp.where(is_straight, jnp.abs(gradient), jnp.abs(jnp.diag(hessian)) ** 0.5)
    scales = 1 / jnp.where(size > 0, size, 1)
    scaled = jnp.where(jnp.diag(is_straight), 1, hessian * scales * scales[:, None])
    values, vectors = jnp.linalg.eigh(scaled)
    floor = jnp.finfo(x.dtype).eps ** 0.75 * jnp.abs(values).max()
    return scales[:, None] * vectors * jnp.maximum(jnp.abs(values), floor) ** -0.5

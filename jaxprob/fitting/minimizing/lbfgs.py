"""optax's L-BFGS, with a weak Wolfe line search, in coordinates that the Hessian makes round.

Bisecting for the weak conditions also finds a minimum at a kink, such as a Laplace's location,
where a search for the strong ones fails (Lewis and Overton, 2013). The search and the steps share
one loop, so the loss is compiled once.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxprob.core import host
from jaxprob.core.arrays import AnyArray
from jaxprob.fitting.minimizing.curvature import Curvature, Loss
from jaxprob.fitting.minimizing.landscape import STEPS_PER_CALL, Landscape, rounding_error
from jaxprob.tracing.staging import traced_once

_MOST_WHITENED = 200  # unknowns, for which a Hessian is cheap enough
_MOST_TRIALS = 60  # in one line search
_PATIENCE = 3  # steps that gain nothing


class Stop(NamedTuple):
    x: AnyArray
    settled: AnyArray  # it stopped by itself, and not for want of steps


# From a start to where an optimiser stops.
Descent = Callable[[AnyArray], Stop]


def lbfgs(landscape: Landscape, max_steps: int) -> Descent:
    is_small = landscape.packing.size <= _MOST_WHITENED
    return _in_rounds(landscape, max_steps) if is_small else _straight_on(landscape, max_steps)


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
    trials: AnyArray = np.int32(0)
    steps: AnyArray = np.int32(0)
    stalled: AnyArray = np.int32(0)

    def goes_on(self, max_steps: AnyArray) -> AnyArray:
        return (self.stalled < _PATIENCE) & (self.steps <= max_steps)


class _Round(NamedTuple):
    x: AnyArray
    value: AnyArray
    settled: AnyArray = np.False_
    steps: AnyArray = np.int32(0)


def _in_rounds(landscape: Landscape, max_steps: int) -> Descent:
    """Each round starts afresh from the Hessian."""

    @landscape.compile
    def one_round(loss: Loss, last: _Round, curvature: Curvature) -> _Round:
        frame, limit = _whitening(curvature), jnp.minimum(STEPS_PER_CALL, max_steps - last.steps)

        def place(u: Array) -> Array:
            return last.x + (frame * u[None]).sum(-1)

        line = _advance(lambda u: loss(place(u)), _first_line(0 * last.x), limit)
        has_gained = line.value < last.value - rounding_error(line.value)
        steps = last.steps + jnp.maximum(line.steps, 1)
        return _Round(place(line.x), line.value, ~has_gained, steps)

    def descend(start: AnyArray) -> Stop:
        last = host.repeat_while(
            lambda last: ~last.settled & (last.steps < max_steps),
            lambda last: one_round(last, landscape.curvature(last.x)),
            _Round(start, np.array(np.inf, start.dtype)),
        )
        return Stop(last.x, last.settled)

    return descend


def _straight_on(landscape: Landscape, max_steps: int) -> Descent:
    begin = traced_once(_first_line)

    @landscape.compile
    def advance(loss: Loss, line: _Line) -> _Line:
        return _advance(loss, line, jnp.minimum(line.steps + STEPS_PER_CALL, max_steps))

    def descend(start: AnyArray) -> Stop:
        first = host.on_host(begin(start))
        last = host.repeat_while(lambda line: line.goes_on(max_steps), advance, first)
        return Stop(last.x, last.steps < max_steps)

    return descend


def _first_line(start: Array) -> _Line:
    zero, inf = jnp.array([0, jnp.inf], start.dtype)
    memory = optax.scale_by_lbfgs().init(start)
    return _Line(start, inf, 0 * start, zero, memory, rate=zero, low=zero, high=inf)


def _advance(loss: Loss, first: _Line, max_steps: AnyArray) -> _Line:
    curvature = optax.scale_by_lbfgs()
    one, zero, inf = jnp.array([1, 0, jnp.inf], first.x.dtype)

    def try_rate(line: _Line) -> _Line:
        x = line.x + line.rate * line.direction
        value, gradient = jax.value_and_grad(loss)(x)
        wanted = line.value + 1e-4 * line.rate * line.slope
        has_fallen = value <= wanted + rounding_error(line.value)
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

    return jax.lax.while_loop(lambda line: line.goes_on(max_steps), try_rate, first)


def _is_futile(promised_gain: Array, value: Array) -> Array:
    """The gradient goes on leading the way for a while after the loss has lost sight of it."""
    return ~(promised_gain > 1e-4 * rounding_error(value))


def _whitening(curvature: Curvature) -> Array:
    """A matrix whose columns are steps that each change the loss by about 1."""
    curvature = curvature.finite()
    hessian, scales = curvature.hessian, curvature.scales
    is_straight = jnp.diag(hessian) == 0
    scaled = jnp.where(jnp.diag(is_straight), 1, hessian * scales[None] * scales[:, None])
    values, vectors = jnp.linalg.eigh(scaled)
    floor = jnp.finfo(hessian.dtype).eps ** 0.75 * jnp.abs(values).max()
    return scales[:, None] * vectors * jnp.maximum(jnp.abs(values), floor)[None] ** -0.5

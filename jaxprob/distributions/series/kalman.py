"""Kalman's filter and smoother, for one series of shape (time, coordinate).

Durbin and Koopman (2012), Time Series Analysis by State Space Methods, chapters 4 and 6.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxprob.core import loops
from jaxprob.core.derivatives import as_if
from jaxprob.distributions.series.square_roots import solve_lower, symmetric, times, update
from jaxprob.random import variates
from jaxprob.special.logs import LOG_SQRT_2PI
from jaxprob.special.triangular import triangularize


class Gaussian(NamedTuple):
    mean: Any
    covariance: Any
    factor: Any  # any A with A A^T = covariance

    def draw(self, key: Array, shape: tuple[int, ...] = ()) -> Array:
        white = variates.normal(key, shape + self.factor.shape[1:], self.factor.dtype)
        return self.mean + times(white, self.factor.T)


class System(NamedTuple):
    """x[0] is `initial`, x[t + 1] = transition x[t] + `noise`, and y[t] = view x[t] + `error`."""

    initial: Gaussian
    transition: Any
    noise: Gaussian
    view: Any
    error: Gaussian


NDIMS = System(Gaussian(1, 2, 2), 2, Gaussian(1, 2, 2), 2, Gaussian(1, 2, 2))


class Step(NamedTuple):
    """What the filter knows once it has seen y[t]."""

    state: Gaussian  # x[t] = mean + factor u[t], for a standard normal u[t]
    surprise: Array  # y[t] less its prediction, whitened
    root: Array  # what whitened it
    gain: Array
    link: Array  # u[t - 1] = link (surprise, u[t], independent noise)


def run_filter(
    system: System, y: Array, seen: Array, drifts: Array | None = None, link: bool = False
) -> Step:
    """Every step, stacked. `drifts` replaces the mean of the noise by one for each step."""
    initial, transition, noise, view, error = system
    (size, states), dtype = view.shape, y.dtype

    def step(prior: Gaussian, now: Any) -> tuple[Gaussian, Step]:
        y, seen, drift = now
        # A gap is an observation of pure noise, with variance 1 and no surprise.
        rows, identity = seen[:, None], jnp.eye(size, dtype=dtype)
        shown = jnp.where(rows, view, 0)
        blur = jnp.hstack([jnp.where(rows, error.factor, 0), jnp.where(rows, 0, identity)])
        earlier = jnp.eye(states * link, prior.factor.shape[1], dtype=dtype)
        by_state = jnp.vstack([times(shown, prior.factor), prior.factor, earlier])
        by_error = jnp.pad(blur, ((0, len(by_state) - size), (0, 0)))
        lower = triangularize(lax.stop_gradient(jnp.hstack([by_state, by_error])))
        joint = lower[: size + states, : size + states]
        blurred = jnp.where(rows & seen, error.covariance, identity)
        root, gain, covariance = update(prior.covariance, shown, blurred, joint)
        miss = jnp.where(seen, y - error.mean, 0) - times(shown, prior.mean)
        state = Gaussian(prior.mean + times(gain, miss), covariance, joint[size:, size:])
        ahead = Gaussian(
            times(transition, state.mean) + (noise.mean if drift is None else drift),
            times(transition, covariance, transition.T) + noise.covariance,
            lax.stop_gradient(jnp.hstack([times(transition, state.factor), noise.factor])),
        )
        return ahead, Step(state, solve_lower(root, miss), root, gain, lower[size + states :])

    widened = jnp.pad(lax.stop_gradient(initial.factor), ((0, 0), (0, noise.factor.shape[1])))
    return loops.scan(step, initial._replace(factor=widened), (y, seen, drifts))[1]


def log_likelihood(system: System, y: Array, seen: Array) -> Array:
    steps = run_filter(system, y, seen)
    scales = jnp.diagonal(steps.root, axis1=1, axis2=2)
    return -jnp.where(seen, steps.surprise**2 / 2 + jnp.log(scales) + LOG_SQRT_2PI, 0).sum()


def filtered(system: System, y: Array, seen: Array) -> tuple[Array, Array]:
    state = run_filter(system, y, seen).state
    return state.mean, state.covariance


def smoothed(
    system: System, y: Array, seen: Array, drifts: Array | None = None
) -> tuple[Array, Array]:
    """Neither pass inverts a state's covariance, which may be singular."""
    steps = run_filter(system, y, seen, drifts, link=True)
    formulas, values = _by_adjoints(system, steps, seen), _by_links(lax.stop_gradient(steps))
    return jax.tree.map(as_if, formulas, values)


def deletion_residuals(system: System, y: Array, seen: Array) -> tuple[Array, Array]:
    """Q (y - mean) and the diagonal of Q, the precision of the whole series (de Jong, 1989)."""
    steps = run_filter(system, y, seen)
    (size, states), transition = system.view.shape, system.transition

    def step(later: tuple[Array, Array], inputs: tuple[Step, Array]) -> Any:
        (pull, stiffness), (now, seen) = later, inputs
        shown = jnp.where(seen[:, None], system.view, 0)
        whitener = solve_lower(now.root, jnp.eye(size, dtype=y.dtype))
        gain = times(transition, now.gain)
        own = times(whitener.T, now.surprise) - times(gain.T, pull)
        precision = (whitener**2).sum(0) + times(gain.T, stiffness, gain).diagonal()
        white, kept = times(whitener, shown), transition - times(gain, shown)
        pull = times(shown.T, own) + times(transition.T, pull)
        return (pull, times(white.T, white) + times(kept.T, stiffness, kept)), (own, precision)

    nothing = jnp.zeros(states, y.dtype), jnp.zeros((states, states), y.dtype)
    return loops.scan(step, nothing, (steps, seen), reverse=True)[1]


def _by_links(steps: Step) -> tuple[Array, Array]:
    """Smooth u instead of x. Nothing is subtracted, so a vague prior costs no digits."""
    states, size = steps.gain.shape[1:]

    def step(later: tuple[Array, Array], now: Step) -> Any:
        mean, factor = later
        spread = times(now.state.factor, factor)
        result = now.state.mean + times(now.state.factor, mean), times(spread, spread.T)
        by_surprise, by_later, by_noise = jnp.split(now.link, [size, size + states], 1)
        mean = times(by_surprise, now.surprise) + times(by_later, mean)
        return (mean, triangularize(jnp.hstack([times(by_later, factor), by_noise]))), result

    identity = jnp.eye(states, dtype=steps.gain.dtype)
    return loops.scan(step, (0 * identity[0], identity), steps, reverse=True)[1]


def _by_adjoints(system: System, steps: Step, seen: Array) -> tuple[Array, Array]:
    """The textbook's r and N. They give the same result, as a function that has derivatives."""
    identity = jnp.eye(len(system.transition), dtype=steps.gain.dtype)

    def step(later: tuple[Array, Array], inputs: tuple[Step, Array]) -> Any:
        (pull, stiffness), (now, seen) = later, inputs
        mean, covariance, _ = now.state
        result = (
            mean + times(covariance, pull),
            covariance - symmetric(times(covariance, stiffness, covariance)),
        )
        shown = jnp.where(seen[:, None], system.view, 0)
        white = times(solve_lower(now.root, shown), system.transition)
        kept = times(identity - times(now.gain, shown), system.transition)
        pull = times(white.T, now.surprise) + times(kept.T, pull)
        return (pull, times(white.T, white) + times(kept.T, stiffness, kept)), result

    return loops.scan(step, (0 * identity[0], 0 * identity), (steps, seen), reverse=True)[1]


def predicted(system: System, y: Array, seen: Array, steps: int) -> tuple[Array, Array]:
    """The mean and covariance of each of the observations that follow y."""
    ahead = (0, steps), (0, 0)
    means, covariances = filtered(system, jnp.pad(y, ahead), jnp.pad(seen, ahead))
    return (
        times(means[len(y) :], system.view.T) + system.error.mean,
        times(system.view, covariances[len(y) :], system.view.T) + system.error.covariance,
    )


def draw_series(system: System, key: Array, length: int) -> Array:
    start, drifts, errors = _draw_noises(system, key, length)
    _, states = loops.scan(lambda x, drift: (times(system.transition, x) + drift, x), start, drifts)
    return times(states, system.view.T) + errors


def draw_states(system: System, y: Array, seen: Array, key: Array) -> Array:
    """With each noise centred on a draw of itself, the smoothed mean is a draw of the path."""
    start, drifts, errors = _draw_noises(system, key, len(y))
    shifted = system._replace(initial=system.initial._replace(mean=start))
    return smoothed(shifted, y - (errors - system.error.mean), seen, drifts)[0]


def _draw_noises(system: System, key: Array, length: int) -> tuple[Array, Array, Array]:
    first, second, third = jax.random.split(key, 3)
    return (
        system.initial.draw(first),
        system.noise.draw(second, (length,)),
        system.error.draw(third, (length,)),
    )

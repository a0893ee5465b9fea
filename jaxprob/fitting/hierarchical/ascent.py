"""Maximise a marginal density of a few unknowns, each evaluation of which is dear.

BFGS runs on the host around one compiled program. It starts each round from a measured Hessian, so
no unknown's unit matters. The arrays are NumPy's, or tracers.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jaxprob.core import host
from jaxprob.core.arrays import AnyArray
from jaxprob.fitting.hierarchical.marginal import Evaluation
from jaxprob.fitting.minimizing.landscape import rounding_error

Evaluate = Callable[[AnyArray, AnyArray], Evaluation]  # from theta, and a start for the effects

_ROUND = 40  # evaluations, after which the Hessian is measured anew
_LEAST_GAIN = 1e-5  # that a step must promise: it then moves by 0.005 standard deviations
_LONGEST_STEP = 2  # beyond an element's own size. A log scale should not leap


class Summit(NamedTuple):
    theta: AnyArray
    at: Evaluation
    covariance: AnyArray  # the inverse of minus the Hessian
    steps: AnyArray = np.int32(0)
    settled: AnyArray = np.False_


class _Line(NamedTuple):
    summit: Summit
    rate: AnyArray


def ascend(evaluate: Evaluate, start: Summit, max_steps: int, is_measured: bool) -> Summit:
    """If `is_measured`, the start's covariance serves for the first round."""

    def one_round(last: Summit) -> Summit:
        is_known = (last.steps == start.steps) & is_measured
        measure = [lambda: covariance_at(evaluate, last), lambda: last.covariance]
        fresh = last._replace(covariance=host.switch(is_known.astype(np.int32), measure))
        end = _bfgs(
            evaluate, fresh, host.array_module(last).minimum(last.steps + _ROUND, max_steps)
        )
        gain = end.at.value - last.at.value
        is_near = ~(gain > 0.05 + rounding_error(end.at.value)) | is_known
        # A round that gained little was begun near the top, where its own Hessian is the better.
        covariance = host.choose(is_near, fresh.covariance, lambda: end.covariance)
        return end._replace(covariance=covariance, settled=end.settled & is_near)

    first = start._replace(settled=np.False_)
    return host.repeat_while(lambda x: ~x.settled & (x.steps < max_steps), one_round, first)


def covariance_at(evaluate: Evaluate, summit: Summit) -> AnyArray:
    """By differences of the gradient. A direction that curves up counts as if it curved down."""
    xp, (theta, at, *_) = host.array_module(summit), summit
    eps = float(np.finfo(theta.dtype).eps)
    steps = eps**0.28 * (1 + abs(theta))

    def column(_: None, number: AnyArray) -> tuple[None, AnyArray]:
        moved = theta + xp.where(xp.arange(len(theta)) == number, steps, 0)
        return None, (at.gradient - evaluate(moved, at.mode).gradient) / steps[number]

    hessian = xp.nan_to_num(host.scan(column, None, len(theta))[1], posinf=0, neginf=0)
    scales = xp.where(hessian.diagonal() == 0, 1, abs(hessian.diagonal())) ** -0.5
    values, vectors = xp.linalg.eigh(scales[:, None] * (hessian + hessian.T) / 2 * scales)
    root = scales[:, None] * vectors * abs(values).clip(eps**0.5) ** -0.5
    return host.product(root, root.T).astype(theta.dtype)


def _bfgs(evaluate: Evaluate, start: Summit, last_step: AnyArray) -> Summit:
    def attempt(line: _Line) -> _Line:
        xp, ((theta, at, covariance, steps, _), rate) = host.array_module(line), line
        direction = host.product(covariance, at.gradient)
        excess = (abs(direction) / (_LONGEST_STEP + abs(theta))).max().clip(1)
        move = rate * direction / excess
        there, promised = evaluate(theta + move, at.mode), (move * at.gradient).sum()
        has_gained = there.value >= at.value + 1e-4 * promised - rounding_error(at.value)
        has_gained &= xp.isfinite(there.value) & xp.isfinite(there.gradient).all()
        updated = _updated(covariance, move, at.gradient - there.gradient)
        moved = _Line(Summit(theta + move, there, updated), xp.ones_like(rate))
        summit, rate = jax.tree.map(
            lambda new, old: xp.where(has_gained, new, old).astype(old.dtype),
            moved,
            _Line(line.summit, rate / 4),
        )
        return _Line(summit._replace(steps=steps + 1, settled=_is_level(summit, rate)), rate)

    def goes_on(line: _Line) -> AnyArray:
        return ~line.summit.settled & (line.summit.steps < last_step)

    one = np.ones((), start.theta.dtype)
    first = _Line(start._replace(settled=_is_level(start, one)), one)
    return host.repeat_while(goes_on, attempt, first).summit


def _is_level(summit: Summit, rate: AnyArray) -> AnyArray:
    gradient = summit.at.gradient
    return ~(rate * (gradient * host.product(summit.covariance, gradient)).sum() > 2 * _LEAST_GAIN)


def _updated(covariance: AnyArray, move: AnyArray, fall: AnyArray) -> AnyArray:
    """From the fall of the gradient over a move. Where it did not fall, the next step is longer."""
    xp, curvature = host.array_module(covariance), (move * fall).sum()
    left = xp.eye(len(move), dtype=move.dtype) - xp.outer(move, fall) / curvature
    found = host.product(host.product(left, covariance), left.T) + xp.outer(move, move) / curvature
    return xp.where(curvature > 0, found, 2 * covariance)

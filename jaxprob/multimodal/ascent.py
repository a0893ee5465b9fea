"""L-BFGS from many starts in step, so that one call evaluates a point for each of them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxprob.multimodal.whitening import Whitening

# From points, as rows, to their log densities and gradients.
Evaluate = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

_MEMORY = 6  # pairs of steps and changes of the gradient
_TOLERANCE = 1e-3  # a gain in log density that is not worth another step
_PATIENCE = 4  # steps that gain less
_STAGE = 5  # steps between two reviews of the climbers' progress
_APPROACH = 0.8  # a climber whose distance shrinks by this factor in a stage is closing in
_CONTENDING = 30  # a deficit in log density that a greater width might make up for


class Ascents(NamedTuple):
    """Where each start has ended."""

    position: np.ndarray
    height: np.ndarray
    is_level: np.ndarray  # its gradient has vanished
    has_stalled: np.ndarray  # it gains nothing, as at a kink or in rounding noise
    is_cut_short: np.ndarray  # it was still climbing, near the top, when its steps ran out
    joined: np.ndarray  # the start that it has run into, or its own number


class _Climbers(NamedTuple):
    """Those still under way, in whitened coordinates."""

    number: np.ndarray
    point: np.ndarray
    height: np.ndarray
    slope: np.ndarray
    rate: np.ndarray  # of the next step, as a multiple of the quasi-Newton one
    scale: np.ndarray  # of the inverse Hessian, along the directions that memory lacks
    idle: np.ndarray  # steps since the last gain
    steps: np.ndarray  # (climber, _MEMORY, size), in a ring
    changes: np.ndarray
    ages: np.ndarray  # the iteration that wrote each pair, or 0


class _Progress(NamedTuple):
    """How far each climber is from the highest point of all."""

    distance: np.ndarray
    deficit: np.ndarray  # in height

    @classmethod
    def of(cls, points: np.ndarray, heights: np.ndarray) -> "_Progress":
        distances = np.linalg.norm(points - points[heights.argmax()], axis=1)
        return cls(distances, heights.max() - heights)

    def is_promising(self, before: "_Progress", steps_left: int) -> np.ndarray:
        reach = (before.deficit - self.deficit).clip(0) * steps_left / _STAGE
        is_elsewhere = self.distance >= _APPROACH * before.distance
        return is_elsewhere & (self.deficit < reach + _CONTENDING)


def climb(
    evaluate: Evaluate, starts: np.ndarray, whitening: Whitening, radius: float, patience: int
) -> Ascents:
    """A climber stops within `radius` of a higher one.

    From far out in a wide prior the way up takes a hundred steps. So after `patience` steps those
    stop too that are closing in on the highest point, or that gain too slowly to come near it.
    """
    count, size = starts.shape
    heights, gradients = evaluate(starts)
    rounding = 4 * np.finfo(heights.dtype).eps
    origin = starts[0].astype(float)  # so that distances keep their digits

    def measured(heights: np.ndarray, gradients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slopes = whitening.force(gradients.astype(float))
        is_finite = np.isfinite(heights + slopes.sum(1))
        return np.where(is_finite, heights.astype(float), -np.inf), slopes

    points, (heights, slopes) = whitening.whiten(starts - origin), measured(heights, gradients)
    is_level, has_stalled = np.zeros((2, count), bool)
    joined, (memory, others) = np.arange(count), np.zeros((2, count, _MEMORY, size))
    first = np.minimum(1, size**0.5 / np.linalg.norm(slopes, axis=1))
    blank = np.ones(count), first, np.zeros(count, int), memory, others, np.zeros((count, _MEMORY))
    now = _only(_Climbers(np.arange(count), points, heights, slopes, *blank), heights > -np.inf)

    progress = _Progress.of(points, heights)
    for iteration in range(1, 3 * patience):
        if iteration % _STAGE == 0:
            before, progress = progress, _Progress.of(points, heights)
            if iteration >= patience:
                now = _only(
                    now, progress.is_promising(before, 4 * patience - iteration)[now.number]
                )
        if not len(now.number):
            break
        direction = _quasi_newton(now)
        step = now.rate[:, None] * direction
        promise = np.vecdot(direction, now.slope)
        trial = measured(*evaluate(origin + whitening.colour(now.point + step)))
        tolerance = _TOLERANCE + rounding * abs(now.height)
        now = _after(now, step, *trial, tolerance, iteration)
        points[now.number], heights[now.number] = now.point, now.height
        level = (promise < tolerance) & (np.vecdot(now.slope, now.slope) < 10 * tolerance)
        is_level[now.number], has_stalled[now.number] = level, now.idle >= _PATIENCE
        joined[now.number] = _higher_neighbours(points, heights, now.number, radius)
        now = _only(now, ~level & (now.idle < _PATIENCE) & (joined[now.number] == now.number))

    is_cut_short = np.isin(np.arange(count), now.number[now.height > heights.max() - _CONTENDING])
    while (joined != joined[joined]).any():
        joined = joined[joined]
    return Ascents(
        origin + whitening.colour(points), heights, is_level, has_stalled, is_cut_short, joined
    )


def _only(climbers: _Climbers, kept: np.ndarray) -> _Climbers:
    return climbers if kept.all() else _Climbers(*(x[kept] for x in climbers))


def _quasi_newton(now: _Climbers) -> np.ndarray:
    """The inverse Hessian times the slope, in the compact form of Byrd, Nocedal and Schnabel."""
    products, slope = now.steps @ now.changes.mT, now.slope[..., None]
    curvatures = products.diagonal(0, 1, 2) + (now.ages == 0)
    is_earlier = now.ages[:, :, None] < now.ages[:, None]
    # Dividing by the diagonal leaves a unit triangle, which is never singular.
    triangle = is_earlier * products / curvatures[..., None] + np.eye(_MEMORY)
    inverse = np.linalg.inv(np.nan_to_num(triangle).clip(-1e12, 1e12)) / curvatures[:, None]
    first = inverse @ (now.steps @ slope)
    rest = now.scale[:, None, None] * (slope - now.changes.mT @ first)
    second = inverse.mT @ (curvatures[..., None] * first - now.changes @ rest)
    direction = (rest + now.steps.mT @ second)[..., 0]
    is_uphill = np.vecdot(direction, now.slope) > 0
    return np.where(is_uphill[:, None], direction, now.scale[:, None] * now.slope)


def _after(
    now: _Climbers,
    step: np.ndarray,
    height: np.ndarray,
    slope: np.ndarray,
    tolerance: np.ndarray,
    iteration: int,
) -> _Climbers:
    """Take each step that gains enough, and shorten the others."""
    gain, promise, change = height - now.height, np.vecdot(step, now.slope), now.slope - slope
    is_taken, curvature = gain > 1e-4 * promise, np.vecdot(step, change)
    (learners,) = np.nonzero(is_taken & (curvature > 1e-6 * promise))
    slots = learners, now.ages[learners].argmin(1)
    now.steps[slots], now.changes[slots] = step[learners], change[learners]
    now.ages[slots] = iteration
    now.scale[learners] = (curvature / np.vecdot(change, change))[learners]
    # A slope that has hardly eased, as on an exponential wall, calls for longer steps.
    longer = np.where(curvature < 0.7 * promise, 2 * now.rate.clip(0.5), 1)
    shorter = now.rate * np.fmax(promise / (promise - gain) / 2, 0.05).clip(max=0.5)
    return now._replace(
        point=np.where(is_taken[:, None], now.point + step, now.point),
        height=np.where(is_taken, height, now.height),
        slope=np.where(is_taken[:, None], slope, now.slope),
        rate=np.where(is_taken, longer, shorter),
        idle=np.where(np.fmax(gain, promise) > tolerance, 0, now.idle + 1),
    )


def _higher_neighbours(
    points: np.ndarray, heights: np.ndarray, numbers: np.ndarray, radius: float
) -> np.ndarray:
    """For each of these points a higher one within the radius, or else itself."""
    lengths = np.vecdot(points, points) * (1 + 1e-12)  # so that rounding never makes points near
    is_near = lengths[numbers, None] + lengths - 2 * points[numbers] @ points.T < radius**2
    is_above = is_near & (heights > heights[numbers, None])
    return np.where(is_above.any(1), is_above.argmax(1), numbers)

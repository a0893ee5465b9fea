"""Judge a slope against central differences, without trusting any one step length."""

from typing import NamedTuple

import numpy as np

from jaxprob.core.arrays import AnyArray
from jaxprob.core.host import array_module

STEPS = 0.1 * 8.0 ** -np.arange(6)  # relative to the scale on which the function varies
_TOLERANCE = 0.01


class GradientCheck(NamedTuple):
    claimed: AnyArray  # the slope according to automatic differentiation
    measured: AnyArray  # and according to the most trustworthy difference
    wrong: AnyArray
    conclusive: AnyArray


def judge_slope(
    above: AnyArray, below: AnyArray, claimed_rise: AnyArray, steps: AnyArray, eps: float
) -> GradientCheck:
    """Compare f(x + step) - f(x - step) with what the derivative claims it to be.

    The last axis runs over `steps`. A difference is as uncertain as its rounding error plus its
    distance from its neighbours, so noise, curvature and kinks widen the margin rather than
    count against the derivative. Takes NumPy or JAX arrays.
    """
    xp = array_module(above, below, claimed_rise)
    measured, claimed = xp.broadcast_arrays((above - below) / 2 / steps, claimed_rise / 2 / steps)
    error = measured - claimed
    change = abs(xp.diff(measured, axis=-1))
    # What shorter steps disagree about is the function's own noise, which may far exceed eps.
    jitter = xp.where(xp.isfinite(change), change * np.minimum(steps[1:], steps[:-1]), 0)
    noise = xp.maximum.accumulate(jitter[..., ::-1], axis=jitter.ndim - 1)[..., ::-1]
    doubt = change + noise / steps[:-1]
    doubt = xp.concatenate([doubt, xp.full_like(doubt[..., :1], xp.inf)], -1)
    doubt = doubt + eps * (abs(above) + abs(below)) / steps
    doubt = xp.where(xp.isfinite(doubt), doubt, xp.inf)
    best = doubt.argmin(-1)[..., None]

    def at_best(values: AnyArray) -> AnyArray:
        return xp.take_along_axis(values, best, -1)[..., 0]

    agrees_somewhere = (
        (abs(error) < _TOLERANCE * abs(measured)) & (doubt < abs(measured) / 10)
    ).any(-1)
    margin = 4 * at_best(doubt) + _TOLERANCE * abs(at_best(measured))
    conclusive = xp.isfinite(at_best(doubt)) | agrees_somewhere
    wrong = conclusive & ~agrees_somewhere & ~(abs(at_best(error)) <= margin)
    return GradientCheck(at_best(claimed), at_best(measured), wrong, conclusive)

"""The few directions along which a target is far wider or narrower than its scales suggest.

Everything here takes NumPy or JAX arrays, with any leading axes, in coordinates that are already
divided by those scales.
"""

import math
from typing import NamedTuple

import numpy as np

from jaxprob.core.arrays import AnyArray
from jaxprob.core.host import array_module
from jaxprob.mcmc._metric import BLOCK, LowRank
from jaxprob.sampling.adaptation.metric_shape import MetricShape, direction_cost

_LEAST_FACTOR = math.log(2) / 2  # a stretch below this is not worth the noise of a short window
_SHARED_REACH = 1.5  # standard deviations to a unit, so that most transitions cross the posterior


class Rows(NamedTuple):
    """Centred, of shape (..., rows, size)."""

    draws: AnyArray
    gradients: AnyArray


def from_root(shape: MetricShape, root: AnyArray, count: AnyArray) -> LowRank:
    """From a dense metric's root, which was fitted to `count` draws."""
    xp = array_module(root)
    vectors, factors, _ = xp.linalg.svd(xp.where(xp.isfinite(root), root, xp.eye(shape.size)))
    noise = xp.minimum(0.25 * (shape.size / count) ** 0.5, _LEAST_FACTOR)
    return _keep_the_best(shape, vectors.mT, xp.log(factors), noise)


def from_rows(shape: MetricShape, search: Rows, trial: Rows) -> LowRank:
    """From centred draws and gradients, when they are too few to estimate a whole matrix.

    Along a round direction a gradient mirrors its draw, so the difference of their scatters leaves
    the other directions. Those are measured on fresh rows, where a chance finding comes out round.
    """
    xp, (draws, gradients) = array_module(search), search
    basis, rows = xp.linalg.qr(xp.nan_to_num(xp.concatenate([draws, gradients], -2)).mT)
    signs = np.repeat([1, -1], draws.shape[-2]).astype(rows.dtype)
    rows = rows / xp.maximum(abs(rows).max((-2, -1), keepdims=True), 1e-30)
    directions = (basis @ xp.linalg.eigh((rows * signs) @ rows.mT)[1]).mT
    spread, slope_spread = (((directions @ x.mT) ** 2).sum(-1) for x in trial)
    return _keep_the_best(shape, directions, xp.log(spread / slope_spread) / 4, _LEAST_FACTOR)


def with_shared(shape: MetricShape, found: LowRank, rows: Rows, count: int) -> LowRank:
    """Stretch the few unknowns that all the others depend on, by their covariance. In NumPy.

    Their gradients carry the noise of all the others, so the Fisher estimate makes them slow. The
    others also set the step size, which leaves room to stretch these few further.
    """
    rank = min(int(found.rank), shape.max_rank - len(shape.shared))
    axes = (np.arange(shape.size) == np.array(shape.shared)[:, None]).astype(float)
    kept = found.directions[:rank]
    _, lengths, basis = np.linalg.svd(axes - axes @ kept.T @ kept, full_matrices=False)
    basis = basis[lengths > 0.5]
    draws, gradients = (np.nan_to_num(x.reshape(-1, shape.size) @ basis.T) for x in rows)
    variances, vectors = np.linalg.eigh(draws.T @ draws / count)
    spread, slope_spread = variances**0.5, np.linalg.norm(gradients @ vectors, axis=0) / count**0.5
    # The step size goes as sum(stiffness^4)^(-1/4), of which these may take a fifth.
    stiffest = (shape.size / (4 * len(shape.shared))) ** 0.25
    factors = np.minimum(_SHARED_REACH * spread, stiffest / slope_spread)
    factors = np.where(np.isfinite(factors) & (factors > 0), factors, 1)
    directions, gains = np.zeros_like(found.directions), np.zeros_like(found.gains)
    total = rank + len(basis)
    directions[:total] = np.vstack([kept, vectors.T @ basis])
    gains[:total] = np.concatenate([found.gains[:rank], factors - 1])
    return LowRank(directions, gains, np.asarray(total))


def _keep_the_best(
    shape: MetricShape, directions: AnyArray, logs: AnyArray, noise: AnyArray
) -> LowRank:
    """`logs` has the logarithm of the factor by which to stretch along each direction."""
    xp = array_module(directions)
    logs = xp.where(xp.isfinite(logs) & (abs(logs) > noise), logs.clip(-12, 12), 0)
    order = xp.argsort(-abs(logs), -1)
    logs = xp.take_along_axis(logs, order, -1)
    rank = xp.minimum((logs != 0).sum(-1), _affordable(shape, logs))
    directions = xp.take_along_axis(directions, order[..., : shape.max_rank, None], -2)
    is_kept = xp.arange(logs.shape[-1]) < rank[..., None]
    gains = xp.where(is_kept, xp.expm1(logs), 0)[..., : shape.max_rank]
    spare = [(0, 0)] * (gains.ndim - 1) + [(0, shape.max_rank - gains.shape[-1])]
    return LowRank(xp.pad(xp.nan_to_num(directions), [*spare, (0, 0)]), xp.pad(gains, spare), rank)


def _affordable(shape: MetricShape, logs: AnyArray) -> AnyArray:
    """The rank that makes a draw cheapest.

    The steps to an independent draw go as (sum((widest / width_i)^4))^(1/4), over the widths that
    are left (Langmore, Dikovsky, Geraedts, Norgaard and von Behren, 2019).
    """
    if shape.step_cost is None:
        return shape.max_rank
    xp, ranks = array_module(logs), np.arange(0, shape.max_rank + 1, BLOCK)
    left = xp.where(np.arange(logs.shape[-1]) < ranks[:, None], 0, logs[..., None, :])
    total = xp.exp(-4 * left).sum(-1) + (shape.size - logs.shape[-1])
    log_steps = xp.maximum(left.max(-1), 0) + xp.log(total) / 4
    log_cost = np.log(shape.step_cost + ranks * direction_cost(shape.size))
    return BLOCK * (log_steps + log_cost.astype(logs.dtype)).argmin(-1)

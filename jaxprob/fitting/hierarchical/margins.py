"""A skewed Gaussian for theta, from evaluations of its marginal density.

Each element's margin is first read along the line of the others' conditional means, as INLA does.
Importance weights then correct the margins and the correlations, if there is time for enough draws.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from jaxprob.core import host
from jaxprob.core.arrays import AnyArray
from jaxprob.fitting.hierarchical.ascent import Summit
from jaxprob.fitting.importance import effective_share, log_mean_weight
from jaxprob.targets.whitening import SkewedGaussian, log_slope, skewed, standard_log_prob

LogDensities = Callable[[AnyArray], AnyArray]  # of the rows of an array

_FAR, _NEAR = np.array([1, 2, 3.5, 6, 11, 24]), np.array([1.5, 7])  # in standard deviations
_SCORES = np.linspace(-2.75, 2.75, 23)  # of the quantiles that a margin is fitted to
_SKEWS, _TAILS = (x.ravel() for x in np.meshgrid(np.arange(-30, 31) / 20, np.arange(14, 39) / 20))
_BUDGET = 3e9  # nanoseconds for the draws
_FEWEST_DRAWS, _DRAWS_FOR_EACH, _MOST_DRAWS = 64, 80, 800
_LEVELLING = 4.0  # standard deviations
_WIDENING = 1.2  # of the proposal


class Margins(NamedTuple):
    guide: SkewedGaussian
    log_evidence: AnyArray
    effective: AnyArray  # the share of the draws that the weights left, or 1 without any


def fit_margins(log_densities: LogDensities, summit: Summit, cost: float) -> Margins:
    xp, dtype = host.array_module(summit), summit.theta.dtype
    count = int(min(_BUDGET / cost, _DRAWS_FOR_EACH * len(summit.theta), _MOST_DRAWS))
    spreads = xp.sqrt(summit.covariance.diagonal())
    correlation = summit.covariance / spreads / spreads[:, None]
    distances = _FAR if _BUDGET / cost >= len(spreads) * len(_FAR) else _NEAR
    scores, log_widths = _profiles(log_densities, summit, correlation * spreads, distances)
    quantiles = summit.theta[:, None] + spreads[:, None] * scores
    guide = _through(quantiles, correlation, dtype)
    if count < _FEWEST_DRAWS:
        log_volume = xp.linalg.slogdet(summit.covariance)[1] / 2 + log_widths.sum()
        return Margins(guide, summit.at.value + log_volume, np.ones((), dtype))

    w = _WIDENING * _stratified_normals(count, len(spreads))
    normals = host.product(w.astype(dtype), guide.lower.T)
    draws = guide.loc + guide.scale * skewed(normals, guide.skew, guide.tail)
    log_det = xp.log(guide.scale * guide.lower.diagonal() * _WIDENING).sum()
    log_det += log_slope(normals, guide.skew, guide.tail).sum(-1)
    log_weights = log_densities(draws) - standard_log_prob(w / _WIDENING) + log_det
    log_weights = xp.where(xp.isfinite(log_weights), log_weights, -np.inf)
    # The same draws, weighted back to the guide, have the same noise, which so cancels.
    own = standard_log_prob(w) - standard_log_prob(w / _WIDENING)
    new, old = (_moments(draws, normals, x) for x in (log_weights, own))
    effective = effective_share(log_weights)
    trust = effective * count / (effective * count + 30)
    quantiles = xp.sort(quantiles + trust * (new.quantiles - old.quantiles), -1)
    correlation += trust * (new.correlation - old.correlation)
    guide = _through(quantiles, correlation, dtype)
    return Margins(guide, log_mean_weight(log_weights).astype(dtype), effective.astype(dtype))


def _profiles(
    log_densities: LogDensities, summit: Summit, directions: AnyArray, distances: np.ndarray
) -> tuple[AnyArray, AnyArray]:
    """Each margin's quantiles in standard deviations, and the log of its integral."""
    xp, steps = host.array_module(summit), np.concatenate([-distances[::-1], distances])
    size, is_far = len(directions), abs(steps) > _LEVELLING

    def along(own: np.ndarray, others: np.ndarray) -> AnyArray:
        lengths = np.where(np.eye(size, dtype=bool)[:, None], own[:, None], others[:, None])
        points = summit.theta + directions[:, None] * lengths
        return log_densities(points.reshape(-1, size)).reshape(size, -1)

    # Once a scale is all but 0 the others stop following it, so far out both courses are tried.
    heights = along(steps, steps)
    level = along(steps[is_far], np.sign(steps[is_far]) * _LEVELLING)
    level = level[:, (is_far.cumsum() - 1).clip(0)]
    heights = xp.where(is_far, xp.fmax(heights, level), heights)
    # The root of the fall in log density is straight for a Gaussian, and so is easy to interpolate.
    falls = xp.nan_to_num(summit.at.value - heights, nan=np.inf).clip(0, 1e3)
    roots = xp.insert(xp.sqrt(2 * falls), len(distances), 0, -1)
    steps, fine = np.insert(steps, len(distances), 0), np.linspace(steps[0], steps[-1], 961)
    densities = xp.stack([xp.exp(-(xp.interp(fine, steps, own) ** 2) / 2) for own in roots])
    totals = densities.sum(-1, keepdims=True)
    below = (densities.cumsum(-1) - densities / 2) / totals
    scores = xp.stack([xp.interp(special.ndtr(_SCORES), own, fine) for own in below])
    return scores, xp.log(totals[:, 0] * (fine[1] - fine[0]))


class _Moments(NamedTuple):
    quantiles: AnyArray
    correlation: AnyArray  # of the normals


def _moments(draws: AnyArray, normals: AnyArray, log_weights: AnyArray) -> _Moments:
    xp = host.array_module(draws, log_weights)
    weights = xp.exp(log_weights - log_mean_weight(log_weights)) / len(draws)
    order = xp.argsort(draws, 0)
    below = weights[order].cumsum(0) - weights[order] / 2
    columns = zip(below.T, xp.take_along_axis(draws, order, 0).T, strict=True)
    quantiles = xp.stack([xp.interp(special.ndtr(_SCORES), *own) for own in columns])
    centred = normals - host.product(weights, normals)
    covariance = host.product(centred.T * weights, centred)
    spreads = xp.sqrt(covariance.diagonal())
    return _Moments(quantiles, covariance / spreads / spreads[:, None])


def _through(quantiles: AnyArray, correlation: AnyArray, dtype: np.dtype) -> SkewedGaussian:
    """Each margin is the nearest of a grid of shapes, by least squares under the normal weight."""
    xp, weights = host.array_module(quantiles), special.softmax(-(_SCORES**2) / 2)
    shapes = skewed(_SCORES, _SKEWS[:, None], _TAILS[:, None])
    means = shapes @ weights
    spreads = np.sqrt((shapes - means[:, None]) ** 2 @ weights)
    centres = host.product(quantiles, weights)
    standard = weights * (shapes - means[:, None]) / spreads[:, None]
    fits = host.product(quantiles - centres[:, None], standard.T)
    best = fits.argmax(-1)
    scale = fits.max(-1) / xp.asarray(spreads)[best]
    values, vectors = xp.linalg.eigh(xp.nan_to_num(correlation))
    lower = xp.linalg.cholesky(host.product(vectors * values.clip(1e-5), vectors.T))
    skew, tail = xp.asarray(_SKEWS)[best], xp.asarray(_TAILS)[best]
    parts = centres - scale * xp.asarray(means)[best], scale, lower, skew, tail
    loc, scale, *shape = (x.astype(dtype) for x in parts)
    return SkewedGaussian(loc, scale, np.arange(len(loc), dtype=np.int32), *shape)


def _stratified_normals(count: int, size: int) -> np.ndarray:
    """A Latin hypercube."""
    scores = special.ndtri((np.arange(count) + 0.5) / count)
    return np.random.default_rng(0).permuted(np.tile(scores, (size, 1)), axis=1).T

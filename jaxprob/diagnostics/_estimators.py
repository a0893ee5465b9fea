"""Building blocks on NumPy or JAX arrays of shape (quantity, chain, draw)."""

import functools
import math
import statistics

import numpy as np

from jaxprob.core.arrays import AnyArray
from jaxprob.core.host import array_module


def split(x: AnyArray) -> AnyArray:
    """Each chain as two, so that a trend shows as a difference between chains."""
    half = x.shape[-1] // 2
    return array_module(x).concatenate([x[..., :half], x[..., -half:]], 1)


def normal_scores(x: AnyArray) -> AnyArray:
    """Replace each draw by the normal quantile of its rank. Ties share their mean rank."""
    xp, flat = array_module(x), x.reshape(len(x), -1)
    count, order = flat.shape[1], xp.argsort(flat, -1)
    ordered, place = xp.take_along_axis(flat, order, -1), xp.arange(count)
    steps = ordered[:, 1:] != ordered[:, :-1]
    starts_tie, ends_tie = (
        xp.pad(steps, [(0, 0), side], constant_values=True) for side in ((1, 0), (0, 1))
    )
    first = xp.maximum.accumulate(xp.where(starts_tie, place, 0), axis=1)
    last = xp.minimum.accumulate(xp.where(ends_tie, place, count)[:, ::-1], axis=1)[:, ::-1]
    scores = xp.asarray(_blom_scores(count))[first + last]
    if xp is not np:
        return xp.put_along_axis(flat, order, scores, -1, inplace=False).reshape(x.shape)
    unsorted = np.empty_like(scores)
    np.put_along_axis(unsorted, order, scores, -1)
    return unsorted.reshape(x.shape)


@functools.lru_cache(maxsize=1)  # every block of a large array asks for the same table
def _blom_scores(count: int) -> np.ndarray:
    """For every rank and every half rank. The upper half mirrors the lower."""
    levels = (np.arange(count) / 2 + 0.625) / (count + 0.25)
    lower = np.fromiter(map(statistics.NormalDist().inv_cdf, levels.tolist()), float)
    return np.concatenate([lower, -lower[-2::-1]])


def _variances(x: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The variance within chains, and the estimate that also counts the spread between them."""
    within = x.var(-1, ddof=1).mean(-1)
    return within, within * (1 - 1 / x.shape[-1]) + x.mean(-1).var(-1, ddof=1)


def split_rhat(halves: AnyArray, scores: AnyArray) -> AnyArray:
    """The worse of R-hat for the location, from the given normal scores, and for the scale."""
    xp = array_module(halves)
    folded = normal_scores(abs(halves - xp.median(halves, (1, 2), keepdims=True)))
    return xp.fmax(
        *((pooled / within) ** 0.5 for within, pooled in map(_variances, (scores, folded)))
    )


def effective_size(x: AnyArray) -> AnyArray:
    """N / (1 + 2 sum of autocorrelations), cut off by Geyer's initial monotone sequence."""
    xp, (_, chains, length) = array_module(x), x.shape
    padded = 2 ** math.ceil(math.log2(2 * length))
    spectrum = xp.fft.rfft(x - x.mean(-1, keepdims=True), padded)
    power = (spectrum.real**2 + spectrum.imag**2).mean(1)
    autocovariance = xp.fft.irfft(power, padded)[:, :length] / length
    within, pooled = (variance[:, None] for variance in _variances(x))
    correlation = xp.where(xp.arange(length) == 0, 1, 1 - (within - autocovariance) / pooled)

    # Sums of neighbouring lags are positive and fall, until noise takes over.
    last = max((length - 3) // 2, 0)
    even, odd = correlation[:, 0 : 2 * last + 1 : 2], correlation[:, 1 : 2 * last + 2 : 2]
    pairs, index = even + odd, xp.arange(last + 1)
    stop = ((pairs <= 0) | (index == last)).argmax(-1)[:, None]
    kept = xp.where(index < stop, xp.minimum.accumulate(pairs, axis=1), 0).sum(-1)
    # One more even lag lowers the variance of the estimate for antithetic chains.
    extra = xp.where((index == stop) & ((even > 0) | (pairs >= 0)), even, 0).sum(-1)
    total = chains * length
    time = xp.maximum(2 * kept + extra - 1, 1 / math.log10(total))
    return xp.where(pooled[:, 0] == 0, total, total / time)

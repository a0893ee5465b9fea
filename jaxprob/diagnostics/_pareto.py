"""How heavy the tail of importance weights is (Vehtari, Simpson, Gelman, Yao and Gabry, 2024)."""

import math

import numpy as np

from jaxprob.core.arrays import AnyArray
from jaxprob.core.host import array_module


def pareto_k(log_weights: AnyArray) -> AnyArray:
    """The shape of a generalised Pareto fitted to the largest, by Zhang and Stephens's method.

    It is -inf for weights that are all but equal, and inf if any is NaN or +inf.
    """
    return _fit_tail(log_weights)[0]


def largest_good_k(num_draws: int) -> float:
    """Fewer draws can trust only a lighter tail."""
    return min(1 - 1 / math.log10(num_draws), 0.7)


def smoothed(log_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows of log weights, with the largest replaced by the fitted tail's quantiles, and each k."""
    count, found = _tail_length(log_weights.shape[-1]), []
    log_weights = log_weights - log_weights.max(-1, keepdims=True)
    log_survival = np.log1p(-(np.arange(count) + 0.5) / count)
    with np.errstate(all="ignore"):
        for row in log_weights:
            k, scale = _fit_tail(row)
            if np.isfinite(k):
                threshold, *largest = np.argsort(row)[-count - 1 :]
                quantiles = np.exp(row[threshold]) + scale * np.expm1(-k * log_survival) / k
                row[largest] = np.minimum(np.log(quantiles), 0)
            found.append(k)
    return log_weights, np.array(found)


def _tail_length(total: int) -> int:
    return math.ceil(min(total / 5, 3 * math.sqrt(total)))


def _fit_tail(log_weights: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Its shape, and its scale as a share of the largest weight."""
    xp, count = array_module(log_weights), _tail_length(log_weights.shape[-1])
    largest = xp.sort(log_weights, -1)[..., -count - 1 :]
    tail = xp.exp(largest - largest[..., -1:])
    excess = (tail[..., 1:] - tail[..., :1])[..., None, :]
    points = 30 + math.isqrt(count)
    grid = 1 - (points / (xp.arange(points) + 0.5)) ** 0.5
    rates = 1 / excess[..., -1] + grid / (3 * excess[..., int(count / 4 + 0.5) - 1])
    shapes = xp.log1p(-rates[..., None] * excess).mean(-1)
    scores = count * (xp.log(-rates / shapes) - shapes - 1)
    shares = xp.exp(scores - scores.max(-1, keepdims=True))
    rate = (rates * shares).sum(-1) / shares.sum(-1)
    shape = xp.log1p(-rate[..., None] * excess[..., 0, :]).mean(-1)
    k = (count * shape + 5) / (count + 10)
    # Among nearly equal weights the shape of the tail is that of rounding, and says nothing.
    is_even = largest[..., -1] - largest[..., 0] < 0.1
    return xp.where(is_even, -math.inf, xp.where(xp.isnan(k), math.inf, k)), -shape / rate

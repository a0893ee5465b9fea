"""How heavy the tail of importance weights is (Vehtari, Simpson, Gelman, Yao and Gabry, 2024)."""

import math

from jaxprob.core.arrays import AnyArray
from jaxprob.core.host import array_module


def pareto_k(log_weights: AnyArray) -> AnyArray:
    """The shape of a generalised Pareto fitted to the largest, by Zhang and Stephens's method.

    It is -inf for weights that are all but equal, and inf if any is NaN or +inf.
    """
    xp, total = array_module(log_weights), log_weights.shape[-1]
    count = math.ceil(min(total / 5, 3 * math.sqrt(total)))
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
    k = (count * xp.log1p(-rate[..., None] * excess[..., 0, :]).mean(-1) + 5) / (count + 10)
    # Among nearly equal weights the shape of the tail is that of rounding, and says nothing.
    is_even = largest[..., -1] - largest[..., 0] < 0.1
    return xp.where(is_even, -math.inf, xp.where(xp.isnan(k), math.inf, k))

"""The diagnostics of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021).

Each takes draws of shape (chain, draw, ...) and returns one number for each quantity, of shape
(...). It is NaN for a quantity that has a NaN, fewer than 4 draws, or no chain that ever moves.
Concrete draws are judged by NumPy in float64, which compiles nothing; tracers work too.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from jaxprob.core.arrays import is_traced
from jaxprob.core.host import array_module
from jaxprob.core.inputs import read
from jaxprob.core.strictness import lenient
from jaxprob.diagnostics._estimators import effective_size, normal_scores, split, split_rhat
from jaxprob.tracing.staging import usable_cores

_FEWEST_DRAWS = 4
_TAIL_SCORE = 1.645  # beyond which 5% of normal scores lie
_BLOCK = 2**16  # numbers handled at once, so that the temporaries stay in the cache


def rhat(draws: Any) -> Any:
    """The rank-normalised split R-hat: sqrt(pooled variance / variance within half-chains).

    It is the larger of that for the draws and for their distances from the median, and should be
    below 1.01. It needs two chains or more, and is NaN for one.

    >>> draws = np.random.default_rng(0).normal(size=(4, 1000))
    >>> print(jp.diagnostics.rhat(draws) < 1.01, jp.diagnostics.rhat(draws.cumsum(1)) < 1.01)
    True False
    """

    def statistic(x: Any) -> Any:
        halves = split(x)
        return split_rhat(halves, normal_scores(halves)) * (1 if x.shape[1] > 1 else np.nan)

    return per_quantity(statistic, draws)


def ess_bulk(draws: Any) -> Any:
    """The effective sample size of the ranks: N / (1 + 2 sum of their autocorrelations).

    >>> draws = np.random.default_rng(0).normal(size=(4, 1000))
    >>> print(3500 < jp.diagnostics.ess_bulk(draws) < 4500)
    True
    """
    return per_quantity(lambda x: effective_size(normal_scores(split(x))), draws)


def ess_tail(draws: Any) -> Any:
    """The smaller of the effective sample sizes for the 5% and the 95% quantile.

    >>> jp.diagnostics.ess_tail(np.random.default_rng(0).normal(size=(4, 1000, 3))).shape
    (3,)
    """

    def statistic(x: Any) -> Any:
        xp = array_module(x)
        quantiles = xp.quantile(x, xp.asarray([0.05, 0.95]), axis=(1, 2), keepdims=True)
        return xp.minimum(*(effective_size(split(1.0 * (x <= q))) for q in quantiles))

    return per_quantity(statistic, draws)


def mcse(draws: Any) -> Any:
    """The Monte Carlo standard error of the mean: sd / sqrt(effective sample size).

    >>> print(f"{jp.diagnostics.mcse(np.random.default_rng(0).normal(size=(4, 2500))):.2f}")
    0.01
    """
    return per_quantity(lambda x: x.std((1, 2), ddof=1) / effective_size(split(x)) ** 0.5, draws)


def rhat_and_ess(draws: Any) -> tuple[Any, Any]:
    """`rhat`, and the lesser of `ess_bulk` and `ess_tail`, from one ranking.

    A single chain is compared with itself, by halves.
    """

    def both(x: Any) -> Any:
        xp, scores = array_module(x), normal_scores(halves := split(x))
        tails = (1.0 * (side * scores > _TAIL_SCORE) for side in (-1, 1))
        sizes = xp.stack([effective_size(series) for series in (scores, *tails)])
        return xp.stack([split_rhat(halves, scores), sizes.min(0)])

    return tuple(per_quantity(both, draws, outputs=(2,)))


@lenient
def per_quantity(statistic: Callable[[Any], Any], draws: Any, outputs: tuple[int, ...] = ()) -> Any:
    """Apply a function from (quantity, chain, draw) to `outputs + (quantity,)`."""
    draws = read(draws, "draws")
    draws = draws if is_traced(draws) else np.asarray(draws)
    if draws.ndim < 2:
        raise ValueError(
            f"draws must have the shape (chain, draw, ...), but has {draws.shape}. For one chain,"
            " pass draws[None]."
        )
    xp, (chains, length, *shape) = array_module(draws), draws.shape
    if length < _FEWEST_DRAWS or draws.size == 0:
        return xp.full((*outputs, *shape), np.nan)[()]

    def of_block(block: Any) -> Any:
        x = xp.array(block, dtype=float, **({"order": "C"} if xp is np else {}))
        judged = (x != x[..., :1]).any((1, 2)) & ~xp.isnan(x).any((1, 2))
        with np.errstate(all="ignore"):
            return xp.where(judged, statistic(x), np.nan)

    quantities = draws.reshape(chains, length, -1).transpose(2, 0, 1)
    count = min(math.ceil(draws.size / _BLOCK), len(quantities)) if xp is np else 1
    with ThreadPoolExecutor(usable_cores()) as threads:
        results = list(
            (threads.map if count > 1 else map)(of_block, xp.array_split(quantities, count))
        )
    return xp.concatenate(results, -1).reshape((*outputs, *shape))[()]

"""How well chains have mixed, and what is asked of them."""

import statistics
from typing import NamedTuple, Self

import numpy as np

from jaxprob.diagnostics._convergence import rhat_and_ess

LEAST_TRIPS_PER_ESS = 0.1  # round trips of a ladder, for each effective draw that is asked for
_LEAST_RHAT, _MOST_RHAT = 1.01, 1.05


class Mixing(NamedTuple):
    """For each unconstrained unknown."""

    rhat: np.ndarray
    ess: np.ndarray  # the lesser of the bulk's and the tails'
    chance_rhat: float  # which chains that mix well may reach

    @classmethod
    def of(cls, positions: np.ndarray) -> Self:
        return cls(*rhat_and_ess(positions), _rhat_by_chance(*positions.shape))

    @property
    def largest_healthy_rhat(self) -> float:
        return min(self.chance_rhat, _MOST_RHAT)

    def shortfall(self, min_ess: float) -> float:
        """How many times longer the chains must be. It is NaN if they cannot be judged."""
        # Thinning cannot bring very few draws below the R-hat that independent ones would have.
        limit = max(self.largest_healthy_rhat, 1 + (self.chance_rhat - 1) / 2)
        return float(np.maximum(min_ess / self.ess, (self.rhat**2 - 1) / (limit**2 - 1)).max())


def _rhat_by_chance(chains: int, draws: int, size: int) -> float:
    """1.01, or more where short chains or many unknowns would exceed that by chance.

    For chains that mix with autocorrelation time t, R-hat^2 - 1 is about (t F - 1) / (draws / 2),
    with F a chi-square over its degrees of freedom. This is its 99th percentile over all the
    unknowns for t = 3, by Wilson and Hilferty's approximation.
    """
    variance = 2 / (9 * (2 * chains - 1))
    z = statistics.NormalDist().inv_cdf(1 - 0.01 / size)
    ratio = (1 - variance + z * variance**0.5) ** 3
    return max((1 + (3 * ratio - 1) / (draws / 2)) ** 0.5, _LEAST_RHAT)

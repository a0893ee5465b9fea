"""What a bridge stands on: the density over a normal distribution's, at draws of each."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxprob.core.arrays import AnyArray
from jaxprob.sampling.bridging.proposal import Proposal

_ROUNDING = 4  # in last digits of a log density, which every draw's may share


class Ratios(NamedTuple):
    """log(posterior / proposal), and how far rounding may have moved them all."""

    at_posterior: np.ndarray
    at_proposal: np.ndarray
    rounding: float


def find_ratios(
    log_density: Callable[[np.ndarray], np.ndarray],
    positions: np.ndarray,
    generator: np.random.Generator,
) -> Ratios:
    """The first half of each chain shapes the proposal, about whose mean all is mirrored."""
    chains, draws, size = positions.shape
    proposal = Proposal.of(positions[:, : draws - draws // 2].astype(float))
    kept = positions[:, -(draws // 2) :].reshape(-1, size).astype(float)

    def log_ratios(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own, mirrored = log_density(x), log_density(2 * proposal.centre - x)
        # The sampler rejects a point whose density is not finite, so it has no mass here either.
        logs = (
            np.where(np.isfinite(each), each, -np.inf).astype(float) for each in (own, mirrored)
        )
        return np.logaddexp(*logs) - np.log(2) - proposal.log_density(x), own

    at_posterior, densities = log_ratios(kept)
    white = generator.standard_normal((2, *kept.shape))
    at_proposal = np.concatenate([log_ratios(proposal.colour(part))[0] for part in white])
    return Ratios(at_posterior.reshape(chains, -1), at_proposal, rounding_of(np.median(densities)))


def rounding_of(log_density: AnyArray) -> float:
    return float(_ROUNDING * np.finfo(log_density.dtype).eps * (1 + abs(log_density)))

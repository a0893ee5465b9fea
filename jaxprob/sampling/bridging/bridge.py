"""The optimal bridge of Meng and Wong (1996), and its error by Frühwirth-Schnatter (2004).

Both take log(unnormalised posterior / proposal): at the posterior's draws, of shape (chain, draw),
and at independent draws of the proposal.
"""

from typing import NamedTuple

import numpy as np

from jaxprob import diagnostics

_BISECTIONS = 100


class Bridge(NamedTuple):
    estimate: float
    error: float
    shared: float  # how many independent draws the mean on the weaker side is worth


def cross(at_posterior: np.ndarray, at_proposal: np.ndarray) -> Bridge:
    effective = np.fmin(diagnostics.ess_bulk(at_posterior), at_posterior.size)
    log_odds = np.log(effective / at_proposal.size)

    def log_terms(estimate: float) -> tuple[np.ndarray, np.ndarray]:
        """The chance of each draw, judged by its place, to have come from the other side."""
        shift = log_odds - estimate
        return -np.logaddexp(0, at_posterior + shift), -np.logaddexp(0, -(at_proposal + shift))

    # The balance below rises with the estimate, so bisection cannot fail as iteration can.
    finite = np.concatenate([x[np.isfinite(x)] for x in (at_posterior, at_proposal)])
    low, high = finite.min() - 50, finite.max() + 50
    for _ in range(_BISECTIONS):
        estimate = (low + high) / 2
        ours, theirs = log_terms(estimate)
        is_high = _log_mean(ours) + log_odds > _log_mean(theirs)
        low, high = (low, estimate) if is_high else (estimate, high)

    ours, theirs = (np.exp(terms - _log_mean(terms)) for terms in (ours, theirs))
    from_chains = float(diagnostics.mcse(ours)) ** 2 if ours.std() > 0 else 0.0
    variance = from_chains + theirs.var() / theirs.size
    shared = min(effective / np.mean(ours**2), theirs.size / np.mean(theirs**2))
    return Bridge(float(estimate), float(np.sqrt(variance)), float(shared))


def _log_mean(logs: np.ndarray) -> float:
    return np.logaddexp.reduce(logs.ravel()) - np.log(logs.size)

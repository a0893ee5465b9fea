"""A normal distribution that overlaps a posterior, from draws of it. All in NumPy."""

from typing import NamedTuple

import numpy as np

from jaxprob.special.logs import LOG_SQRT_2PI

_SHRINKAGES = np.geomspace(1e-8, 1, 33)


class Proposal(NamedTuple):
    """Its correlations are those of the draws, shrunk towards none as far as held-out ones ask.

    They are kept as directions, so the cost is linear in the unknowns where those outnumber draws.
    """

    centre: np.ndarray
    scales: np.ndarray
    directions: np.ndarray  # orthonormal rows
    variances: np.ndarray  # along them
    rest: float  # the variance in every other direction

    @classmethod
    def of(cls, draws: np.ndarray) -> "Proposal":
        """From an array of shape (chain, draw, size)."""
        early, late = (x.reshape(-1, x.shape[-1]) for x in np.array_split(draws, 2, axis=1))
        trial = cls._unshrunk(early)
        parts = trial._parts(late)
        scores = [trial._shrunk(share)._score(*parts).mean() for share in _SHRINKAGES]
        # Twice the draws have half the noise to shrink away.
        share = _SHRINKAGES[np.nanargmax(scores)]
        return cls._unshrunk(np.concatenate([early, late]))._shrunk(share / (2 - share))

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return self._score(*self._parts(x))

    def colour(self, white: np.ndarray) -> np.ndarray:
        """Draws, from standard normals of shape (count, size)."""
        stretch = np.sqrt(self.variances) - np.sqrt(self.rest)
        own = ((white @ self.directions.T) * stretch) @ self.directions
        return self.centre + self.scales * (np.sqrt(self.rest) * white + own)

    @classmethod
    def _unshrunk(cls, x: np.ndarray) -> "Proposal":
        centre, scales = x.mean(0), x.std(0)
        _, lengths, directions = np.linalg.svd((x - centre) / scales, full_matrices=False)
        return cls(centre, scales, directions, lengths**2 / len(x), 0.0)

    def _shrunk(self, share: float) -> "Proposal":
        return self._replace(variances=(1 - share) * self.variances + share, rest=share)

    def _parts(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The squares along the directions, and the sum of those across them."""
        standard = (x - self.centre) / self.scales
        along = standard @ self.directions.T
        return along**2, ((standard - along @ self.directions) ** 2).sum(-1)

    def _score(self, along: np.ndarray, across: np.ndarray) -> np.ndarray:
        count, size = self.directions.shape
        log_det = np.log(self.variances).sum() + (size - count) * np.log(self.rest)
        squares = along @ (1 / self.variances) + across / self.rest
        return -(squares + log_det) / 2 - np.log(self.scales).sum() - size * LOG_SQRT_2PI

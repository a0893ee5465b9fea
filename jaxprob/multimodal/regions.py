"""A partition of space, with a region for each mode."""

from typing import NamedTuple, Self

import numpy as np

from jaxprob.multimodal.whitening import Whitening

_DEGREES = 6  # of freedom. Under normal tails, a wide mode would claim a narrow one's outliers


class Regions(NamedTuple):
    """A point belongs to the likeliest of some Student t distributions, one to a row."""

    centres: np.ndarray
    scales: np.ndarray
    directions: np.ndarray
    gains: np.ndarray
    log_weights: np.ndarray
    owners: np.ndarray  # the mode of each. Modes between which chains move freely are one

    @classmethod
    def of(cls, clouds: list[np.ndarray], log_weights: np.ndarray) -> Self:
        """From draws of each mode."""
        shapes = zip(*(Whitening.of_draws(cloud.astype(float)) for cloud in clouds), strict=True)
        scales, directions, gains = map(np.array, shapes)
        centres = np.array([np.median(cloud, 0) for cloud in clouds], float)
        return cls(centres, scales, directions, gains, log_weights, np.arange(len(clouds)))

    def mode_of(self, points: np.ndarray) -> np.ndarray:
        """For points along the last axis."""
        return self.owners[self._scores(points).argmax(0)]

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """Of the mixture of the distributions, but for a constant."""
        return np.logaddexp.reduce(self._scores(points))

    def draw(self, generator: np.random.Generator, count: int) -> np.ndarray:
        """From that mixture."""
        rows = (self.log_weights + generator.gumbel(size=(count, len(self.owners)))).argmax(1)
        noise = generator.standard_normal((count, self.centres.shape[1]))
        noise *= np.sqrt(_DEGREES / generator.chisquare(_DEGREES, (count, 1)))
        offsets = [self._whitening(row).colour(x) for row, x in zip(rows, noise, strict=True)]
        return self.centres[rows] + np.array(offsets)

    def _whitening(self, row: int) -> Whitening:
        return Whitening(self.scales[row], self.directions[row], self.gains[row])

    def _scores(self, points: np.ndarray) -> np.ndarray:
        offsets = points.reshape(-1, points.shape[-1]) - self.centres[:, None]
        white = offsets / self.scales[:, None]
        shrinkage = (-self.gains / (1 + self.gains))[:, None]
        white += ((white @ self.directions.mT) * shrinkage) @ self.directions
        tails = (_DEGREES + points.shape[-1]) / 2 * np.log1p(np.vecdot(white, white) / _DEGREES)
        log_dets = np.log(self.scales).sum(1) + np.log1p(self.gains).sum(1)
        return ((self.log_weights - log_dets)[:, None] - tails).reshape(-1, *points.shape[:-1])

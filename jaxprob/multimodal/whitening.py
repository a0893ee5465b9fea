"""A linear map from coordinates in which a mode is round."""

from typing import NamedTuple, Self

import numpy as np

LARGEST_DENSE = 128  # unknowns, for which whole matrices are cheap


class Whitening(NamedTuple):
    """x = scales * (I + sum(gain_i u_i u_i^T)) y. Its methods take points as rows."""

    scales: np.ndarray
    directions: np.ndarray  # the orthonormal u_i, one to a row
    gains: np.ndarray

    @classmethod
    def diagonal(cls, scales: np.ndarray) -> Self:
        return cls(np.asarray(scales, float), np.zeros((0, len(scales))), np.zeros(0))

    @classmethod
    def of_root(cls, root: np.ndarray) -> Self:
        """For the covariance root root^T."""
        scales = np.linalg.norm(root, axis=1)
        vectors, lengths, _ = np.linalg.svd(root / scales[:, None], full_matrices=False)
        return cls(scales, vectors.T, lengths.clip(1e-9) - 1)

    @classmethod
    def of_draws(cls, draws: np.ndarray) -> Self:
        count, size = draws.shape
        centred = draws - draws.mean(0)
        scales = centred.std(0) + np.finfo(np.float32).eps * (1e-20 + abs(draws).max(0))
        if size > LARGEST_DENSE:
            return cls.diagonal(scales)
        # The ridge stands in for the directions that too few draws leave unexplored.
        ridge = 1e-6 if count > 4 * size else 0.1
        return cls.of_root(np.hstack([centred.T / count**0.5, np.diag(scales * ridge**0.5)]))

    @property
    def log_det(self) -> float:
        return float(np.log(self.scales).sum() + np.log1p(self.gains).sum())

    def colour(self, y: np.ndarray) -> np.ndarray:
        return self.scales * self._stretched(y, self.gains)

    def whiten(self, x: np.ndarray) -> np.ndarray:
        return self._stretched(x / self.scales, -self.gains / (1 + self.gains))

    def force(self, gradient: np.ndarray) -> np.ndarray:
        """The gradient with respect to y."""
        return self._stretched(self.scales * gradient, self.gains)

    def _stretched(self, rows: np.ndarray, gains: np.ndarray) -> np.ndarray:
        return rows + ((rows @ self.directions.T) * gains) @ self.directions if gains.size else rows

"""What a run knows of its posterior's modes."""

from typing import NamedTuple

import numpy as np

from jaxprob import diagnostics
from jaxprob.core.arrays import AnyArray
from jaxprob.multimodal.regions import Regions
from jaxprob.multimodal.symmetry import Labelling, Relabeller


class Shares(NamedTuple):
    """Of the mass, for each mode."""

    weights: np.ndarray
    errors: np.ndarray

    @classmethod
    def of_masses(cls, log_masses: np.ndarray, errors: np.ndarray) -> "Shares":
        """From independent estimates of the logarithms, by the delta method."""
        weights = np.exp(log_masses - np.logaddexp.reduce(log_masses))
        slopes = weights[:, None] * (np.eye(len(weights)) - weights)
        return cls(weights, np.linalg.norm(slopes * errors, axis=1))

    @classmethod
    def of_draws(cls, modes: np.ndarray) -> "Shares":
        """From the mode of each draw of chains that move between them."""
        flags = 1.0 * (modes[..., None] == np.arange(modes.max() + 1))
        return cls(flags.mean((0, 1)), np.nan_to_num(diagnostics.mcse(flags)))

    @property
    def effective_size(self) -> float:
        """How many independent draws would give the weights as exactly."""
        variances = (self.weights * (1 - self.weights)).clip(0.01)
        return float((variances / self.errors.clip(1e-9) ** 2).min())


class Atlas(NamedTuple):
    """In the model's own coordinates. A posterior with one mode and no relabellings needs none."""

    labellings: tuple[Labelling, ...]
    regions: Regions | None = None  # if there are several modes
    shares: Shares | None = None  # if each has chains of its own

    def read(self, positions: np.ndarray) -> tuple[np.ndarray, Shares]:
        """The mode of each of a run's draws, and the modes' shares."""
        if self.regions is None:
            return np.zeros(positions.shape[:2], int), Shares(np.ones(1), np.zeros(1))
        modes = self.regions.mode_of(positions)
        return modes, self.shares or Shares.of_draws(modes)

    def is_inside(self, mode: int, positions: np.ndarray, relabeller: Relabeller) -> np.ndarray:
        """Whether each row is in this mode, and in the labelling of the draws."""
        flags = relabeller.is_folded(self.labellings, positions)
        return flags if self.regions is None else flags & (self.regions.mode_of(positions) == mode)


class Ladder(NamedTuple):
    """The path from a normal reference, at the power 0, to the target, at the power 1."""

    powers: np.ndarray
    centre: np.ndarray
    scales: np.ndarray
    is_rising: np.ndarray  # (rung, chain): that point was at the reference since it was at the top
    round_trips: AnyArray
    leg: Regions | None = None  # from which the top rung takes proposals, in its own coordinates

"""The modes of a run's posterior."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxprob.core.arrays import PyTree
from jaxprob.sampling.atlas import Atlas


class WeighedMode(NamedTuple):
    """An entry of `run.modes`.

    Attributes:
        weight: Its share of the posterior's mass.
        error: The standard error of that.
        values: The target's values at the centre of its draws.
    """

    weight: float
    error: float
    values: Any


def centres_of(atlas: Atlas, positions: np.ndarray) -> list[tuple[float, float, np.ndarray]]:
    """The weight, error and median position of each mode, the heaviest first."""
    modes, (weights, errors) = atlas.read(positions)
    found = []
    for mode in np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]:
        own = positions[modes == mode]
        if not len(own):  # it is too light to have been drawn
            own = atlas.regions.centres[atlas.regions.owners == mode]  # type: ignore[union-attr]
        found.append((float(weights[mode]), float(errors[mode]), np.median(own, 0)))
    return found


def nearest_draw(draws: PyTree, positions: np.ndarray, centre: np.ndarray) -> PyTree:
    """For a run without its target, which cannot work out the values anywhere else."""
    squares = np.nan_to_num(((positions - centre) / positions.std((0, 1))) ** 2).sum(-1)
    place = np.unravel_index(squares.argmin(), squares.shape)
    return jax.tree.map(lambda x: np.asarray(x)[place], draws)

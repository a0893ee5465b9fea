"""The log prior and the log likelihood of one flat vector, as the passes have left them."""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxprob.core.precision import full_precision
from jaxprob.targets.coordinates import Coordinates, Surrogates
from jaxprob.targets.packing import Packing
from jaxprob.targets.passes.sufficient_statistics.regressions import SufficientStatistics
from jaxprob.targets.passes.swaps import Swaps
from jaxprob.targets.target import Target


class Density(NamedTuple):
    """log p(u) = log prior + temperature * (log likelihood - offset).

    The prior has the log Jacobians, and the likelihood the observed sites and the factors.
    """

    target: Target  # whose discrete unknowns are enumerated
    likelihood: tuple[str, ...] = ()  # the names of its terms
    statistics: SufficientStatistics | None = None
    coordinates: Coordinates | None = None
    swaps: Swaps | None = None

    @property
    def packing(self) -> Packing:
        """Of the vector that a sampler moves."""
        target = self.target
        return target.packing if self.coordinates is None else self.coordinates.packing(target)

    @property
    def size(self) -> int:
        return self.packing.size

    @property
    def offset(self) -> np.ndarray | None:
        """The constant that sufficient statistics leave out, so that float32 keeps its digits."""
        return self.statistics and np.asarray(self.statistics.offset, self.target.dtype)

    def blank(self) -> Surrogates | None:
        """The parameters of the coordinates, before anything is learned."""
        return None if self.coordinates is None else self.coordinates.blank(self.target)

    def log_density(
        self, u: Array, surrogates: Surrogates | None = None, temperature: Array | None = None
    ) -> Array:
        target = self.target if self.statistics is None else self.statistics.apply_to(self.target)
        weights = {} if temperature is None else dict.fromkeys(self.likelihood, temperature)
        if self.coordinates is None:
            return target.log_density(u, weights)
        assert surrogates is not None
        return self.coordinates.log_density(target, surrogates, u, weights)

    @full_precision()  # for the backward pass of a user's own rule too
    def value_and_grad(
        self, u: Array, surrogates: Surrogates | None = None, temperature: Array | None = None
    ) -> tuple[Array, Array]:
        return jax.value_and_grad(self.log_density)(u, surrogates, temperature)

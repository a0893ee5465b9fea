"""The passes from a model to a density, in their order. See docs/architecture.md.

Each may remove unknowns, replace terms or change coordinates. One that cannot be sure steps aside.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jaxprob.core.arrays import AnyArray, is_inside_trace, is_traced
from jaxprob.models.outline import Outline
from jaxprob.targets.analysis import Analysis
from jaxprob.targets.coordinates import LATENT, Surrogates
from jaxprob.targets.density import Density
from jaxprob.targets.passes.gaussian.choice import Latents, choose_coordinates
from jaxprob.targets.passes.reparam.reparameterization import Reparameterization
from jaxprob.targets.passes.reparam.survey import survey
from jaxprob.targets.passes.sufficient_statistics.regressions import SufficientStatistics
from jaxprob.targets.passes.swaps import Swaps


class Passes(NamedTuple):
    """Which may run. Enumeration always does, as the model is analysed."""

    gaussians: bool = True
    statistics: bool = True
    reparameterize: bool = True
    saved: Surrogates | None = None  # of a run that is to go on in its own coordinates
    saved_offset: float | None = None
    latents: Latents | None = None

    @classmethod
    def of_a_run(cls, surrogates: Surrogates | None, offset: AnyArray) -> "Passes":
        """Those that a saved run had, from its arrays for each chain."""
        own = surrogates and jax.tree.map(lambda x: x[0], surrogates)
        value = None if offset is None or is_traced(offset) else float(offset[0])
        return cls(LATENT in (own or ()), offset is not None, bool(own), own, value)

    @property
    def key(self) -> object:
        saved = self.saved or {}
        shapes = tuple((name, np.shape(x[2])) for name, x in saved.items())
        return self._replace(saved=None), shapes


def prepare(analysis: Analysis, passes: Passes) -> Density:
    def run() -> Density:
        density = Density(analysis.target, tuple(analysis.outline.of_kind("observed", "factor")))
        for rewrite in _PASSES:
            density = rewrite(density, analysis.outline, passes)
        return density._replace(target=None)  # type: ignore[arg-type]  # no plan holds the user's

    return analysis.plan(("density", passes.key), run)._replace(target=analysis.target)


def _move_gaussians_together(density: Density, outline: Outline, passes: Passes) -> Density:
    """Their stand-in is learned on the host, so a run that starts in a trace does without."""
    if not passes.gaussians or (is_inside_trace() and not (passes.saved or passes.latents)):
        return density
    return density._replace(coordinates=choose_coordinates(density.target, outline, passes.latents))


def _use_sufficient_statistics(density: Density, outline: Outline, passes: Passes) -> Density:
    if not passes.statistics:
        return density
    found = SufficientStatistics.of(density.target)
    if found and passes.saved_offset is not None:
        found = found.nearest(passes.saved_offset)
    return density._replace(statistics=found)


def _reparameterize(density: Density, outline: Outline, passes: Passes) -> Density:
    if not passes.reparameterize or density.coordinates is not None:
        return density
    return density._replace(coordinates=survey(density.target, passes.saved))


def _swap_coefficients(density: Density, outline: Outline, passes: Passes) -> Density:
    if not isinstance(density.coordinates, Reparameterization):
        return density
    return density._replace(swaps=Swaps.of(density.target, density.coordinates))


_PASSES: tuple[Callable[[Density, Outline, Passes], Density], ...] = (
    _move_gaussians_together,
    _use_sufficient_statistics,
    _reparameterize,
    _swap_coefficients,
)

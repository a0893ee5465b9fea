"""Which of a model's unknowns are latent effects, and not shared by all of it."""

import numpy as np

from jaxprob.targets.analysis import Analysis
from jaxprob.targets.passes.gaussian.structure import candidates, find_structure
from jaxprob.targets.passes.reparam.survey import survey

_JOINED = ("CAR", "GaussianRandomWalk", "ICAR")
_SHORTEST_SERIES = 16


def latent_effects(analysis: Analysis) -> tuple[str, ...]:
    """The arrays whose prior has unknowns, written centred or not, and the series and maps."""
    return analysis.plan("effects", lambda: _find(analysis))


def _find(analysis: Analysis) -> tuple[str, ...]:
    target, infos = analysis.target, analysis.outline.sites
    found = survey(target)
    effects = {*(found.maps if found else ())} - {*target.angles}
    effects |= {name for name in target.packing.names if infos[name].family in _JOINED}
    others = candidates(analysis.outline).keys() & {*target.effects} - effects
    if noise := [name for name in sorted(others) if np.prod(infos[name].shape) >= _SHORTEST_SERIES]:
        structure = find_structure(target, analysis.outline, noise, noise)
        for states in structure.states if structure else ():
            effects |= {structure.effects.names[n] for n in structure.blocks[states.columns]}  # type: ignore[union-attr]
    sizes = zip(target.packing.names, target.packing.sizes, strict=True)
    return tuple(name for name, size in sizes if name in effects and size > 1)

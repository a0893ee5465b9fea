"""Where a fit starts if the target has several modes, and what it then leaves out."""

from typing import NamedTuple, Self

import jax
import numpy as np
from jax import Array

from jaxprob.core.arrays import AnyArray, is_inside_trace, is_sharded, is_traced
from jaxprob.multimodal.search import Survey
from jaxprob.multimodal.survey import survey
from jaxprob.multimodal.symmetry import Relabeller
from jaxprob.targets.analysis import Analysis
from jaxprob.targets.target import Target

_WORTH_A_WARNING = 0.05  # a share of the mass


class Account(NamedTuple):
    caveats: tuple[str, ...] = ()
    log_share: float = 0.0  # of the evidence, that which the fitted mode holds in one labelling


class OtherModes(NamedTuple):
    target: Target
    found: Survey | None  # if there is more than one peak

    @classmethod
    def search(cls, analysis: Analysis, key: Array) -> Self:
        """It finds nothing under `jit` or `vmap`."""
        target = analysis.target
        if is_inside_trace() or is_traced(target, key) or target.size == 0:
            return cls(target, None)
        if any(map(is_sharded, jax.tree.leaves(target))):
            return cls(target, None)
        found = survey(analysis, key)
        has_several = bool(found.peaks) and not np.isnan(found.peaks[0].log_mass)
        has_several &= not any(peak.is_ridge(target.dtype) for peak in found.peaks)
        return cls(target, found if has_several else None)

    def starts(self, points: AnyArray, *, by_mass: bool) -> AnyArray:
        """In place of these rows, all the heaviest peak, or else the highest first."""
        if self.found is None:
            return points
        points, peaks = np.array(points), self.found.peaks
        if by_mass:
            points[:] = peaks[0].position
        else:
            highest = sorted(peaks, key=lambda peak: -peak.height)[: max(len(points) // 2, 1)]
            points[-len(highest) :] = [peak.position for peak in highest]
        return points

    def account_for(self, position: AnyArray) -> Account:
        """Of a fit around this flat position."""
        if (found := self.found) is None:
            return Account()
        places = np.array([np.asarray(position), *(peak.position for peak in found.peaks)])
        places = Relabeller.of(self.target).fold(found.labellings, places)
        distances = [
            np.linalg.norm(peak.whitening.whiten(places[0] - place))
            for peak, place in zip(found.peaks, places[1:], strict=True)
        ]
        own = int(np.argmin(distances))
        if (missing := 1 - found.weights[own]) < _WORTH_A_WARNING:
            return Account((), found.log_share(own))
        caveat = (
            f"The posterior has {len(found.peaks)} modes{' or more' * (not found.is_settled)}, and"
            f" this fit leaves out those that hold about {missing:.0%} of its mass. jp.nuts draws"
            " from them all."
        )
        return Account((caveat,), found.log_share(own))

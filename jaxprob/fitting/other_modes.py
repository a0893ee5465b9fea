"""Where a fit starts if the target has several modes, and what it then leaves out."""

from typing import NamedTuple, Self

import jax
import numpy as np
from jax import Array

from jaxprob.core.arrays import AnyArray, is_inside_trace, is_sharded, is_traced
from jaxprob.distributions.distribution import Distribution
from jaxprob.multimodal.search import Survey
from jaxprob.multimodal.survey import survey
from jaxprob.multimodal.symmetry import Relabeller
from jaxprob.targets.analysis import Analysis
from jaxprob.targets.bound import BoundDensity
from jaxprob.targets.coordinates import LATENT
from jaxprob.targets.target import Sites, Target
from jaxprob.tracing.staging import call_traced

_WORTH_A_WARNING = 0.05  # a share of the mass


class Account(NamedTuple):
    caveats: tuple[str, ...] = ()
    log_share: float = 0.0  # of the evidence, that which the fitted mode holds in one labelling

    @classmethod
    def of(cls, weights: np.ndarray, own: int, log_share: float, is_settled: bool = True) -> Self:
        """From the modes' shares of the mass, and the number of the one that was fitted."""
        if (missing := 1 - weights[own]) < _WORTH_A_WARNING:
            return cls((), log_share)
        caveat = (
            f"The posterior has {len(weights)} modes{' or more' * (not is_settled)}, and this fit"
            f" leaves out those that hold about {missing:.0%} of its mass. jp.nuts draws from them"
            " all."
        )
        return cls((caveat,), log_share)


class OtherModes(NamedTuple):
    target: Target
    found: Survey | None  # if there is more than one peak

    @classmethod
    def search(cls, analysis: Analysis, key: Array) -> Self:
        """It finds nothing under `jit` or `vmap`."""
        target, closed_over = analysis.target, analysis.outline.code.consts
        if is_inside_trace() or is_traced(target, key, closed_over) or target.size == 0:
            return cls(target, None)
        if any(map(is_sharded, jax.tree.leaves(target))):
            return cls(target, None)
        found = survey(analysis, key)
        has_several = bool(found.peaks) and not np.isnan(found.peaks[0].log_mass)
        has_several &= not any(peak.is_ridge(target.dtype) for peak in found.peaks)
        return cls(target, found if has_several else None)

    @classmethod
    def search_beside(cls, density: BoundDensity, analysis: Analysis, key: Array) -> Self:
        """Latent Gaussian effects have one mode, and are too many to search among."""
        if LATENT in (density.surrogates or ()):
            return cls(analysis.target, None)
        return cls.search(analysis, key)

    def start_in(self, density: BoundDensity, default: AnyArray) -> AnyArray:
        """The heaviest peak, in the density's coordinates."""
        if self.found is None:
            return default
        peak = self.found.peaks[0].position.astype(default.dtype)
        return np.asarray(call_traced(BoundDensity.locate, density, peak))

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

    def account_for_guide(self, guide: Distribution, key: Array) -> Account:
        if self.found is None:
            return Account()
        return self.account_for(np.median(call_traced(lambda x: x.sample(key, (64,)), guide), 0))

    def account_for_minimum(self, z: Sites) -> Account:
        return Account() if self.found is None else self.account_for(self.target.packing.pack(z))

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
        return Account.of(found.weights, own, found.log_share(own), found.is_settled)

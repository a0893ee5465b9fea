"""The marginal mode of a latent Gaussian model, and its nested Laplace approximation."""

from typing import NamedTuple, Self

import jax
import numpy as np
from jax import Array
from scipy import special

from jaxprob import constraints
from jaxprob.core import host
from jaxprob.core.arrays import AnyArray, is_traced
from jaxprob.distributions.distribution import Distribution
from jaxprob.fitting import score_check
from jaxprob.fitting.hierarchical.ascent import Evaluate, Summit, ascend
from jaxprob.fitting.hierarchical.marginal import Evaluation, Marginal
from jaxprob.fitting.hierarchical.margins import fit_margins
from jaxprob.fitting.hierarchical.quadrature import Groups
from jaxprob.fitting.in_coordinates import InCoordinates
from jaxprob.fitting.minimizing.landscape import slack
from jaxprob.fitting.minimizing.minimize import Minimum
from jaxprob.fitting.other_modes import Account
from jaxprob.fitting.score_check import ScoreCheck
from jaxprob.models.trace import add_terms
from jaxprob.random import variates
from jaxprob.targets.analysis import Analysis
from jaxprob.targets.bound import BoundDensity
from jaxprob.targets.coordinates import LATENT, Reference
from jaxprob.targets.passes.gaussian.choice import Latents
from jaxprob.targets.passes.gaussian.coordinates import LatentCoordinates
from jaxprob.targets.passes.gaussian.structure import Structure
from jaxprob.targets.prepare import Passes
from jaxprob.targets.whitening import SkewedGaussian
from jaxprob.tracing.staging import call_staged, call_traced

_MOST_SHARED = 200  # unknowns, each of which costs a dozen evaluations
_BUDGET = 2e6  # nanoseconds of one evaluation, up to which there are several starts
_FAR = 7.0  # on unconstrained space: where a scale is a thousandth of what it was
_SCALES = constraints.positive, constraints.nonnegative
_MANY_GROUPS = 50  # from which Laplace's bias matters beside the posterior's spread


class NestedFit(NamedTuple):
    guide: Distribution
    log_evidence: AnyArray
    minimum: Minimum
    effective: AnyArray  # the share of theta's draws that importance weights leave
    check: ScoreCheck
    account: Account  # of the other modes


class Nested(NamedTuple):
    analysis: Analysis
    density: BoundDensity
    marginal: Marginal

    @classmethod
    def for_a_mode(cls, analysis: Analysis, effects: tuple[str, ...]) -> Self | None:
        """The effects alone are integrated out, as by lme4's maximum likelihood."""
        return cls._of(analysis, Latents(effects, effects, is_whole=True))

    @classmethod
    def for_a_posterior(cls, analysis: Analysis, effects: tuple[str, ...]) -> Self | None:
        """Gaussian coefficients go with the effects, unless that would rule out quadrature."""
        found = cls._of(analysis, Latents(effects, analysis.target.packing.names, is_whole=True))
        if found is not None and not found.structure.terms:
            return found
        alone = cls.for_a_mode(analysis, effects) if len(effects) == 1 or not found else None
        is_biased = alone and alone.marginal.groups and alone.structure.size >= _MANY_GROUPS
        return alone if is_biased or not found else found

    @classmethod
    def _of(cls, analysis: Analysis, latents: Latents) -> Self | None:
        passes = Passes(statistics=False, reparameterize=False, latents=latents)
        density = BoundDensity.of(analysis, passes)
        if not isinstance(coordinates := density.density.coordinates, LatentCoordinates):
            return None
        if not 0 < coordinates.structure.shared.size <= _MOST_SHARED:
            return None
        return cls(analysis, density, Marginal(coordinates, Groups.of(coordinates.structure)))

    @property
    def structure(self) -> Structure:
        return self.marginal.coordinates.structure

    def mode(self, starts: AnyArray, jacobian: bool, max_steps: int) -> tuple[Minimum, Account]:
        """From rows of the target's own vector."""
        # The log Jacobian first keeps the scales from 0, where the density has no slope to follow.
        summit, account = self._best_summit(starts, max_steps)
        if jacobian:
            return self._as_minimum(summit), account
        evaluate = self._evaluator(jacobian=False)
        summit = summit._replace(at=evaluate(summit.theta, summit.at.mode))
        summit = ascend(evaluate, summit, max_steps, is_measured=True)
        minimum, is_at_zero = self._as_minimum(summit), self._scales_at_zero(evaluate, summit)
        theta = self.structure.shared.unpack(summit.theta - 3 * _FAR * is_at_zero)
        flags = {name: x.any() for name, x in self.structure.shared.unpack(is_at_zero).items()}
        return minimum._replace(params=minimum.params | theta, at_zero=flags), account

    def posterior(self, starts: AnyArray, max_steps: int, key: Array) -> NestedFit:
        summit, account = self._best_summit(starts, max_steps)
        evaluate = self._evaluator(jacobian=True)
        xp, at = host.array_module(summit), summit.at

        def log_densities(points: AnyArray) -> AnyArray:
            rows = xp.asarray(points, summit.theta.dtype)
            return host.scan(
                lambda _, n: (None, evaluate(rows[n], at.mode).value), None, len(rows)
            )[1]

        margins = fit_margins(log_densities, summit, self.marginal.cost)
        reference = Reference(at.mode, *at.expansion[:2], summit.theta, 0 * summit.theta)
        density = self.density._with(surrogates={LATENT: reference})
        check = ScoreCheck({}, {})
        if self.structure.terms:
            check = host.on_host(call_traced(_check_effects, density, summit.theta, key))
        guide = InCoordinates._unchecked(base=self._with_effects(margins.guide), density=density)
        minimum = self._as_minimum(summit)
        return NestedFit(guide, margins.log_evidence, minimum, margins.effective, check, account)

    def _evaluator(self, jacobian: bool) -> Evaluate:
        target, structure = self.analysis.target, self.structure
        shapes = (structure.shared.size,), (structure.size,), ()
        example = (jax.ShapeDtypeStruct(shape, target.dtype) for shape in shapes)
        program = self.analysis.stage(self.density.passes.key, self.marginal.evaluate, *example)
        program, data = jax.device_put((program, target))
        weight = np.asarray(jacobian, target.dtype)

        def evaluate(theta: AnyArray, start: AnyArray) -> Evaluation:
            theta = theta.astype(target.dtype)
            return host.on_host(call_staged(program, data, theta, start, weight))

        return evaluate

    def _best_summit(self, starts: AnyArray, max_steps: int) -> tuple[Summit, Account]:
        xp, evaluate, structure = host.array_module(starts), self._evaluator(True), self.structure
        places = self.analysis.target.packing.places()
        thetas = starts[:, np.concatenate([places[n].ravel() for n in structure.shared.names])]
        count = len(thetas) if self.marginal.cost <= _BUDGET else 1

        def climb(_: None, number: AnyArray) -> tuple[None, Summit]:
            theta = thetas[number]
            at = evaluate(theta, np.zeros(structure.size, theta.dtype))
            start = Summit(theta, at, np.eye(len(theta), dtype=theta.dtype))
            return None, ascend(evaluate, start, max_steps, is_measured=False)

        summits = host.scan(climb, None, count)[1]
        log_masses = summits.at.value + xp.linalg.slogdet(summits.covariance)[1] / 2
        heights = xp.nan_to_num(summits.at.value, nan=-np.inf)
        best = (heights >= heights.max() - 0.01).argmax()
        account = Account() if is_traced(summits) else _account_for(summits, log_masses, best)
        return jax.tree.map(lambda x: x[best], summits), account

    def _scales_at_zero(self, evaluate: Evaluate, summit: Summit) -> AnyArray:
        """For each element of theta, whether it is positive, and the density as high far below."""
        xp, shared, sites = (
            host.array_module(summit),
            self.structure.shared,
            self.analysis.outline.sites,
        )
        is_scale = [sites[n].fixed_support in _SCALES for n in shared.names]
        # Towards 0 the density levels off, so its curvature has all but gone.
        is_flat = abs(summit.at.gradient) + 1 / summit.covariance.diagonal() < 50

        def is_as_high(number: AnyArray) -> AnyArray:
            lower = summit.theta - _FAR / 2 * (xp.arange(shared.size) == number)
            return ~(
                evaluate(lower, summit.at.mode).value < summit.at.value - slack(summit.at.value)
            )

        def look(_: None, number: AnyArray) -> tuple[None, AnyArray]:
            is_due = (xp.asarray(np.repeat(is_scale, shared.sizes)) & is_flat)[number]
            return None, host.switch(
                is_due.astype(np.int32), [lambda: np.False_, lambda: is_as_high(number)]
            )

        return host.scan(look, None, shared.size)[1]

    def _as_minimum(self, summit: Summit) -> Minimum:
        never = dict.fromkeys(self.structure.shared.names, np.False_)
        return Minimum(summit.at.z, -summit.at.value, summit.settled, never, never)

    def _with_effects(self, guide: SkewedGaussian) -> SkewedGaussian:
        """Over all of u, in which the effects are standard normal."""
        xp, packing = host.array_module(guide), self.density.density.packing
        places = self.marginal.coordinates.places_of_theta(self.analysis.target)
        sources = np.full(packing.size, len(places))
        sources[places] = np.arange(len(places))
        loc = xp.pad(guide.loc, (0, 1))[sources]
        scale = xp.pad(guide.scale, (0, 1), constant_values=1)[sources]
        return guide._with(loc=loc, scale=scale, places=places.astype(np.int32))


def _account_for(summits: Summit, log_masses: np.ndarray, best: int) -> Account:
    """Summits within three standard deviations of each other are one mode."""
    modes = [best]
    for number in np.flatnonzero(summits.settled & np.isfinite(log_masses)):
        gaps = summits.theta[modes] - summits.theta[number]
        distances = (gaps * np.linalg.solve(summits.covariance[number], gaps.T).T).sum(-1)
        if (distances > 9).all():
            modes.append(int(number))
    weights = special.softmax(log_masses[modes]) if modes[1:] else np.ones(1)
    return Account.of(weights, 0, float(np.log(weights[0])))


def _check_effects(density: BoundDensity, theta: Array, key: Array) -> ScoreCheck:
    """At theta's mode."""
    target, coordinates = density.target, density.density.coordinates
    assert isinstance(coordinates, LatentCoordinates) and density.surrogates is not None
    structure, shared = coordinates.structure, coordinates.structure.shared.unpack(theta)
    conditional, coefficients = coordinates.map_at(target, density.surrogates, shared)

    def log_density(white: Array) -> Array:
        z, _ = structure.to_sites(conditional.place(white), coefficients)
        return add_terms(target.terms_in_parallel(shared | z)) + conditional.log_det(white)

    w = variates.normal(key, (score_check.NUM_DRAWS, structure.size), theta.dtype)
    return ScoreCheck.of(log_density, w, structure.effects)

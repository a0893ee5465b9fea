"""Choose how a hierarchical model is fitted: nested, or else in the sampler's coordinates."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
from jax import Array

from jaxprob.core import host
from jaxprob.core.arrays import AnyArray, is_traced
from jaxprob.core.progress import Bar
from jaxprob.fitting.hierarchical.averaged import averaged_mode
from jaxprob.fitting.hierarchical.nested import Nested, NestedFit
from jaxprob.fitting.importance import log_mean_weight
from jaxprob.fitting.minimizing.minimize import Minimum
from jaxprob.fitting.minimizing.optimizers import Optimizer
from jaxprob.fitting.other_modes import Account, OtherModes
from jaxprob.fitting.variational.annealing import Schedule
from jaxprob.fitting.variational.built_in import BuiltIn, first_mean, fit_built_in
from jaxprob.fitting.variational.learned import density_for, learn_coordinates
from jaxprob.fitting.variational.problem import Problem
from jaxprob.targets.analysis import Analysis
from jaxprob.targets.bound import BoundDensity
from jaxprob.targets.minibatches import Minibatches
from jaxprob.targets.prepare import Passes
from jaxprob.targets.starts import Starts
from jaxprob.targets.target import Sites
from jaxprob.tracing.staging import call_traced

T = TypeVar("T")

_NUM_SAMPLES = 16  # for each step of a guide


class Hierarchy(NamedTuple):
    """A model with latent effects, and the user's options."""

    analysis: Analysis
    effects: tuple[str, ...]
    given: Sites
    key: Array
    num_starts: int
    max_steps: int
    optimizer: Optimizer | None

    def mode(self, jacobian: bool) -> tuple[Minimum, Account]:
        """Of the shared unknowns' marginal density, with the effects at their conditional mode."""
        with np.errstate(all="ignore"):
            if (nested := Nested.for_a_mode(self.analysis, self.effects)) is not None:
                found, account = self._run(
                    lambda: nested.mode(self._starts(), jacobian, self.max_steps)
                )
                if is_traced(found.loss) or np.isfinite(found.loss):
                    return found, account
            return self._run(lambda: self._mode_in_coordinates(jacobian))

    def posterior(self) -> NestedFit:
        with np.errstate(all="ignore"):
            if (nested := Nested.for_a_posterior(self.analysis, self.effects)) is not None:
                found = self._run(
                    lambda: nested.posterior(self._starts(), self.max_steps, self.key)
                )
                if is_traced(found.log_evidence) or np.isfinite(found.log_evidence):
                    return found
            return self._run(self._posterior_in_coordinates)

    def _run(self, fit: Callable[[], T]) -> T:
        """Under `vmap` the host's loops need a trace of their own."""
        return call_traced(fit) if is_traced(self.analysis.target, self.given, self.key) else fit()

    def _starts(self) -> AnyArray:
        """The first is all but 0, but for what the user gave."""
        starts, count = Starts(self.analysis.target, self.given), self.num_starts
        points = host.on_host(call_traced(lambda own, key: own.draw(key, count), starts, self.key))
        return host.array_module(points).concatenate([points[:1, -1], points[1:, 0]])

    def _first_guide(self, density: BoundDensity) -> tuple[Problem, AnyArray, OtherModes]:
        problem = Problem(density, self.key, Schedule(Minibatches(), self.max_steps), _NUM_SAMPLES)
        shapes = self.analysis.outline.shapes("unknown")
        given = {n: x if x.shape == shapes[n] else x[0] for n, x in self.given.items()}
        start, others = (
            first_mean(density, given),
            OtherModes.search_beside(density, self.analysis, self.key),
        )
        return problem, start if given else others.start_in(density, start), others

    def _mode_in_coordinates(self, jacobian: bool) -> tuple[Minimum, Account]:
        density = BoundDensity.of(self.analysis, Passes(gaussians=False))
        problem, first, others = self._first_guide(density)
        problem, frame = learn_coordinates(problem, first, Bar(False))
        options = jacobian, self.optimizer, self.max_steps
        found = averaged_mode(problem.density, frame, self.effects, *options)
        return found, others.account_for_minimum(found.params)

    def _posterior_in_coordinates(self) -> NestedFit:
        """The curvature at one point would say little, so it is averaged over the Gaussian."""
        problem, start, others = self._first_guide(density_for(self.analysis, self.effects, False))
        guide = BuiltIn("auto", None, None, self.effects)
        trained = fit_built_in(problem, guide, start, Bar(False))
        log_evidence = log_mean_weight(trained.weights.log_weights)
        never = dict.fromkeys(self.analysis.target.packing.names, np.False_)
        minimum = Minimum({}, -log_evidence, trained.results[-1].converged, never, never)
        assert trained.check is not None
        whole, account = (
            np.ones((), log_evidence.dtype),
            others.account_for_guide(trained.guide, self.key),
        )
        return NestedFit(trained.guide, log_evidence, minimum, whole, trained.check, account)

"""Fit a built-in guide: learn the coordinates, train the guide in them, and check it."""

from typing import NamedTuple

import numpy as np
from jax import Array

from jaxprob.core import host
from jaxprob.core.arrays import AnyArray
from jaxprob.core.progress import Bar
from jaxprob.fitting import score_check
from jaxprob.fitting.in_coordinates import InCoordinates, whitening_of
from jaxprob.fitting.minimizing.optimizers import Optimizer
from jaxprob.fitting.score_check import ScoreCheck
from jaxprob.fitting.variational import by_natural_gradients, by_optax
from jaxprob.fitting.variational.learned import learn_coordinates
from jaxprob.fitting.variational.problem import Problem, Trained
from jaxprob.random import variates
from jaxprob.targets import starts
from jaxprob.targets.bound import BoundDensity
from jaxprob.targets.target import Sites
from jaxprob.targets.whitening import SkewedGaussian
from jaxprob.tracing.staging import call_traced

_CHECK = 7  # the stage, which has its own noise


class BuiltIn(NamedTuple):
    name: str
    rank: int | None
    optimizer: Optimizer | None
    effects: tuple[str, ...]


def first_mean(density: BoundDensity, given: Sites) -> AnyArray:
    target, coordinates = density.target, density.density.coordinates
    zeros = np.zeros((1, starts.NUM_CANDIDATES, density.density.size), target.dtype)
    return host.on_host(starts.Starts(target, given).from_noise(zeros, coordinates))[0, 0]


def fit_built_in(problem: Problem, guide: BuiltIn, start: AnyArray, bar: Bar) -> Trained:
    name, rank, optimizer, effects = guide
    problem, frame = learn_coordinates(problem, start, bar)
    if optimizer is None and name in ("mean_field", "full_rank"):
        trained = by_natural_gradients.fit(problem, name, frame, bar)
    else:
        places = [x.ravel() for site, x in problem.packing.places().items() if site not in effects]
        shared = np.concatenate([np.zeros(0, int), *places])
        trained = by_optax.fit_family(problem, name, rank, frame, shared, optimizer, bar)
    if not effects:
        return trained
    if name != "flow":  # which has no whitening, and is judged by importance weights
        check = call_traced(
            lambda own, base: _check(own, whitening_of(base)), problem, trained.guide
        )
        trained = trained._replace(check=host.on_host(check))
    found = InCoordinates._unchecked(base=trained.guide, density=problem.density.by_rows())
    return trained._replace(guide=found)


def _check(problem: Problem, whitening: SkewedGaussian) -> ScoreCheck:
    def log_density(w: Array) -> Array:
        u, log_det = whitening.forward_and_log_det(w)
        return problem.density.log_density(u) + log_det

    shape = score_check.NUM_DRAWS, problem.packing.size
    w = variates.normal(problem.key_for(_CHECK), shape, problem.target.dtype)
    return ScoreCheck.of(log_density, w, problem.packing)

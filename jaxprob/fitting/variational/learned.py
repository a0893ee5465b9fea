"""The sampler's coordinates, learned from a guide's own draws in a few rounds."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core import host
from jaxprob.core.arrays import AnyArray, PyTree, is_inside_trace, is_traced
from jaxprob.core.progress import Bar
from jaxprob.core.pytree import Pytree
from jaxprob.fitting.variational import by_natural_gradients
from jaxprob.fitting.variational.natural import NaturalState
from jaxprob.fitting.variational.problem import Problem
from jaxprob.random import variates
from jaxprob.targets.analysis import Analysis
from jaxprob.targets.bound import BoundDensity
from jaxprob.targets.coordinates import Surrogates, View
from jaxprob.targets.passes.gaussian.choice import Latents
from jaxprob.targets.prepare import Passes
from jaxprob.targets.whitening import SkewedGaussian
from jaxprob.tracing.staging import traced_once

_ROUNDS, _DRAWS = 3, 256
_LEARN = 6  # the stage, which has its own noise


def density_for(analysis: Analysis, effects: tuple[str, ...], in_batches: bool) -> BoundDensity:
    """A batch has other rows than the plans of the Gaussian pass and the statistics."""
    is_eager = not (is_inside_trace() or is_traced(analysis.target))
    latents = Latents(effects, analysis.target.packing.names)
    passes = Passes(
        gaussians=bool(effects) and is_eager and not in_batches,
        statistics=not in_batches,
        reparameterize=bool(effects),
        latents=latents if effects else None,
    )
    return BoundDensity.of(analysis, passes)


def learn_coordinates(problem: Problem, start: AnyArray, bar: Bar) -> tuple[Problem, NaturalState]:
    """With a first guide in them."""
    frame = NaturalState.at(start, dense=False)
    if problem.density.density.coordinates is None or problem.density.num_integrated:
        return problem, frame
    brief = problem._with(schedule=problem.schedule.brief())
    settle, look = by_natural_gradients.settler(brief, start, bar), traced_once(_look)

    def one_round(state: tuple[Surrogates, NaturalState], number: AnyArray) -> tuple[PyTree, None]:
        old, frame = state
        own = brief._with(density=brief.density._with(surrogates=old))
        frame = settle(own, frame)
        seen = host.on_host(look(own, frame, old, number))
        xp, coordinates = host.array_module(seen), own.density.density.coordinates
        assert coordinates is not None
        samples = jax.tree.map(lambda x: x[None], seen.samples)
        new = coordinates.estimate(samples, xp.isfinite(seen.log_det)[None], old)
        new = jax.tree.map(lambda x, like: x.astype(like.dtype), new, old)
        moved = host.on_host(look(own, frame, new, number)).moved
        fitted = frame._replace(loc=moved.mean(0), root=moved.std(0), refuge=moved.mean(0))
        return host.choose(xp.isfinite(moved).all(), (new, fitted), lambda: (old, frame)), None

    blank = problem.density.surrogates
    assert blank is not None
    (surrogates, frame), _ = host.scan(one_round, (blank, frame), _ROUNDS)
    return problem._with(density=problem.density._with(surrogates=surrogates)), frame


def _look(problem: Problem, frame: NaturalState, other: Surrogates, number: Array) -> View:
    """At draws of the guide, on all the data."""
    density, shape = problem.density, (_DRAWS, len(frame.loc))
    points, _ = frame.draws(
        variates.normal(problem.key_for(_LEARN, number), shape, frame.loc.dtype)
    )

    def view(u: Array) -> View:
        return density.view(u, other, jax.grad(density.log_density)(u))

    return density.over_draws(view, points)


class SkewedGuide(Pytree):
    """The default guide of a hierarchical model. Its parameters are measured from a Gaussian."""

    first: SkewedGaussian
    shared: AnyArray  # for each correlated element, whether it may be skewed

    @classmethod
    def around(cls, frame: NaturalState, shared: np.ndarray) -> tuple["SkewedGuide", PyTree]:
        """`shared` has the places of the unknowns that are no effects."""
        first, dtype = SkewedGaussian.of_root(frame.loc, frame.root), frame.loc.dtype
        params = dict.fromkeys(["loc", "log_scale"], jnp.zeros_like(frame.loc))
        if not frame.is_dense:
            identity, zeros = np.eye(len(shared), dtype=dtype), np.zeros(len(shared), dtype)
            first = first._with(
                places=shared.astype(np.int32), lower=identity, skew=zeros, tail=zeros + 1
            )
            params["lower"] = 0 * identity
        is_shared = np.isin(np.arange(len(frame.loc)) if frame.is_dense else shared, shared)
        params |= dict.fromkeys(["skew", "log_tail"], jnp.zeros(len(is_shared), dtype))
        return cls(first, is_shared), params

    def build(self, params: PyTree) -> SkewedGaussian:
        first, lower = self.first, self.first.lower
        loc, _ = first.forward_and_log_det(params["loc"])
        if "lower" in params:
            lower += jnp.tril(params["lower"], -1)
        skew, log_tail = (jnp.where(self.shared, params[name], 0) for name in ("skew", "log_tail"))
        scale = first.scale * jnp.exp(params["log_scale"])
        return SkewedGaussian(loc, scale, first.places, lower, skew, jnp.exp(log_tail / 2))

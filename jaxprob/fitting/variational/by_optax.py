"""Fit any guide with an optax optimiser."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxprob.core import host
from jaxprob.core.arrays import PyTree
from jaxprob.core.progress import Bar
from jaxprob.distributions.distribution import Distribution
from jaxprob.fitting.estimators.elbo import as_guide, estimate_elbo
from jaxprob.fitting.guides import Weights, guide_of
from jaxprob.fitting.minimizing.optimizers import Optimizer, first_memory, update
from jaxprob.fitting.variational import by_natural_gradients, flows
from jaxprob.fitting.variational.annealing import AnnealResult, AnnealState, StepResult
from jaxprob.fitting.variational.gaussians import GaussianGuide
from jaxprob.fitting.variational.learned import SkewedGuide
from jaxprob.fitting.variational.natural import FIRST_SCALE, NaturalState
from jaxprob.fitting.variational.problem import Problem, Trained
from jaxprob.tracing.staging import call_traced

_START, _STEP, _CHECK = 3, 4, 5  # the stages, each with its own noise
_LEARNING_RATE = 0.05

Family = GaussianGuide | SkewedGuide | flows.FlowGuide
# From a problem, any fixed extra, the parameters, a key and a row, to the ELBO and the log weights.
Estimate = Callable[[Problem, PyTree, PyTree, Array, Array], tuple[Array, Array]]


def fit_family(
    problem: Problem,
    name: str,
    rank: int | None,
    start: NaturalState,
    shared: np.ndarray,
    optimizer: Optimizer | None,
    bar: Bar,
) -> Trained:
    """Natural gradients find the posterior first, unless a Gaussian guide has an optimiser.

    `shared` has the places of the unknowns that are no effects.
    """
    if optimizer is None or name in ("flow", "auto"):
        frame, results = by_natural_gradients.approach(problem, name, start, bar)
    else:
        frame, results = NaturalState.at(start.loc, dense=False, scale=1.0), []

    if name == "flow":
        problem = problem._with(schedule=flows.suited(problem.schedule))
        optimizer = optimizer or flows.default_optimizer()

    def begin(problem: Problem, frame: NaturalState) -> tuple[Family, PyTree]:
        if name == "flow":
            return flows.FlowGuide.around(frame, problem.key_for(_START))
        if name == "auto":
            return SkewedGuide.around(frame, shared)
        family, params = GaussianGuide.around(name, frame, rank, problem.key_for(_START))
        if optimizer is not None:
            params["log_scale"] += math.log(FIRST_SCALE)
        return family, params

    def estimate(
        problem: Problem, family: Family, params: PyTree, key: Array, row: Array
    ) -> tuple[Array, Array]:
        z = family.build(params).sample(key, (problem.num_samples,))
        own = family.build(jax.lax.stop_gradient(params)).log_prob(z)
        log_weights = problem.density.over_draws(lambda x: problem.log_density(x, row), z) - own
        return log_weights.mean(), log_weights

    def finish(problem: Problem, family: Family, params: PyTree) -> tuple[PyTree, Weights]:
        guide = family.build(params)
        u, own = guide.sample_and_log_prob(problem.key_for(_CHECK), (problem.num_checks,))
        log_densities = problem.density.over_draws(problem.density.log_density, u)
        return guide, Weights(log_densities - own, problem.packing.unpack(u))

    family, params = call_traced(begin, problem, frame)
    result = _ascend(problem, estimate, family, params, optimizer, bar)
    guide, weights = call_traced(finish, problem, family, result.place.average)
    return Trained(guide, [*results, result], host.on_host(weights))


def fit_own(
    problem: Problem,
    make_guide: Callable[[PyTree], PyTree],
    params: PyTree,
    optimizer: Optimizer | None,
    bar: Bar,
) -> Trained:
    def estimate(
        problem: Problem, _: None, params: PyTree, key: Array, row: Array
    ) -> tuple[Array, Array]:
        log_joint = functools.partial(problem.schedule.batches.log_joint, problem.batch(row))
        guide = as_guide(problem.target, make_guide(params))
        return estimate_elbo(log_joint, guide, key, problem.num_samples)

    result = _ascend(problem, estimate, None, params, optimizer, bar)
    guide = as_guide(problem.target, make_guide(params := result.place.average))
    return Trained(guide, [result], host.on_host(call_traced(_weigh, problem, guide)), params)


def _weigh(problem: Problem, guide: Distribution) -> Weights:
    return guide_of(guide, problem.target).weigh(problem.key_for(_CHECK), problem.num_checks)


def _ascend(
    problem: Problem,
    estimate: Estimate,
    extra: PyTree,
    params: PyTree,
    optimizer: Optimizer | None,
    bar: Bar,
) -> AnnealResult:
    chosen = optax.adam(_LEARNING_RATE, b2=0.99) if optimizer is None else optimizer

    def begin(params: PyTree) -> AnnealState:
        params = jax.tree.map(lambda x: x.astype(x.dtype), params)  # no longer weakly typed
        return AnnealState((params, first_memory(chosen, params)), params)

    def step(
        problem: Problem, extra: PyTree, state: PyTree, number: Array, share: Array, row: Array
    ) -> StepResult:
        def loss(params: PyTree) -> tuple[Array, Array]:
            elbo, log_weights = estimate(
                problem, extra, params, problem.key_for(_STEP, number), row
            )
            return -elbo, log_weights

        params, memory = state
        (value, log_weights), gradient = jax.value_and_grad(loss, has_aux=True)(params)
        updates, memory = update(chosen, memory, params, lambda p: loss(p)[0], value, gradient)
        moved = optax.apply_updates(params, optax.tree.scale(share, updates))
        arrays = jax.tree.leaves((gradient, moved))
        is_fine = jnp.array([jnp.isfinite(x).all() for x in arrays]).all()
        state = optax.tree.where(is_fine, (moved, memory), state)
        slope = jax.tree.map(lambda x: jnp.where(is_fine, x, 0), gradient)
        return StepResult(state, state[0], slope, log_weights)

    return problem.anneal(step, extra, call_traced(begin, params), bar)

"""Variational inference."""

import functools
from typing import Any

import jax
import numpy as np

from jaxprob.core.arrays import PyTree, is_inside_trace, is_traced
from jaxprob.core.display import warn
from jaxprob.core.inputs import as_count, as_float, as_key
from jaxprob.core.progress import Bar
from jaxprob.core.sharding import apart_from_the_current_mesh, with_automatic_axes
from jaxprob.core.strictness import lenient
from jaxprob.fitting.minimizing.optimizers import check_optimizer
from jaxprob.fitting.other_modes import OtherModes
from jaxprob.fitting.variational import by_natural_gradients, by_optax
from jaxprob.fitting.variational.annealing import Schedule
from jaxprob.fitting.variational.built_in import BuiltIn, first_mean, fit_built_in
from jaxprob.fitting.variational.learned import density_for
from jaxprob.fitting.variational.problem import Problem, Trained
from jaxprob.fitting.variational.result import VariationalApproximation
from jaxprob.models.data.arguments import is_number_list
from jaxprob.targets import starts
from jaxprob.targets.bound import BoundDensity
from jaxprob.targets.effects import latent_effects
from jaxprob.targets.minibatches import Minibatches
from jaxprob.targets.target import Target
from jaxprob.tracing.staging import call_traced

_NAMES = "auto", "mean_field", "low_rank", "full_rank", "flow"


@lenient
@apart_from_the_current_mesh()
def vi(
    target: Any,
    key: Any,
    *,
    guide: Any = "auto",
    guide_params: Any = None,
    rank: int | None = None,
    optimizer: Any = None,
    num_samples: int = 16,
    max_steps: int = 20_000,
    batch_size: int | None = None,
    subsample: Any = (),
    init: Any = None,
    progress: bool | None = None,
) -> VariationalApproximation:
    """Fit a guide q to the target by maximising the ELBO, E_q[log p(x, data) - log q(x)].

    The steps are halved whenever they stop going anywhere, and the fit ends after the sixth time.
    The result is a distribution over the target's values, and warns if it should not be trusted.

    Args:
        target: Anything that `jp.nuts` takes. With a guide of your own, unknowns may be discrete.
        key: A JAX random key.
        guide: "mean_field", "low_rank" or "full_rank", for a Gaussian on unconstrained space, or
            "flow", for a normalising flow there. In a hierarchical model they are fitted in the
            sampler's coordinates. "auto" keeps the correlations among the shared unknowns, and
            there their skew too. Or a function, such as a `@jp.model`, from `guide_params` to a
            model of the unknowns.
        guide_params: The pytree of real arrays that is trained.
        rank: Of the low-rank guide. By default, the root of the number of unknowns.
        optimizer: From optax. By default natural gradients, with Adam to refine a low-rank guide
            or to train a flow or your own.
        num_samples: Draws for each step.
        max_steps: The most steps in each of the fit's one or two stages.
        batch_size: Rows of the data for each step.
        subsample: With `batch_size`, the names of the arguments and observations that have rows.
        init: Where a built-in guide starts, as for `jp.nuts`.
        progress: Whether to show a progress bar. By default, in a terminal or a notebook.

    >>> fitted = jp.vi({"x": jp.LogNormal(1, 0.5)}, jax.random.key(0))
    >>> print(f"{fitted.loc['x']:.2f} {fitted.scale['x']:.2f} {fitted.converged}")
    1.00 0.50 True
    """
    key, is_own = as_key(key), _is_own_guide(guide, guide_params)
    check_optimizer(optimizer)
    target = with_automatic_axes(target)
    others = None
    effects: tuple[str, ...] = ()
    if is_own:
        target = Target.of(target, starts.values_of(init, key, 1), by_gradients=False)
        density, start = BoundDensity.plain(target), _read_params(guide_params)
    else:
        analysis, given = starts.analyse(target, init, key, 1)
        analysis.target.require_continuous("jp.vi")
        target, effects = analysis.target, latent_effects(analysis)
        density = density_for(analysis, effects, in_batches=batch_size is not None)
        start = first_mean(density, given)
        if batch_size is None:  # or else a gradient over all the rows is too dear
            others = OtherModes.search_beside(density, analysis, key)
            start = start if given else others.start_in(density, start)
    batches, statistics = Minibatches.of(target.model, subsample, batch_size)
    schedule = Schedule(batches, as_count(max_steps, "max_steps"))
    problem = Problem(density, key, schedule, as_count(num_samples, "num_samples"), statistics)
    rank = rank if rank is None else as_count(rank, "rank")
    if rank is not None and guide != "low_rank":
        warn(
            f'rank={rank} is ignored, as it applies only to guide="low_rank". Give both or neither.'
        )
    if init is not None and is_own and not target.naming.is_for_function:
        warn("init is ignored, as a guide of your own starts at guide_params. Put the start there.")

    if guide == "auto" and not effects:
        guide = "full_rank" if target.size <= by_natural_gradients.SMALL else "mean_field"

    def train(problem: Problem, start: PyTree, bar: Bar) -> Trained:
        if is_own:
            return by_optax.fit_own(problem, guide, start, optimizer, bar)
        return fit_built_in(problem, BuiltIn(guide, rank, optimizer, effects), start, bar)

    def run(problem: Problem, start: PyTree, bar: Bar) -> VariationalApproximation:
        with bar, np.errstate(all="ignore"):
            return VariationalApproximation._of(problem.target, train(problem, start, bar))

    if is_inside_trace() or is_traced(problem, start):
        return call_traced(functools.partial(run, bar=Bar(False)), problem, start)._fitted_to(
            target
        )
    result = run(problem, start, Bar(progress))
    if not (is_own or is_traced(result) or np.isfinite(result._weights()).any()):
        # This names the site to blame, if the density is nowhere finite.
        starts.search(target, key)
    if others is not None and others.found is not None:
        result = result._with(_caveats=others.account_for_guide(result.guide, key).caveats)
    return result._fitted_to(target)._announced()


def _read_params(params: Any) -> Any:
    return jax.tree.map(lambda x: as_float(x, "guide_params"), params, is_leaf=is_number_list)


def _is_own_guide(guide: Any, params: Any) -> bool:
    if callable(guide) and jax.tree.leaves(params):
        return True
    if isinstance(guide, str) and guide in _NAMES and params is None:
        return False
    raise ValueError(
        f"guide must be one of {_NAMES} without guide_params=, or a function of the"
        f" guide_params= that are to be trained, but is {guide!r:.80}."
    )

"""`nuts` and `hmc`: from a target and options to a plan, and so to a finished run."""

import numbers
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxprob.core.arrays import is_inside_trace, is_traced
from jaxprob.core.inputs import as_count
from jaxprob.core.sharding import apart_from_the_current_mesh, with_automatic_axes
from jaxprob.core.strictness import lenient
from jaxprob.mcmc._algorithm import checked_hmc, checked_nuts
from jaxprob.sampling import session
from jaxprob.sampling.adaptation.metric_shape import MetricName, MetricShape
from jaxprob.sampling.engine.meshes import checked_mesh
from jaxprob.sampling.files.checkpoint import Checkpoint
from jaxprob.sampling.plan import Effort, ModesName, Plan, Remedy, Warmup
from jaxprob.sampling.rounding import NeedsFloat64
from jaxprob.sampling.run import Run, finish
from jaxprob.sampling.schedule import (
    LEAST_TO_RECENTRE,
    default_warmup,
    plan_warmup,
    with_recentring,
)
from jaxprob.sampling.state import RunState
from jaxprob.targets.analysis import Analysis
from jaxprob.targets.coordinates import LATENT
from jaxprob.targets.passes.gaussian.coordinates import LatentCoordinates
from jaxprob.targets.precision import analysed_in_float64, in_float64, widened
from jaxprob.targets.prepare import Passes, prepare
from jaxprob.targets.staged import StagedTarget
from jaxprob.targets.starts import analyse
from jaxprob.targets.target import Sites


@lenient
def nuts(
    target: Any,
    key: Any,
    *,
    num_draws: int = 1000,
    num_chains: int = 4,
    num_warmup: int | None = None,
    init: Any = None,
    metric: MetricName = "auto",
    target_accept: float = 0.8,
    max_tree_depth: int = 10,
    adaptive_steps: bool = False,
    reparameterize: bool = True,
    thin: int | None = None,
    min_ess: float | None = None,
    modes: ModesName = "search",
    progress: bool | None = None,
    checkpoint: Any = None,
    mesh: Any = None,
) -> Run:
    """Draw from `target` with the No-U-Turn sampler, after tuning its metric and step size.

    It searches for other modes, and draws from each in its share. If the chains mix slowly or
    diverge, it works harder, up to 16 times, and says how in `run.notes`. What that cannot settle
    is in `run.warnings`, each of which is also issued as a Python warning. Ctrl-C returns the draws
    so far. Under `jit` and `vmap` it makes one pass, silently, and does not search.

    Args:
        target: A posterior or other model, any distribution or pytree of them, a `jp.potential`,
            or a function from a pytree to its log density.
        key: A JAX random key. The same key gives the same draws.
        num_draws: How many draws to keep from each chain.
        num_chains: How many chains to run. They share the cores.
        num_warmup: Transitions for tuning, for each chain. By default 300, and up to 1,000 for a
            large dense metric.
        init: Starting values on the model's own scale, for some sites or all, each with the
            site's shape or with one row for each chain. A plain function needs it, for the shapes.
            It may also be the result of `jp.optimize`, `jp.laplace` or `jp.vi`.
        metric: "dense" learns all correlations, "low_rank" the 32 strongest directions, and
            "diagonal" only scales. "auto" keeps as many directions as pay for their cost.
        target_accept: The mean acceptance rate to tune for. A higher one gives smaller steps.
            Where warm-up meets large energy errors, the step is up to halved beyond that.
        max_tree_depth: A transition takes at most 2^depth - 1 steps.
        adaptive_steps: Split each step where the curvature is high (WALNUTS). It costs more
            gradients, and reaches the neck of a funnel.
        reparameterize: Move hierarchical effects and angles in coordinates that warm-up learns.
            Nothing in the result shows them. False samples the model as it stands.
        thin: Keep every `thin`-th transition, and make no more than those.
        min_ess: The bulk and tail effective sample size to reach. By default a tenth of all the
            draws, and at most 400.
        modes: "search" looks for modes and weighs them, and tempers if it cannot find them all.
            "temper" uses parallel tempering in any case. "ignore" leaves chains where they fall.
        progress: Whether to show a progress bar. By default, in a terminal or a notebook.
        checkpoint: A file to keep up to date. If it exists, the same call goes on from it, and
            gives the draws of an unbroken run.
        mesh: A `jax.sharding.Mesh`. The chains spread over its axes, except those along which the
            data is sharded.

    Returns:
        A `Run`, whose `draws` have the shape `(num_chains, num_draws, ...)`.

    >>> run = jp.nuts(jp.Normal([0, 10], 1), jax.random.key(0))
    >>> print(run.draws.shape, round(float(run.draws[..., 1].mean())), run.warnings)
    (4, 1000, 2) 10 []
    """
    plan = Plan.of(checked_nuts(max_tree_depth, adaptive_steps), key, thin, num_draws)
    total = as_count(num_chains, "num_chains") * plan.num_draws
    plan = plan.replace(effort=Effort.checked(min_ess, modes, thin, total))
    tuning = _Tuning(num_warmup, init, metric, target_accept, reparameterize)
    return _sample(target, plan, tuning, int(num_chains), progress, checkpoint, mesh)


@lenient
def hmc(
    target: Any,
    key: Any,
    *,
    num_draws: int = 1000,
    num_chains: int = 4,
    num_warmup: int | None = None,
    init: Any = None,
    metric: MetricName = "auto",
    target_accept: float = 0.8,
    num_steps: int = 16,
    reparameterize: bool = True,
    thin: int | None = None,
    min_ess: float | None = None,
    modes: ModesName = "search",
    progress: bool | None = None,
    checkpoint: Any = None,
    mesh: Any = None,
) -> Run:
    """Draw from `target` with Hamiltonian Monte Carlo, taking `num_steps` steps each transition.

    Everything else is as for `nuts`. Each transition's step size lies within 50% of the tuned
    one, so that no trajectory length can keep returning to where it began.

    >>> jp.hmc(jp.Normal([0, 10], 1), jax.random.key(0), num_steps=8).draws.shape
    (4, 1000, 2)
    """
    plan = Plan.of(checked_hmc(num_steps), key, thin, num_draws)
    total = as_count(num_chains, "num_chains") * plan.num_draws
    plan = plan.replace(effort=Effort.checked(min_ess, modes, thin, total))
    tuning = _Tuning(num_warmup, init, metric, target_accept, reparameterize)
    return _sample(target, plan, tuning, int(num_chains), progress, checkpoint, mesh)


class _Tuning(NamedTuple):
    """The options of warm-up, as the user gave them."""

    num_warmup: int | None
    init: Any
    metric: MetricName
    target_accept: Any
    reparameterize: bool

    def check(self) -> None:
        value = self.target_accept
        is_number = isinstance(value, numbers.Real) or getattr(value, "shape", None) == ()
        if not is_number or not (is_traced(value) or 0 < float(value) < 1):
            raise ValueError(f"target_accept must lie strictly between 0 and 1, but is {value!r}.")
        if self.reparameterize not in (True, False):
            raise TypeError(
                f"reparameterize must be True or False, but is {self.reparameterize!r}."
            )
        if self.num_warmup is not None:
            as_count(self.num_warmup, "num_warmup", least=0)

    @property
    def recentres(self) -> bool:
        is_long = self.num_warmup is None or self.num_warmup >= LEAST_TO_RECENTRE
        return self.reparameterize and is_long


@apart_from_the_current_mesh()
def _sample(
    subject: Any,
    plan: Plan,
    tuning: _Tuning,
    num_chains: int,
    progress: bool | None,
    path: Any,
    mesh: Any,
) -> Run:
    tuning.check()
    analysis, init = analyse(with_automatic_axes(subject), tuning.init, plan.key, num_chains)
    checkpoint = None if path is None else Checkpoint(path, analysis)
    saved = checkpoint and checkpoint.saved
    passes = Passes(gaussians=tuning.recentres, reparameterize=tuning.recentres)
    if saved:  # which goes on in its own coordinates
        passes = Passes.of_a_run(saved.state.chains.evidence, saved.state.chains.offset)
    options = _Options(tuning, num_chains, progress, checkpoint, mesh)

    is_wide = saved.plan.is_widened if saved else _needs_float64(analysis, passes, plan)
    wide = analysed_in_float64(analysis) if is_wide else None
    if wide is None:
        staged = StagedTarget.of(analysis, passes)
        try:
            return finish(_run(staged, plan, init, options), staged.target.packing, analysis)
        except NeedsFloat64 as collapse:
            (wide,) = collapse.args
            if checkpoint is not None:
                checkpoint.start_afresh()
    with in_float64():
        staged = StagedTarget.of(wide, passes)
        plan = plan.replace(effort=plan.effort.after(Remedy.FLOAT64))
        outcome = _run(staged, plan, widened(init), options)
    return finish(outcome, staged.target.packing, analysis)


def _needs_float64(analysis: Analysis, passes: Passes, plan: Plan) -> bool:
    """Whether the coordinates factor a matrix, for which float32 has too few digits."""
    if analysis.target.dtype != np.float32 or is_inside_trace():
        return False
    if is_traced(analysis.target, analysis.outline.code.consts, plan):
        return False
    return LATENT in (prepare(analysis, passes).blank() or ())


class _Options(NamedTuple):
    tuning: _Tuning
    num_chains: int
    progress: bool | None
    checkpoint: Checkpoint | None
    mesh: Any


def _run(staged: StagedTarget, plan: Plan, init: Sites, options: _Options) -> session.Outcome:
    tuning, num_chains, progress, checkpoint, mesh = options
    saved = checkpoint.saved.state.chains if checkpoint and checkpoint.saved else None
    recentres = staged.coordinates is not None
    plan = plan.replace(kernel=plan.kernel.rescuing(recentres))
    learns_coordinates = staged.coordinates is not None and not staged.coordinates.num_integrated
    shape = MetricShape.choose(tuning.metric, staged.size, staged.cost)
    if learns_coordinates and isinstance(staged.coordinates, LatentCoordinates):
        shape = shape.sharing(staged.coordinates.places_of_theta(staged.target))
    if saved and saved.metric.low_rank:  # with its own room for directions
        shape = shape._replace(max_rank=saved.metric.low_rank.gains.shape[-1])

    length = default_warmup(shape, num_chains) if tuning.num_warmup is None else tuning.num_warmup
    windows = plan_warmup(plan.kernel, length := int(length))
    warmup = Warmup(
        length=length,
        windows=with_recentring(windows) if learns_coordinates else windows,
        metric=tuning.metric,
        shape=shape,
        target_accept=tuning.target_accept,
        init=init,
        reparameterize=bool(tuning.reparameterize),
    )
    mesh = checked_mesh(mesh, jax.tree.leaves(staged.gradient), num_chains)
    state = RunState.initial(num_chains, shape, staged)
    plan = plan.replace(warmup=warmup, mesh=mesh)
    return session.run_to_completion(staged, plan, state, progress, checkpoint)

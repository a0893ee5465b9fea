"""`nuts` and `hmc`: from a target and options to a plan, and so to a finished run."""

import numbers
from typing import Any, NamedTuple

import jax

from jaxprob.core.arrays import is_traced
from jaxprob.core.inputs import as_count
from jaxprob.core.sharding import apart_from_the_current_mesh, with_automatic_axes
from jaxprob.core.strictness import lenient
from jaxprob.mcmc._algorithm import checked_hmc, checked_nuts
from jaxprob.sampling.adaptation.metric_shape import MetricName, MetricShape
from jaxprob.sampling.engine.meshes import checked_mesh
from jaxprob.sampling.files.checkpoint import Checkpoint
from jaxprob.sampling.plan import Plan, Warmup
from jaxprob.sampling.run import Run, finish
from jaxprob.sampling.schedule import (
    LEAST_TO_RECENTRE,
    default_warmup,
    plan_warmup,
    with_recentring,
)
from jaxprob.sampling.state import RunState
from jaxprob.targets.prepare import Passes
from jaxprob.targets.staged import StagedTarget
from jaxprob.targets.starts import analyse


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
    thin: int = 1,
    progress: bool | None = None,
    checkpoint: Any = None,
    mesh: Any = None,
) -> Run:
    """Draw from `target` with the No-U-Turn sampler, after tuning its metric and step size.

    A run that goes badly still returns, and says what is wrong in `run.warnings`, each of which
    is also issued as a Python warning. Ctrl-C returns the draws so far. It works under `jit` and
    `vmap` too, silently.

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
        thin: Keep every `thin`-th transition.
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
    tuning = _Tuning(num_warmup, init, metric, target_accept, reparameterize)
    return _sample(target, plan, tuning, num_chains, progress, checkpoint, mesh)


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
    thin: int = 1,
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
    tuning = _Tuning(num_warmup, init, metric, target_accept, reparameterize)
    return _sample(target, plan, tuning, num_chains, progress, checkpoint, mesh)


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
    num_chains = as_count(num_chains, "num_chains")
    tuning.check()
    analysis, init = analyse(with_automatic_axes(subject), tuning.init, plan.key, num_chains)
    checkpoint = None if path is None else Checkpoint(path, analysis.target)
    # A saved run goes on in its own coordinates, and with its own room for directions.
    saved = checkpoint.saved.state.chains if checkpoint and checkpoint.saved else None
    passes = Passes(gaussians=tuning.recentres, reparameterize=tuning.recentres)
    if saved:
        passes = Passes.of_a_run(saved.evidence, saved.offset)
    staged = StagedTarget.of(analysis, passes)
    recentres = staged.coordinates is not None
    plan = plan.replace(kernel=plan.kernel.rescuing(recentres))
    shape = MetricShape.choose(tuning.metric, staged.size, staged.cost)
    if saved and saved.metric.low_rank:
        shape = shape._replace(max_rank=saved.metric.low_rank.gains.shape[-1])

    length = default_warmup(shape, num_chains) if tuning.num_warmup is None else tuning.num_warmup
    windows = plan_warmup(plan.kernel, length := int(length))
    warmup = Warmup(
        length=length,
        windows=with_recentring(windows) if recentres else windows,
        metric=tuning.metric,
        shape=shape,
        target_accept=tuning.target_accept,
        init=init,
        reparameterize=bool(tuning.reparameterize),
    )
    mesh = checked_mesh(mesh, jax.tree.leaves(staged.gradient), num_chains)
    state = RunState.initial(num_chains, shape, staged)
    return finish(staged, plan.replace(warmup=warmup, mesh=mesh), state, progress, checkpoint)

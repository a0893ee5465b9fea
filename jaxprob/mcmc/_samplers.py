"""`nuts` and `hmc`: from a target and options to a finished run."""

import numbers
import warnings
from typing import Any, Literal

import jax

from jaxprob._arrays import as_count, as_key, is_inside_trace, is_traced
from jaxprob._staging import call_traced
from jaxprob.mcmc._algorithm import Algorithm
from jaxprob.mcmc._chains import Chains
from jaxprob.mcmc._density import Density
from jaxprob.mcmc._driver import Draws, drive_from_host, drive_in_trace
from jaxprob.mcmc._init import candidate_maker, read_init
from jaxprob.mcmc._progress import Progress
from jaxprob.mcmc._run import Run
from jaxprob.mcmc._schedule import Kind, Stage, default_warmup, plan
from jaxprob.mcmc._segment import History
from jaxprob.mcmc._stage import Job
from jaxprob.models import starts
from jaxprob.models.batching import map_in_blocks
from jaxprob.models.blame import no_start_error
from jaxprob.models.potential import Potential

MetricName = Literal["auto", "diagonal", "dense"]

_LARGEST_AUTO_DENSE = 128  # beyond this, a dense metric tends to cost more than the gradient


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
    thin: int = 1,
    progress: bool | None = None,
) -> Run:
    """Draw from `target` with the No-U-Turn sampler, after tuning its metric and step size.

    A run that goes badly still returns, and says what is wrong in `run.warnings`, each of which
    is also issued as a Python warning. It works under `jit` and `vmap` too, silently.

    Args:
        target: A posterior or other model, any distribution or pytree of them, a `jp.potential`,
            or a function from a pytree to its log density.
        key: A JAX random key. The same key gives the same draws.
        num_draws: How many draws to keep from each chain.
        num_chains: How many chains to run. They share the cores.
        num_warmup: Transitions for tuning, for each chain. By default 400, and up to 1,000 for a
            large dense metric.
        init: Starting values on the model's own scale, for some sites or all, each with the
            site's shape or with one row for each chain. A plain function needs it, for the shapes.
        metric: "dense" learns correlations, and "diagonal" only scales. "auto" is dense for up
            to 128 unknowns.
        target_accept: The mean acceptance rate to tune for. A higher one gives smaller steps.
            Where warm-up meets large energy errors, the step is up to halved beyond that.
        max_tree_depth: A transition takes at most 2^depth - 1 steps.
        thin: Keep every `thin`-th transition.
        progress: Whether to count the transitions on standard error. By default, in a terminal.

    Returns:
        A `Run`, whose `draws` have the shape `(num_chains, num_draws, ...)`.

    >>> run = jp.nuts(jp.Normal([0, 10], 1), jax.random.key(0))
    >>> print(run.draws.shape, round(float(run.draws[..., 1].mean())), run.warnings)
    (4, 1000, 2) 10 []
    """
    options = num_draws, num_chains, num_warmup, init, metric, target_accept, thin, progress
    return _sample(Algorithm.nuts(max_tree_depth), target, key, *options)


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
    thin: int = 1,
    progress: bool | None = None,
) -> Run:
    """Draw from `target` with Hamiltonian Monte Carlo, taking `num_steps` steps each transition.

    Everything else is as for `nuts`. Each transition's step size lies within 50% of the tuned
    one, so that no trajectory length can keep returning to where it began.

    >>> jp.hmc(jp.Normal([0, 10], 1), jax.random.key(0), num_steps=8).draws.shape
    (4, 1000, 2)
    """
    options = num_draws, num_chains, num_warmup, init, metric, target_accept, thin, progress
    return _sample(Algorithm.hmc(num_steps), target, key, *options)


def _sample(
    algorithm: Algorithm,
    target: Any,
    key: Any,
    num_draws: int,
    num_chains: int,
    num_warmup: int | None,
    init: Any,
    metric: str,
    target_accept: Any,
    thin: int,
    progress: bool | None,
) -> Run:
    key, thin = as_key(key), as_count(thin, "thin")
    num_draws, num_chains = as_count(num_draws, "num_draws"), as_count(num_chains, "num_chains")
    _check_target_accept(target_accept)
    U = Potential.of(target, init)
    U._require_unknowns()
    size = U._packing.size
    dense = _is_dense(metric, size)
    if num_warmup is None:
        num_warmup = default_warmup(size, dense, num_chains)
    stages = plan(algorithm, as_count(num_warmup, "num_warmup", least=0), num_draws * thin)
    given = read_init(U, init, num_chains)
    job = Job(algorithm, Density.of(U), key, target_accept, candidate_maker(U, given))
    chains = Chains.blank(num_chains, size, U._packing.dtype, dense)

    if is_inside_trace() or is_traced(job, given):
        return _collect(job, *drive_in_trace(job, chains, stages, thin))

    with Progress(stages, progress) as counter:

        def after_stage(stage: Stage, chains: Chains, history: History) -> None:
            if stage.kind == Kind.START:
                _require_start(U, chains, history, bool(given))
            counter.add(stage)

        run = _collect(job, *drive_from_host(job, chains, stages, thin, after_stage))
    for message in run.warnings:
        warnings.warn(message, stacklevel=3)
    return run


def _check_target_accept(value: Any) -> None:
    is_number = isinstance(value, numbers.Real) or getattr(value, "shape", None) == ()
    if not is_number or not (is_traced(value) or 0 < float(value) < 1):
        raise ValueError(f"target_accept must lie strictly between 0 and 1, but is {value!r}.")


def _is_dense(metric: str, size: int) -> bool:
    if metric not in ("auto", "diagonal", "dense"):
        raise ValueError(f'metric must be "auto", "diagonal" or "dense", but is {metric!r}.')
    return metric == "dense" or (metric == "auto" and 1 < size <= _LARGEST_AUTO_DENSE)


def _require_start(U: Potential, chains: Chains, history: History, from_init: bool) -> None:
    """A chain may borrow another's random start, but never in place of the user's own."""
    started = chains.health.started
    if not (started.all() if from_init else started.any()):
        raise no_start_error(U, history.point.position[started.argmin(), : starts.COUNT], from_init)


def _collect(job: Job, chains: Chains, draws: Draws) -> Run:
    def constrain(U: Potential, positions: jax.Array) -> Any:
        return map_in_blocks(U._constrain, U._packing.unpack(positions), positions.shape[:2])

    U = job.density.potential
    stats = draws.info._asdict() | {"lp": draws.log_density, "step_size": draws.step_size}
    if not job.algorithm.is_nuts:
        del stats["tree_depth"]
    kept = stats, draws.position, chains.health, chains.num_gradients
    stats, positions, health, counts = jax.device_put(kept)
    values = call_traced(constrain, U, positions)
    return Run(values, stats, positions, health, counts, U._packing, job.algorithm)

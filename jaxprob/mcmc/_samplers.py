"""`nuts` and `hmc`: from a target and options to a finished run."""

import numbers
from typing import Any

from jaxprob.core.arrays import is_traced
from jaxprob.core.inputs import as_count, as_key
from jaxprob.mcmc._algorithm import Algorithm, checked_hmc, checked_nuts
from jaxprob.mcmc._chains import Chains
from jaxprob.mcmc._checkpoint import Checkpoint
from jaxprob.mcmc._density import Density
from jaxprob.mcmc._driver import Status
from jaxprob.mcmc._form import Form, MetricName
from jaxprob.mcmc._nuts import Nuts
from jaxprob.mcmc._placement import check_mesh
from jaxprob.mcmc._run import Run
from jaxprob.mcmc._schedule import default_warmup, plan_warmup
from jaxprob.mcmc._session import complete
from jaxprob.mcmc._sharding import apart_from_the_current_mesh, automatic, with_automatic_axes
from jaxprob.mcmc._stage import Job
from jaxprob.models import starts
from jaxprob.models.init import Candidates, read_init
from jaxprob.models.potential import Potential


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
    options = num_draws, num_chains, num_warmup, init, metric, target_accept, thin
    return _sample(
        checked_nuts(max_tree_depth, adaptive_steps),
        target,
        key,
        *options,
        progress,
        checkpoint,
        mesh,
    )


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
    checkpoint: Any = None,
    mesh: Any = None,
) -> Run:
    """Draw from `target` with Hamiltonian Monte Carlo, taking `num_steps` steps each transition.

    Everything else is as for `nuts`. Each transition's step size lies within 50% of the tuned
    one, so that no trajectory length can keep returning to where it began.

    >>> jp.hmc(jp.Normal([0, 10], 1), jax.random.key(0), num_steps=8).draws.shape
    (4, 1000, 2)
    """
    options = num_draws, num_chains, num_warmup, init, metric, target_accept, thin
    return _sample(checked_hmc(num_steps), target, key, *options, progress, checkpoint, mesh)


@apart_from_the_current_mesh()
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
    path: Any,
    mesh: Any,
) -> Run:
    key, thin = as_key(key), as_count(thin, "thin")
    num_draws, num_chains = as_count(num_draws, "num_draws"), as_count(num_chains, "num_chains")
    _check_target_accept(target_accept)
    init = starts.values_of(init, key, num_chains)
    U, mesh = Potential.of(with_automatic_axes(target), init), automatic(mesh)
    U._require_unknowns()
    density = Density.of(U)
    check_mesh(mesh, density, num_chains)
    form = Form.choose(metric, U._packing.size, density.cost)
    if num_warmup is None:
        num_warmup = default_warmup(form, num_chains)
    stages = plan_warmup(algorithm, num_warmup := as_count(num_warmup, "num_warmup", least=0))
    candidates = Candidates(U, read_init(U, init, num_chains))
    job = Job(algorithm, density, key, thin, mesh, stages, form, target_accept, candidates)
    status, checkpoint = Status.of(Chains.blank(num_chains, form, U._packing.dtype)), None
    if path is not None:
        options = _options_of(algorithm) | {
            "num_draws": num_draws,
            "num_chains": num_chains,
            "thin": thin,
        }
        options |= {"metric": metric, "num_warmup": num_warmup}
        checkpoint = Checkpoint(path, job, options)
    return complete(job, status, num_draws, progress, checkpoint)


def _options_of(algorithm: Algorithm) -> dict[str, Any]:
    if isinstance(algorithm, Nuts):
        return {
            "sampler": "nuts",
            "max_tree_depth": algorithm.limit,
            "adaptive_steps": algorithm.adaptive_steps,
        }
    return {"sampler": "hmc", "num_steps": algorithm.limit}


def _check_target_accept(value: Any) -> None:
    is_number = isinstance(value, numbers.Real) or getattr(value, "shape", None) == ()
    if not is_number or not (is_traced(value) or 0 < float(value) < 1):
        raise ValueError(f"target_accept must lie strictly between 0 and 1, but is {value!r}.")

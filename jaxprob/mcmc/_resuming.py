"""`jp.load`, and going on with a finished run."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jaxprob.core.arrays import is_traced
from jaxprob.core.inputs import as_count
from jaxprob.mcmc import _archive, _placement, _storage
from jaxprob.mcmc._density import Density
from jaxprob.mcmc._driver import Pace
from jaxprob.mcmc._identity import find_difference
from jaxprob.mcmc._run import Run
from jaxprob.mcmc._session import complete
from jaxprob.mcmc._sharding import apart_from_the_current_mesh, automatic, with_automatic_axes
from jaxprob.mcmc._stage import Job
from jaxprob.mcmc._storage import Contents
from jaxprob.models.potential import Potential
from jaxprob.tracing.staging import usable_cores


@apart_from_the_current_mesh()
def load(path: Any, target: Any = None) -> Run:
    """The run that `run.save` or `checkpoint=` wrote to `path`.

    A file holds no code. With the run's `target`, which is checked against the file, the run can
    be extended, and the draws in the checkpoint of an unfinished run can be read.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     jp.nuts(jp.Normal(), jax.random.key(0)).save(path := pathlib.Path(folder, "run.zip"))
    ...     jp.load(path, jp.Normal()).extend(500).draws.shape
    (4, 1500)
    """
    saved = _storage.read(path := _archive.as_path(path, "path"))
    if not saved.status.kept or (saved.draws is None and target is None):
        advice = (
            "Pass its target= to read the draws so far, or repeat"
            if saved.status.kept
            else "It has no draws yet. Repeat"
        )
        raise ValueError(
            f"{str(path)!r} is the checkpoint of an unfinished run. {advice} the call that made it"
            " to finish it."
        )
    if target is None:
        return Run._of_contents(saved)
    job = _job_for(saved, target, repr(str(path)))
    return Run._of_job(job, saved.status, interrupted=bool(saved.interrupted))


@apart_from_the_current_mesh()
def extend(run: Run, num_draws: Any, target: Any, progress: bool | None, mesh: Any) -> Run:
    run._require_single("Extend")
    num_draws, saved = as_count(num_draws, "num_draws"), run._contents()
    if not is_traced(run):
        status = jax.tree.map(np.asarray, saved.status)
        saved = saved._replace(
            status=status._replace(stages=0, transitions=int(status.transitions))
        )
    if target is None and run._target is None:
        raise ValueError(
            "This run has no target, since a file, a pickle, jit and vmap cannot always carry one."
            " Give it as run.extend(target=...), or as jp.load(path, target)."
        )
    job = _job_for(saved, run._target if target is None else target, "the run", mesh)
    return complete(job, saved.status, saved.status.num_draws + num_draws, progress)


def _job_for(saved: Contents, target: Any, source: str, mesh: Any = None) -> Job:
    chains = saved.status.chains
    if chains.point.position.dtype != jax.dtypes.canonicalize_dtype(chains.point.position.dtype):
        raise ValueError(f"{source} is in float64, so its target needs jax_enable_x64.")
    # A plain function takes the structure and shapes of its argument from the draws.
    example = jax.tree.map(lambda x: np.zeros(x.shape[2:], x.dtype), saved.draws)
    density, mesh = Density.of(Potential.of(with_automatic_axes(target), example)), automatic(mesh)
    _placement.check_mesh(mesh, density, len(chains.num_gradients))
    job = Job(saved.algorithm, density, saved.key, saved.thin, mesh)
    if is_traced(density, chains):
        return job
    with ThreadPoolExecutor(usable_cores()) as threads:
        difference = find_difference(job, saved, Pace(_placement.from_host(job, threads), True))
    if difference:
        raise ValueError(
            f"The target is not that of {source}, or its data has changed: {difference}."
        )
    return job

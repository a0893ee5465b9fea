"""A file that a run keeps up to date, and from which the same call goes on after a kill."""

import hashlib
import time
from typing import Any

import jax
import numpy as np

from jaxprob.core.arrays import gathered
from jaxprob.mcmc import _archive, _storage
from jaxprob.mcmc._driver import Pace, Status
from jaxprob.mcmc._identity import find_difference
from jaxprob.mcmc._run import Run
from jaxprob.mcmc._stage import Job

_LEAST_SECONDS = 1.0  # between writes
_MOST_SHARE = 0.05  # of the time goes into writing


class Checkpoint:
    def __init__(self, path: Any, job: Job, options: dict[str, Any]) -> None:
        self._path, self._job, self._options = _archive.as_path(path, "checkpoint"), job, options
        self._origin: dict[str, Any] = {}
        self._due = 0.0
        _archive.require_writable(self._path)

    def resume(self, blank: Status, pace: Pace) -> Status:
        """The status in the file, if there is one. The file of any other run is refused."""
        job, U = self._job, self._job.density.potential
        hashed = {"key": job.key, "init": job.candidates.given, "data": U}
        self._origin = self._options | {"target_accept": float(job.target_accept)}
        self._origin |= {name: _digest(tree) for name, tree in hashed.items()}
        if not self._path.exists():
            return blank
        saved = _storage.read(self._path)
        if saved.origin is None:
            raise self._refusal("is a saved run, which jp.load opens, and not a checkpoint")
        if saved.packing != U._packing:
            raise self._refusal(f"is of another model: {find_difference(job, saved, pace)}")
        for name, value in self._origin.items():
            if (old := saved.origin.get(name)) != value:
                detail = "" if name in hashed else f": {old!r}, and not {value!r}"
                words = "other data" if name == "data" else f"another {name}"
                raise self._refusal(f"was made with {words}{detail}")
        if difference := find_difference(job, saved, pace):
            raise self._refusal(f"is of another model, or other data: {difference}")
        return saved.status._replace(transitions=int(saved.status.transitions))

    def is_due(self) -> bool:
        return time.perf_counter() >= self._due

    def write(self, status: Status, run: Run | None = None) -> None:
        job, began = self._job, time.perf_counter()
        draws = None if run is None else gathered(run.draws)
        if jax.process_index() == 0:
            settings = job.algorithm, job.density.potential._packing, job.thin, job.key
            contents = _storage.Contents(*settings, status, run is None, draws, self._origin)
            _storage.write(self._path, contents)
        spent = time.perf_counter() - began
        self._due = began + spent + max(_LEAST_SECONDS, spent / _MOST_SHARE)

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"The checkpoint {str(self._path)!r} {reason}. It has been left as it was: give another"
            " path, or delete it to start afresh."
        )


def _digest(tree: Any) -> str:
    """Of the numbers in a tree. An array that other processes share counts by its shape alone."""
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        digest.update(f"{leaf.dtype}{leaf.shape}".encode())
        if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            leaf = jax.random.key_data(leaf)
        if getattr(leaf, "is_fully_addressable", True):
            digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()

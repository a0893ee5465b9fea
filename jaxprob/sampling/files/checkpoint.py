"""A file that a run keeps up to date, and from which the same call goes on after a kill."""

import hashlib
import time
from typing import Any

import jax
import numpy as np

from jaxprob.core.arrays import PyTree, gathered
from jaxprob.core.display import warn
from jaxprob.models.memory import Memory
from jaxprob.sampling.engine.pacing import Pacer
from jaxprob.sampling.files import archive, format
from jaxprob.sampling.files.identity import Landmarks, find_difference
from jaxprob.sampling.plan import Plan, Remedy
from jaxprob.sampling.state import RunState
from jaxprob.targets.analysis import Analysis
from jaxprob.targets.staged import StagedTarget

_LEAST_SECONDS = 1.0  # between writes
_MOST_SHARE = 0.05  # of the time goes into writing
_DIGESTED = {"key": "another key", "init": "another init", "data": "other data"}


class Checkpoint:
    def __init__(self, path: Any, analysis: Analysis) -> None:
        self._path, self._due = archive.as_path(path, "checkpoint"), 0.0
        archive.require_writable(self._path)
        self.saved = format.read(self._path) if self._path.exists() else None
        self._landmarks, self._has_failed = self.saved and self.saved.landmarks, False
        self._memory = Memory.of(analysis.target.model, analysis.outline)

    def start_afresh(self) -> None:
        """For a run that has turned to float64. Its next state replaces the file."""
        self.saved, self._landmarks, self._due = None, None, 0.0

    def resume(
        self, staged: StagedTarget, plan: Plan, blank: RunState, pacer: Pacer
    ) -> tuple[Plan, RunState]:
        """The warm-up and the state in the file, if there is one. Any other run's is refused."""
        assert plan.warmup is not None
        self._pacer, self._target = pacer, staged.target
        self._origin = plan.kernel.options | {
            "num_draws": plan.num_draws,
            "num_chains": blank.num_chains,
            "thin": plan.thin,
            "min_ess": plan.effort.min_ess,
            "modes": plan.effort.modes,
            "metric": plan.warmup.metric,
            "num_warmup": plan.warmup.length,
            "target_accept": float(plan.warmup.target_accept),
            "reparameterize": plan.warmup.reparameterize,
            "key": _digest(plan.key),
            "init": _digest(plan.warmup.init),
            "data": _digest(self._target),
        }
        if (saved := self.saved) is None:
            return plan, blank
        if saved.origin is None:
            raise self._refusal("is a saved run, which jp.load opens, and not a checkpoint")
        for name, value in self._origin.items() if saved.packing == self._target.packing else ():
            if (old := saved.origin.get(name, value)) != value:
                words = _DIGESTED.get(name, f"another {name}: {old!r}, and not {value!r}")
                raise self._refusal(f"was made with {words}")
        if difference := find_difference(
            staged, saved.packing, saved.state, pacer, saved.landmarks
        ):
            raise self._refusal(f"is of another model, or other data: {difference}")
        warmup = plan.warmup.replace(windows=saved.windows or plan.windows)
        asked = {name: getattr(plan.effort, name) for name in ("min_ess", "modes", "is_fixed")}
        plan = plan.replace(warmup=warmup, effort=saved.plan.effort._replace(**asked))
        plan = plan.replace(thin=saved.plan.thin)
        if Remedy.SPLIT in plan.effort.remedies:
            plan = plan.replace(kernel=plan.kernel.adaptive())
        return plan, saved.state.replace(interrupted=False)

    def follow(self, plan: Plan, state: RunState) -> None:
        """For each state of a run, which every process reaches together."""
        if not state.transitions:  # it may tune again, and so change its coordinates
            self._landmarks = None
        elif self._landmarks is None:
            self._landmarks = Landmarks.around(state.chains, self._pacer)
        if self.is_due():
            self.write(plan, state)

    def is_due(self) -> bool:
        return time.perf_counter() >= self._due

    def write(self, plan: Plan, state: RunState, draws: PyTree = None) -> None:
        """`draws` are those of the finished run. A failure to write never stops the run."""
        began, target = time.perf_counter(), self._target
        state = state.replace(interrupted=draws is None)
        saved = format.SavedRun(plan, target.packing, target.angles, state, gathered(draws))
        saved = saved._replace(origin=self._origin, windows=plan.windows, landmarks=self._landmarks)
        saved = saved._replace(memory=self._memory)
        try:
            if jax.process_index() == 0:
                format.write(self._path, saved)
            self._has_failed = False
        except OSError as error:
            if not self._has_failed or draws is not None:
                outcome = "The run goes on" if draws is None else "Keep the draws with run.save"
                warn(
                    f"The checkpoint {str(self._path)!r} could not be written: {error}. {outcome}."
                )
            self._has_failed = True
        spent = time.perf_counter() - began
        self._due = began + spent + max(_LEAST_SECONDS, spent / _MOST_SHARE)

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"The checkpoint {str(self._path)!r} {reason}. It has been left as it was: give another"
            " path, or delete it to start afresh."
        )


def _digest(tree: PyTree) -> str:
    """Of the numbers in a tree. An array that other processes share counts by its shape alone."""
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        digest.update(f"{leaf.dtype}{leaf.shape}".encode())
        if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            leaf = jax.random.key_data(leaf)
        if getattr(leaf, "is_fully_addressable", True):
            digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()

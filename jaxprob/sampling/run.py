"""The result of `nuts` and `hmc`, and the ways to go on from one."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxprob.core.arrays import PyTree, Shape, all_to_device, gathered, is_traced
from jaxprob.core.display import Table, Tabular, warn
from jaxprob.core.host import on_host
from jaxprob.core.inputs import as_count
from jaxprob.core.pytree import Pytree, static
from jaxprob.core.sharding import apart_from_the_current_mesh, with_automatic_axes
from jaxprob.core.strictness import lenient
from jaxprob.diagnostics._verdicts import Judged
from jaxprob.models.memory import Memory
from jaxprob.results.posterior import Posterior, Remembered, Result
from jaxprob.results.summary import Summary
from jaxprob.sampling import session
from jaxprob.sampling.atlas import Atlas
from jaxprob.sampling.engine.meshes import checked_mesh
from jaxprob.sampling.files import archive, format, pickles
from jaxprob.sampling.files.format import SavedRun
from jaxprob.sampling.files.identity import find_difference, find_difference_at_draws
from jaxprob.sampling.plan import Plan
from jaxprob.sampling.reports.modes import WeighedMode, centres_of, nearest_draw
from jaxprob.sampling.reports.notes import describe_effort
from jaxprob.sampling.reports.warnings import Findings, find_problems
from jaxprob.sampling.state import RunState
from jaxprob.sampling.whitening import ByMetric, whitening_of
from jaxprob.targets.analysis import Analysis
from jaxprob.targets.bound import BoundDensity
from jaxprob.targets.packing import Packing
from jaxprob.targets.precision import analyse_widened, in_float64, narrowed
from jaxprob.targets.prepare import Passes
from jaxprob.targets.staged import StagedTarget
from jaxprob.targets.target import Target
from jaxprob.tracing.staging import call_traced

_MOST_ROWS = 10  # of each site, when a run is printed


class Run(Result, Judged[Findings], Tabular, Pytree):
    """Draws, with what is needed to judge them. Under `vmap`, every array gains leading axes.

    Attributes:
        draws: The target's values, each of shape `(chain, draw, ...)`, recorded ones included.
        stats: Arrays of shape `(chain, draw)`, under ArviZ's names: `lp` (the log density on
            unconstrained space), `energy`, `max_energy_error`, `acceptance_rate`, `diverging`,
            `n_steps`, `step_size` and, for NUTS, `tree_depth`.
    """

    draws: Any
    stats: dict[str, Array]
    _state: RunState
    _plan: Plan
    _packing: Packing = static()
    _angles: tuple[str, ...] = static()
    _target: Target | None
    _memory: Memory

    _noun = "run"

    @classmethod
    def _of(cls, saved: SavedRun, target: Target | None) -> "Run":
        chains, kept = saved.state.chains.after_warmup(), saved.state.all_draws()
        state = saved.state.replace(chains=chains, windows_done=0, kept=(kept,))
        effort = saved.plan.effort._replace(discarded=0, divergences=0)
        plan = saved.plan.replace(num_draws=state.num_draws, warmup=None, mesh=None, effort=effort)
        draws = saved.draws
        # Without jax_enable_x64, a saved float64 run stays in NumPy, and so keeps its digits.
        if kept.position.dtype == jax.dtypes.canonicalize_dtype(kept.position.dtype):
            draws, state, plan = all_to_device((draws, state, plan))
        (kept,) = state.kept
        stats = kept.info._asdict() | {"lp": kept.log_density, "step_size": kept.step_size}
        if "max_tree_depth" not in plan.kernel.options:
            del stats["tree_depth"]
        if plan.is_widened:  # only its chains stay in float64
            draws, stats = all_to_device(narrowed((draws, stats)))
        # vmap would copy the target's data for each run, and its function may hold tracers.
        target = None if is_traced(draws) else target
        return cls(draws, stats, state, plan, saved.packing, saved.angles, target, saved.memory)

    @property
    def num_gradients(self) -> Any:
        """How many gradients all chains evaluated together, warm-up included."""
        counts = self._state.chains.num_gradients
        return counts.sum(-1) if is_traced(counts) else np.asarray(counts, np.int64).sum(-1)

    @property
    @lenient
    def modes(self) -> list[WeighedMode]:
        """The modes that the draws come from, the heaviest first. Relabellings count as one.

        >>> parts = jp.Mixture(jp.Categorical(probs=[0.3, 0.7]), jp.Normal([-20, 20], 1))
        >>> for mode in jp.nuts(parts, jax.random.key(0)).modes:
        ...     print(f"{mode.weight:.2f} at {mode.values:.0f}")
        0.70 at 20
        0.30 at -20
        """
        self._require_single()
        self._require_numbers("modes")
        state = on_host(gathered(self._state))
        positions, found = state.all_draws().position, []
        for weight, error, centre in centres_of(state.atlas or Atlas(()), positions):
            if self._target is None:
                values = nearest_draw(vars(self)["draws"], positions, centre)
            else:
                values = _values_at(self._target, centre.astype(self._target.dtype))
            found.append(WeighedMode(weight, error, self._memory.attached_to(values)))
        return found

    @property
    def notes(self) -> list[str]:
        """What the run did beyond one pass, in words. It is empty if that was enough."""
        self._require_numbers("notes")
        return list(describe_effort(self._plan, on_host(self._state)))

    @apart_from_the_current_mesh()
    @lenient
    def extend(
        self,
        num_draws: int = 1000,
        *,
        target: Any = None,
        progress: bool | None = None,
        mesh: Any = None,
    ) -> "Run":
        """A run with `num_draws` more draws in each chain, and no new warm-up.

        Its draws are those that a longer run would have made. A run from `jit` or `vmap` has not
        kept its target, so it needs `target=`.

        >>> jp.nuts(jp.Normal(), jax.random.key(0)).extend(500).draws.shape
        (4, 1500)
        """
        self._require_single()
        num_draws, saved = as_count(num_draws, "num_draws"), self._as_saved()
        if (target := self._target if target is None else target) is None:
            raise ValueError(
                "This run has no target, since a file, a pickle, jit and vmap cannot always carry"
                " one. Give it as run.extend(target=...), or as jp.load(path, target)."
            )
        analysis = Analysis.of(with_automatic_axes(target), _example_of(self.draws))
        with in_float64(saved.plan.is_widened):
            staged, plan = _reunite(saved, analysis, "the run", mesh)
            plan = plan.replace(num_draws=plan.num_draws + num_draws)
            state = saved.state.without_offset() if staged.offset is None else saved.state
            outcome = session.run_to_completion(staged, plan, state, progress)
        return finish(outcome, staged.target.packing, analysis)

    def save(self, path: Any) -> None:
        """Write the run to one file, for `jp.load`. A file already there is replaced atomically."""
        self._require_numbers("save()")
        saved = self._as_saved()
        saved = saved._replace(draws=gathered(saved.draws))
        format.write(archive.as_path(path, "path"), saved)

    def __getstate__(self) -> dict[str, Any]:
        return pickles.fields_of(self._as_saved(), self._target)

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(vars(Run._of(*pickles.read(fields))))

    def _as_saved(self) -> SavedRun:
        state, draws = on_host(self._state), vars(self)["draws"]
        return SavedRun(self._plan, self._packing, self._angles, state, draws, memory=self._memory)

    def _posterior(self) -> Posterior:
        stats = dict(self.stats)
        if limit := self._plan.kernel.options.get("max_tree_depth"):
            stats["reached_max_treedepth"] = on_host(stats["tree_depth"]) >= limit
        return Posterior(self.draws, self._memory, self._target, self._angles, stats)

    def _whitened(self, subject: Any) -> tuple[BoundDensity, ByMetric]:
        """For `jp.potential`."""
        self._require_single()
        self._require_numbers("coordinates=")
        analysis = Analysis.of(subject, _example_of(self.draws))
        return whitening_of(on_host(gathered(self._state)), self._packing, analysis)

    def _require_fitted_to(self, target: Target) -> None:
        with in_float64(self._plan.is_widened):
            _require_the_same(self._as_sampled(target), self._packing, self._state)

    def _as_sampled(self, target: Target) -> Target:
        return analyse_widened(target).target if self._plan.is_widened else target

    def _with_its_target(self, target: Any, what: str) -> tuple[Target, np.ndarray]:
        """The target that was sampled, and the draws as its flat positions."""
        self._require_single()
        self._require_numbers(what)
        known = self._target if target is None else Target.of(target, _example_of(self.draws))
        if known is None:
            raise ValueError(
                f"This run has no target, since a file, a pickle, jit and vmap cannot always carry"
                f" one. Give it to {what} as target=."
            )
        self._require_fitted_to(known)
        return known, np.asarray(gathered(self._state.all_draws().position))

    @property
    def _added_axes(self) -> Shape:
        return np.shape(self.stats["lp"])[:-2]

    def _findings(self) -> Findings:
        state, kernel = self._state, self._plan.kernel
        positions, health = state.all_draws().position, state.chains.health
        return Findings(
            positions,
            self.stats,
            health,
            state.interrupted,
            self._packing,
            kernel,
            self._memory.labels,
            self._plan.min_ess(state.num_chains),
            state.atlas and state.atlas.shares,
            state.ladder and state.ladder.round_trips,
        )

    def _problems(self, findings: Findings) -> list[str]:
        return find_problems(findings)

    def _brief(self) -> str:
        return f"<{self._title}>"

    @property
    def _title(self) -> str:
        *batch, chains, draws = np.shape(self.stats["lp"]) or (0, 0)
        title = f"{tuple(batch)} runs" if batch else "run"
        return f"{title} of {chains} chains with {draws} draws: {', '.join(self._packing.names)}"

    def _table(self) -> Table:
        lp = self.stats["lp"]
        if is_traced(self) or not isinstance(lp, jax.Array | np.ndarray) or lp.ndim != 2:
            return Table([[""]], self._title)
        summary = Summary.of(gathered(self.draws), self._angles, _MOST_ROWS, self._memory.labels)
        more = sum(x.size // lp.size for x in jax.tree.leaves(self.draws)) - len(summary)
        notes = [f"Rows left out: {more:,}. summary() has them all."] if more else []
        notes += self.notes
        notes += [f"Warning: {warning}" for warning in self.warnings]
        table = summary._table()
        return table._replace(title=self._title, notes=[*table.notes, *notes])


Run.draws = Remembered("draws")


def finish(outcome: session.Outcome, packing: Packing, analysis: Analysis) -> Run:
    """`analysis` is of the user's own target, and `packing` of that which was sampled."""
    target, (plan, state, draws, mixing) = analysis.target, outcome
    memory = Memory.of(target.model, analysis.outline)
    run = Run._of(SavedRun(plan, packing, target.angles, state, draws, memory=memory), target)
    if mixing is None:
        return run._announced()
    problems = find_problems(jax.tree.map(np.asarray, run._findings()), mixing)
    for message in *problems, *run._exceeded_limits():
        warn(message)
    return run


@apart_from_the_current_mesh()
@lenient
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
    saved = format.read(path := archive.as_path(path, "path"))
    if not saved.state.kept or (saved.draws is None and target is None):
        advice = "Pass its target= to read the draws so far, or repeat"
        raise ValueError(
            f"{str(path)!r} is the checkpoint of an unfinished run."
            f" {advice if saved.state.kept else 'It has no draws yet. Repeat'} the call that made"
            " it to finish it."
        )
    if target is None:
        return Run._of(saved, None)
    analysis = Analysis.of(with_automatic_axes(target), _example_of(saved.draws))
    with in_float64(saved.plan.is_widened):
        sampled = _reunite(saved, analysis, repr(str(path)))[0].target
        draws = session.draws_of(sampled, saved.plan, saved.state)
    found = analysis.target
    memory = Memory.of(found.model, analysis.outline)
    return Run._of(saved._replace(angles=found.angles, draws=draws, memory=memory), found)


def _reunite(
    saved: SavedRun, analysis: Analysis, source: str, mesh: Any = None
) -> tuple[StagedTarget, Plan]:
    """The user's target, if it is that of the run, and a plan to go on with it."""
    if saved.packing.dtypes != tuple(map(jax.dtypes.canonicalize_dtype, saved.packing.dtypes)):
        raise ValueError(f"{source} is in float64, so its target needs jax_enable_x64.")
    if saved.plan.is_widened:
        analysis = analyse_widened(analysis.target)
    target, chains = analysis.target, saved.state.chains
    staged = StagedTarget.of(analysis, Passes.of_a_run(chains.evidence, chains.offset))
    mesh = checked_mesh(mesh, jax.tree.leaves(staged.gradient), saved.state.num_chains)
    plan = saved.plan.replace(mesh=mesh)
    if target.size == 0:
        _require_the_same(target, saved.packing, saved.state)
    elif not is_traced(staged.gradient, saved.state):
        with session.Engine(staged, plan, saved.state.num_chains) as engine:
            pacer = engine.pacer(plan)
            if difference := find_difference(
                staged, saved.packing, saved.state, pacer, saved.landmarks
            ):
                raise ValueError(
                    f"The target is not that of {source}, or its data has changed: {difference}."
                )
    return staged, plan


def _require_the_same(target: Target, packing: Packing, state: RunState) -> None:
    """A model reads its global variables afresh on every call, so even the run's own may differ."""
    is_judged = np.asarray(state.chains.health.started).all()
    if is_judged and (difference := find_difference_at_draws(target, packing, state.all_draws())):
        raise ValueError(
            f"The target is not the one that was sampled: {difference}. Its data, or a variable"
            " that its function reads, has changed. Restore that, or sample again."
        )


def _values_at(target: Target, position: np.ndarray) -> PyTree:
    """With the discrete unknowns at their likeliest."""

    def constrain(target: Target, position: Array) -> PyTree:
        z = target.packing.unpack(position)
        return target.drawn_at(z, None).constrain(z)

    return call_traced(constrain, target, position)


def _example_of(draws: PyTree) -> PyTree:
    """A plain function takes the structure and shapes of its argument from the draws."""
    return jax.tree.map(lambda x: np.zeros(x.shape[2:], x.dtype), draws)

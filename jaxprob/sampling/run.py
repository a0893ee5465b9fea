"""The result of `nuts` and `hmc`, and the ways to go on from one."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxprob.core.arrays import PyTree, Shape, all_to_device, gathered, is_traced
from jaxprob.core.display import Table, Tabular
from jaxprob.core.host import on_host
from jaxprob.core.inputs import as_count
from jaxprob.core.labels import Labels
from jaxprob.core.pytree import Pytree, static
from jaxprob.core.sharding import apart_from_the_current_mesh, with_automatic_axes
from jaxprob.core.strictness import lenient
from jaxprob.diagnostics._verdicts import Judged
from jaxprob.models.axis_labels import AxisLabels
from jaxprob.models.prediction.fitted import Fitted
from jaxprob.sampling import session
from jaxprob.sampling.engine.meshes import checked_mesh
from jaxprob.sampling.files import archive, format, pickles
from jaxprob.sampling.files.checkpoint import Checkpoint
from jaxprob.sampling.files.format import SavedRun
from jaxprob.sampling.files.identity import find_difference, find_difference_at_draws
from jaxprob.sampling.plan import Plan
from jaxprob.sampling.reports import arviz
from jaxprob.sampling.reports.summary import Summary, chosen_sites
from jaxprob.sampling.reports.warnings import Findings, find_problems
from jaxprob.sampling.state import RunState
from jaxprob.targets.packing import Packing
from jaxprob.targets.passes.reparam.survey import survey
from jaxprob.targets.staged import StagedTarget
from jaxprob.targets.target import Target

_MOST_ROWS = 10  # of each site, when a run is printed


class Run(Judged[Findings], Tabular, Pytree):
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
    _legend: AxisLabels = static(default=AxisLabels())

    _noun = "run"

    @classmethod
    def _of(cls, saved: SavedRun, target: Target | None) -> "Run":
        chains, kept = saved.state.chains.after_warmup(), saved.state.all_draws()
        state = saved.state.replace(chains=chains, windows_done=0, kept=(kept,))
        plan = saved.plan.replace(num_draws=state.num_draws, warmup=None, mesh=None)
        draws = saved.draws
        # Without jax_enable_x64, a saved float64 run stays in NumPy, and so keeps its digits.
        if kept.position.dtype == jax.dtypes.canonicalize_dtype(kept.position.dtype):
            draws, state, plan = all_to_device((draws, state, plan))
        (kept,) = state.kept
        stats = kept.info._asdict() | {"lp": kept.log_density, "step_size": kept.step_size}
        if "max_tree_depth" not in plan.kernel.options:
            del stats["tree_depth"]
        # vmap would copy the target's data for each run, and its function may hold tracers.
        target = None if is_traced(draws) else target
        return cls(draws, stats, state, plan, saved.packing, saved.angles, target, saved.legend)

    @property
    def num_gradients(self) -> Any:
        """How many gradients all chains evaluated together, warm-up included."""
        counts = self._state.chains.num_gradients
        return counts.sum(-1) if is_traced(counts) else np.asarray(counts, np.int64).sum(-1)

    @property
    def coords(self) -> dict[str, Labels]:
        """The labels of each of the model's `jp.groups`, by its name, in the order of the draws."""
        return dict(self._legend.coords)

    @property
    def dims(self) -> dict[str, tuple[str | None, ...]]:
        """For each site that names any of its axes, those names. They follow (chain, draw)."""
        return dict(self._legend.dims)

    def summary(self, *sites: str) -> Summary:
        """A table with a row for each scalar: moments, quantiles and diagnostics.

        It covers the sites or scopes that are named, or else all. Rows have their groups' labels,
        as in `level[Hennepin]`. A long table prints only some of them, but holds them all.

        >>> summary = jp.nuts({"mu": jp.Normal(3, 1)}, jax.random.key(0)).summary()
        >>> round(summary["mu"]["mean"]), summary["mu"]["rhat"] < 1.01
        (3, True)
        """
        self._require_single()
        self._require_numbers("summary()")
        return Summary.of(chosen_sites(self.draws, sites), self._angles, legend=self._legend)

    @lenient
    def to_arviz(
        self,
        coords: Any = None,
        predictive: Any = None,
        *,
        target: Any = None,
        log_likelihood: bool = True,
        prior: Any = None,
    ) -> Any:
        """The draws, statistics, data, and log likelihood and prior, for ArviZ 0.23 or 1.x.

        Gaps in the data are left out of all that is compared with it.

        Args:
            coords: Labels for the dimensions that the sites' `dims` name. Groups bring their own.
            predictive: What `jp.predict` returned for this run's draws.
            target: For a run that has not kept its own: one from `jit`, `vmap` or a file.
            log_likelihood: False leaves it out. It has a number for each draw and each datum.
                The log prior, which sensitivity analysis needs, is there with it or with `prior`.
            prior: What `jp.prior_predictive` returned, of shape `(draw,)` or `(chain, draw)`.

        >>> jp.nuts({"mu": jp.Normal()}, jax.random.key(0)).to_arviz().posterior["mu"].dims
        ('chain', 'draw')
        """
        self._require_single()
        self._require_numbers("to_arviz()")
        known = self._target if target is None else Target.of(target, _example_of(self.draws))
        if known is not None and (target is not None or known.model.observed):
            _require_the_same(known, self._packing, self._state)
        stats = jax.tree.map(np.asarray, self.stats)
        if limit := self._plan.kernel.options.get("max_tree_depth"):
            stats["reached_max_treedepth"] = stats["tree_depth"] >= limit
        extras = arviz.Extras(coords, predictive, prior, log_likelihood)
        legend = self._legend if known is None else known.legend
        return arviz.convert(self.draws, stats, known, legend, extras)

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
        staged, plan = _reunite(saved, target, "the run", mesh)
        plan = plan.replace(num_draws=plan.num_draws + num_draws)
        state = saved.state.without_offset() if staged.offset is None else saved.state
        return finish(staged, plan, state, progress)

    def save(self, path: Any) -> None:
        """Write the run to one file, for `jp.load`. A file already there is replaced atomically."""
        self._require_numbers("save()")
        saved = self._as_saved()._replace(draws=gathered(self.draws))
        format.write(archive.as_path(path, "path"), saved)

    def __getstate__(self) -> dict[str, Any]:
        return pickles.fields_of(self._as_saved(), self._target)

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(vars(Run._of(*pickles.read(fields))))

    def _as_saved(self) -> SavedRun:
        state = on_host(self._state)
        return SavedRun(
            self._plan, self._packing, self._angles, state, self.draws, legend=self._legend
        )

    def _as_fitted(self) -> Fitted:
        return Fitted(self.draws, self._legend, self._target.model if self._target else None)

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
        _require_the_same(known, self._packing, self._state)
        return known, np.asarray(gathered(self._state.all_draws().position))

    @property
    def _added_axes(self) -> Shape:
        return np.shape(self.stats["lp"])[:-2]

    def _findings(self) -> Findings:
        state, kernel = self._state, self._plan.kernel
        positions, health = state.all_draws().position, state.chains.health
        return Findings(
            positions, self.stats, health, state.interrupted, self._packing, kernel, self._legend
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
        summary = Summary.of(gathered(self.draws), self._angles, _MOST_ROWS, self._legend)
        more = sum(x.size // lp.size for x in jax.tree.leaves(self.draws)) - len(summary)
        notes = [f"Rows left out: {more:,}. summary() has them all."] if more else []
        notes += [f"Warning: {warning}" for warning in self.warnings]
        table = summary._table()
        return table._replace(title=self._title, notes=[*table.notes, *notes])


def finish(
    staged: StagedTarget,
    plan: Plan,
    state: RunState,
    progress: bool | None,
    checkpoint: Checkpoint | None = None,
) -> Run:
    state, draws = session.run_to_completion(staged, plan, state, progress, checkpoint)
    target = staged.target
    legend = target.legend.with_categories(target.model)
    saved = SavedRun(plan, target.packing, target.angles, state, draws, legend=legend)
    return Run._of(saved, target)._announced()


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
    found = _reunite(saved, target, repr(str(path)))[0].target
    draws = session.draws_of(found, saved.plan, saved.state)
    legend = found.legend.with_categories(found.model)
    return Run._of(saved._replace(angles=found.angles, draws=draws, legend=legend), found)


def _reunite(
    saved: SavedRun, subject: Any, source: str, mesh: Any = None
) -> tuple[StagedTarget, Plan]:
    """The user's target, if it is that of the run, and a plan to go on with it."""
    if saved.packing.dtypes != tuple(map(jax.dtypes.canonicalize_dtype, saved.packing.dtypes)):
        raise ValueError(f"{source} is in float64, so its target needs jax_enable_x64.")
    target = Target.of(with_automatic_axes(subject), _example_of(saved.draws))
    chains = saved.state.chains
    chart = survey(target, only=chains.evidence or ())
    staged = StagedTarget.of(target, chart, condense=chains.offset is not None)
    mesh = checked_mesh(mesh, jax.tree.leaves(staged.gradient), saved.state.num_chains)
    plan = saved.plan.replace(mesh=mesh)
    if target.size == 0:
        _require_the_same(target, saved.packing, saved.state)
    elif not is_traced(staged.gradient, saved.state):
        with session.engine_for(staged, plan) as (pacer, _):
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


def _example_of(draws: PyTree) -> PyTree:
    """A plain function takes the structure and shapes of its argument from the draws."""
    return jax.tree.map(lambda x: np.zeros(x.shape[2:], x.dtype), draws)

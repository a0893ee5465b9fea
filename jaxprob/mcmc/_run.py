"""The result of `nuts` and `hmc`."""

import pickle
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxprob.core.arrays import gathered, is_traced
from jaxprob.core.display import Table, Tabular, problems_in_batch
from jaxprob.core.pytree import Pytree, static
from jaxprob.mcmc import _archive, _arviz, _storage
from jaxprob.mcmc._algorithm import Algorithm
from jaxprob.mcmc._chains import Chains
from jaxprob.mcmc._driver import Draws, Status
from jaxprob.mcmc._integrator import Info
from jaxprob.mcmc._nuts import Nuts
from jaxprob.mcmc._stage import Job
from jaxprob.mcmc._storage import Contents
from jaxprob.mcmc._summary import Summary
from jaxprob.mcmc._warnings import find_problems
from jaxprob.models.packing import Packing
from jaxprob.models.potential import Potential
from jaxprob.tracing.mapping import map_in_blocks
from jaxprob.tracing.staging import Compiling, call_traced

_MOST_ROWS = 10  # of each site, when a run is printed


class Run(Tabular, Pytree):
    """Draws, with what is needed to judge them. Under `vmap`, every array gains leading axes.

    Attributes:
        draws: The target's values, each of shape `(chain, draw, ...)`, recorded ones included.
        stats: Arrays of shape `(chain, draw)`, under ArviZ's names: `lp` (the log density on
            unconstrained space), `energy`, `max_energy_error`, `acceptance_rate`, `diverging`,
            `n_steps`, `step_size` and, for NUTS, `tree_depth`.
    """

    draws: Any
    stats: dict[str, Array]
    _positions: Array  # the unconstrained unknowns, flat
    _chains: Chains
    _transitions: Array
    _unreported: Array
    _interrupted: Array
    _key_words: Array
    _target: Potential | None
    _generator: str = static()
    _packing: Packing = static()
    _algorithm: Algorithm = static()
    _thin: int = static()

    @classmethod
    def _of_job(
        cls,
        job: Job,
        status: Status,
        constrain: Compiling | None = None,
        interrupted: bool = False,
    ) -> "Run":
        U = job.density.potential
        settings = job.algorithm, U._packing, job.thin
        run = cls._of_contents(Contents(*settings, job.key, status, interrupted, None, None))
        draws = (
            constrain(U, run._positions)
            if constrain
            else call_traced(constrain_all, U, run._positions)
        )
        # vmap would copy the target's data for each run, and its function may hold tracers.
        return run._with(draws=draws, _target=None if is_traced(draws) else U)

    @classmethod
    def _of_contents(cls, contents: Contents) -> "Run":
        algorithm, packing, thin, key, status, interrupted, draws, _ = contents
        position, lp, step_size, info = status.all_draws()
        stats = info._asdict() | {"lp": lp, "step_size": step_size}
        if not isinstance(algorithm, Nuts):
            del stats["tree_depth"]
        progress = status.transitions, status.unreported, interrupted
        arrays = draws, stats, position, status.chains._replace(scatter=None), *progress
        # Without jax_enable_x64, a saved float64 run stays in NumPy, and so keeps its digits.
        if position.dtype == jax.dtypes.canonicalize_dtype(position.dtype):
            arrays = jax.device_put(arrays)
        generator = str(jax.random.key_impl(key))
        return cls(*arrays, jax.random.key_data(key), None, generator, packing, algorithm, thin)

    @property
    def num_gradients(self) -> Any:
        """How many gradients all chains evaluated together, warm-up included."""
        counts = self._chains.num_gradients
        return counts.sum(-1) if is_traced(counts) else np.asarray(counts, np.int64).sum(-1)

    @property
    def warnings(self) -> list[str]:
        """What is wrong with this run and what to try, in words. It is empty if nothing is."""
        run = self._on_host("warnings")
        return problems_in_batch("Run", run._positions.shape[:-3], run, find_problems)

    def summary(self) -> Summary:
        """A table with a row for each scalar: moments, quantiles and diagnostics.

        >>> summary = jp.nuts({"mu": jp.Normal(3, 1)}, jax.random.key(0)).summary()
        >>> round(summary["mu"]["mean"]), summary["mu"]["rhat"] < 1.01
        (3, True)
        """
        self._require_single("Summarise")
        self._on_host("summary()")
        return Summary.of(self.draws)

    def to_arviz(
        self,
        coords: Any = None,
        predictive: Any = None,
        *,
        target: Any = None,
        log_likelihood: bool = True,
    ) -> Any:
        """The draws, statistics, data and pointwise log likelihood, for ArviZ 0.23 or 1.x.

        Gaps in the data are left out of all that is compared with it.

        Args:
            coords: Labels for the dimensions that the sites' `dims` name.
            predictive: What `jp.predict` returned for this run's draws.
            target: For a run that has not kept its own: one from `jit`, `vmap` or a file.
            log_likelihood: False leaves it out. It has a number for each draw and each datum.

        >>> jp.nuts({"mu": jp.Normal()}, jax.random.key(0)).to_arviz().posterior["mu"].dims
        ('chain', 'draw')
        """
        self._require_single("Convert")
        stats = self._on_host("to_arviz()").stats
        example = jax.tree.map(lambda x: np.zeros(x.shape[2:], x.dtype), self.draws)
        U = self._target if target is None else Potential.of(target, example)
        return _arviz.convert(self.draws, stats, U, coords, predictive, log_likelihood)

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
        from jaxprob.mcmc._resuming import extend

        return extend(self, num_draws, target, progress, mesh)

    def save(self, path: Any) -> None:
        """Write the run to one file, for `jp.load`. A file already there is replaced atomically."""
        self._on_host("save()")
        contents = self._contents()._replace(draws=gathered(self.draws))
        _storage.write(_archive.as_path(path, "path"), contents)

    def __getstate__(self) -> dict[str, Any]:
        """A target that cannot be pickled, such as a lambda, must not cost the draws."""
        try:
            pickle.dumps(jax.tree.structure(self._target))
        except (pickle.PicklingError, AttributeError, TypeError):
            return vars(self) | {"_target": None}
        return vars(self)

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
        summary = Summary.of(gathered(self.draws), _MOST_ROWS)
        more = sum(x.size // lp.size for x in jax.tree.leaves(self.draws)) - len(summary)
        notes = [f"Rows left out: {more:,}. summary() has them all."] if more else []
        notes += [f"Warning: {warning}" for warning in self.warnings]
        return summary._table()._replace(title=self._title, notes=notes)

    def _on_host(self, what: str) -> "Run":
        if is_traced(self):
            raise TypeError(f"run.{what} needs numbers. Return the run from jit or vmap first.")
        return jax.tree.map(np.asarray, self._with(draws=None, _target=None))

    def _require_single(self, verb: str) -> None:
        if self._positions.ndim > 3:
            raise ValueError(
                f"This is a batch of {self._positions.shape[:-3]} runs. {verb} one of them, as in"
                " jax.tree.map(lambda x: x[0], runs)."
            )

    def _contents(self) -> Contents:
        stats: dict[str, Any] = {
            "tree_depth": np.zeros(self.stats["lp"].shape, np.int32)
        } | self.stats
        kept = Draws(
            self._positions,
            stats["lp"],
            stats["step_size"],
            Info(*(stats[name] for name in Info._fields)),
        )
        status = Status(self._chains, 0, self._transitions, self._unreported, (kept,))
        key = jax.random.wrap_key_data(self._key_words, impl=self._generator)
        settings = self._algorithm, self._packing, self._thin, key
        return Contents(*settings, status, self._interrupted, self.draws, None)


def constrain_all(U: Potential, positions: Array) -> Any:
    return map_in_blocks(U._constrain, U._packing.unpack(positions), positions.shape[:2])

"""The result of `nuts` and `hmc`."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxprob._arrays import is_traced
from jaxprob._pytree import Pytree, static
from jaxprob.mcmc._algorithm import Algorithm
from jaxprob.mcmc._chains import Health
from jaxprob.mcmc._summary import Summary
from jaxprob.mcmc._warnings import find_problems
from jaxprob.models.packing import Packing


class Run(Pytree):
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
    _health: Health
    _gradients_by_chain: Array
    _packing: Packing = static()
    _algorithm: Algorithm = static()

    @property
    def num_gradients(self) -> Any:
        """How many gradients all chains evaluated together, warm-up included."""
        counts = self._gradients_by_chain
        return counts.sum(-1) if is_traced(counts) else np.asarray(counts, np.int64).sum(-1)

    @property
    def warnings(self) -> list[str]:
        """What is wrong with this run and what to try, in words. It is empty if nothing is."""
        run = self._on_host("warnings")
        return [
            f"Run {index[0] if len(index) == 1 else index}: {problem}" if index else problem
            for index in np.ndindex(run._positions.shape[:-3])
            for problem in find_problems(jax.tree.map(lambda x, index=index: x[index], run))
        ]

    def summary(self) -> Summary:
        """A table with a row for each scalar: moments, quantiles and diagnostics.

        >>> summary = jp.nuts({"mu": jp.Normal(3, 1)}, jax.random.key(0)).summary()
        >>> round(summary["mu"]["mean"]), summary["mu"]["rhat"] < 1.01
        (3, True)
        """
        if self._positions.ndim > 3:
            raise ValueError(
                f"This is a batch of {self._positions.shape[:-3]} runs. Summarise one of them, as"
                " in jax.tree.map(lambda x: x[0], run).summary()."
            )
        return Summary.of(self._on_host("summary()").draws)

    def __repr__(self) -> str:
        *batch, chains, draws = np.shape(self.stats["lp"]) or (0, 0)
        title = f"{tuple(batch)} runs" if batch else "run"
        return f"<{title} of {chains} chains with {draws} draws: {', '.join(self._packing.names)}>"

    def _on_host(self, what: str) -> "Run":
        if is_traced(self):
            raise TypeError(f"run.{what} needs numbers. Return the run from jit or vmap first.")
        return jax.tree.map(np.asarray, self)

"""What the results of fitting share: a verdict, in words."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any, Self

import jax
import numpy as np

from jaxprob.core.arrays import is_traced
from jaxprob.core.display import problems_in_batch


class Judged:
    """A mixin for a pytree with a field `converged`, which has the axes that `vmap` has added."""

    converged: Any

    @property
    def warnings(self) -> list[str]:
        """What is wrong with this result, in words. It is empty if nothing is."""
        if is_traced(self):
            raise TypeError("warnings needs numbers. Return the result from jit or vmap first.")
        evidence = jax.tree.map(np.asarray, self._evidence())
        return problems_in_batch("Result", self.converged.shape, evidence, self._problems)

    def _announced(self) -> Self:
        if not is_traced(self):
            for message in self.warnings:
                warnings.warn(message, stacklevel=3)
        return self

    def _evidence(self) -> Any:
        raise NotImplementedError

    def _problems(self, evidence: Any) -> Iterator[str]:
        raise NotImplementedError


def flagged(flags: Mapping[str, Any]) -> str:
    return ", ".join(repr(name) for name, flag in flags.items() if flag)


def problems_of(minimum: Any, goal: str) -> Iterator[str]:
    """For a `Minimum` of NumPy arrays by name, where the `goal` is minus its loss."""
    every = ", ".join(map(repr, minimum.runaway))
    if not minimum.loss < np.inf:
        yield f"No values of {every} were found at which the {goal} is finite. Try another start."
    elif names := flagged(minimum.runaway) or (every if minimum.loss == -np.inf else ""):
        yield (
            f"The {goal} has no maximum: it keeps rising as {names} runs off to infinity, or to the"
            " edge of its range. Fix that value, give it a firmer prior, or use a simpler model."
        )
    elif names := flagged(minimum.unsettled):
        yield (
            f"The optimiser stopped short: the {goal} still rises along {names}, or ends at a wall"
            " there. Try more steps, another start, or float64."
        )
    elif not minimum.settled:
        yield f"The optimiser ran out of steps before {every} had settled. Raise max_steps."

"""What is wrong with a minimum, in words."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from jaxprob.core.display import listing
from jaxprob.diagnostics._verdicts import Judged, flagged
from jaxprob.fitting.minimizing.minimize import Minimum


class Maximised(Judged[Minimum]):
    """A mixin for a result that is judged by its field `_minimum`, of minus its goal."""

    _goal: ClassVar[str]

    def _findings(self) -> Minimum:
        return vars(self)["_minimum"]

    def _problems(self, findings: Minimum) -> Iterator[str]:
        return problems_of(findings, self._goal)


def problems_of(minimum: Minimum, goal: str) -> Iterator[str]:
    """For a `Minimum` of NumPy arrays by name, where the `goal` is minus its loss."""
    every = listing(minimum.runaway)
    if not minimum.loss < np.inf:
        yield f"No values of {every} were found at which the {goal} is finite. Try another start."
    elif names := flagged(minimum.runaway) or (every if minimum.loss == -np.inf else ""):
        yield (
            f"The {goal} has no maximum: it keeps rising as {names} runs off to infinity, or to the"
            " edge of its range. Fix that value, give it a firmer prior, or use a simpler model."
        )
    elif minimum.collapsed:
        yield (
            f"The fit of {every} is as narrow as the rounding of the data. If the data is constant"
            f" or collinear, the {goal} has no maximum: drop a column, or fix the spread. If it is"
            " not, subtract an offset from it, or use float64."
        )
    elif names := flagged(minimum.unsettled):
        yield (
            f"The optimiser stopped short: the {goal} still rises along {names}, or ends at a wall"
            " there. Try more steps, another start, or float64."
        )
    elif not minimum.settled:
        yield f"The optimiser ran out of steps before {every} had settled. Raise max_steps."
    elif names := flagged(minimum.at_zero or {}):
        yield (
            f"The {goal} is highest where {names}, or an element of it, is 0: the effects vary no"
            " more than their noise explains. It is reported as all but 0. jp.laplace and jp.nuts"
            " show how large it could be."
        )
    elif names := flagged(minimum.ridge or {}):
        yield (
            f"The {goal} has no single maximum: other values of {names} are just as good, as with"
            " collinear or constant covariates. Give those sites a firmer prior, or remove what"
            " the data cannot tell apart."
        )

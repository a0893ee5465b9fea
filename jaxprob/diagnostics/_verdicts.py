"""What the results of sampling and fitting share: a verdict, in words."""

from collections.abc import Iterable, Mapping
from typing import ClassVar, Generic, Self, TypeVar

import jax
import numpy as np

from jaxprob.core.arrays import AnyArray, Shape, is_traced
from jaxprob.core.display import listing, warn

Findings = TypeVar("Findings")


class Judged(Generic[Findings]):
    """A mixin for a result, to each of whose arrays `vmap` may have added leading axes.

    A static field `_caveats` may hold warnings that its arrays do not show.
    """

    _noun: ClassVar[str] = "result"

    @property
    def warnings(self) -> list[str]:
        """What is wrong with this result and what to try, in words. It is empty if nothing is."""
        self._require_numbers("warnings")
        findings, messages = jax.tree.map(np.asarray, self._findings()), []
        for index in np.ndindex(self._added_axes):
            place = f"{self._noun.title()} {index[0] if len(index) == 1 else index}: "
            own = jax.tree.map(lambda x, index=index: x[index], findings)
            messages += [place + problem if index else problem for problem in self._problems(own)]
        return [*messages, *vars(self).get("_caveats", ())]

    @property
    def _added_axes(self) -> Shape:
        return np.shape(vars(self)["converged"])

    def _findings(self) -> Findings:
        """The arrays by which it is judged."""
        raise NotImplementedError

    def _problems(self, findings: Findings) -> Iterable[str]:
        """For a single result, in NumPy."""
        raise NotImplementedError

    def _announced(self) -> Self:
        for message in [] if is_traced(self) else self.warnings:
            warn(message)
        return self

    def _require_numbers(self, what: str) -> None:
        if is_traced(self):
            raise TypeError(
                f"{what} needs numbers. Return the {self._noun} from jit or vmap first."
            )

    def _require_single(self) -> None:
        if self._added_axes:
            raise ValueError(
                f"This is a batch of {self._added_axes} {self._noun}s. Take one of them, as in"
                f" jax.tree.map(lambda x: x[0], {self._noun}s)."
            )


def flagged(flags: Mapping[str, AnyArray]) -> str:
    return listing(name for name, flag in flags.items() if flag)

"""What a fit keeps of its data, so that it reads later data in the same way."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import jax

from jaxprob.core.arrays import AnyArray, PyTree
from jaxprob.core.pytree import Pytree, static
from jaxprob.models.axis_labels import AxisLabels
from jaxprob.models.model import Model
from jaxprob.models.outline import Outline


class Memory(Pytree):
    labels: AxisLabels = static(default=AxisLabels())

    @classmethod
    def of(cls, model: Model, outline: Outline) -> "Memory":
        return cls(AxisLabels.of(model, outline).with_categories(model, outline))

    def attached_to(self, values: PyTree) -> PyTree:
        """A fit's values as `Draws`. With nothing to remember, they stay as they are."""
        is_needed = self.labels.coords or self.labels.categories
        return Draws(values, self) if is_needed and isinstance(values, dict) else values

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Memory) and self.labels == other.labels

    def __hash__(self) -> int:
        return hash(self.labels.dims)


@jax.tree_util.register_pytree_with_keys_class
class Draws(dict[str, AnyArray]):
    """Arrays by site that remember their fit, through `jax.tree.map`, `jit`, `|` and pickle."""

    def __init__(
        self, arrays: Mapping[str, AnyArray] | Iterable[Any] = (), memory: Memory | None = None
    ) -> None:
        super().__init__(arrays)
        self._memory = memory or Memory()

    def copy(self) -> "Draws":
        return Draws(self, self._memory)

    def __or__(self, other: Any) -> "Draws":  # type: ignore[override]
        return Draws({**self, **other}, self._memory)

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, AnyArray]], Hashable]:
        names = tuple(sorted(self))
        return [(jax.tree_util.DictKey(name), self[name]) for name in names], (names, self._memory)

    @classmethod
    def tree_unflatten(cls, structure: Any, arrays: Iterable[AnyArray]) -> "Draws":
        names, memory = structure
        return cls(zip(names, arrays, strict=True), memory)

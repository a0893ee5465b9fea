"""Arbitrary Python values as a pytree: arrays and floats are leaves, and the rest is static."""

import numbers
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core import columns
from jaxprob.core.arrays import gathered, has_gaps
from jaxprob.core.inputs import as_data
from jaxprob.core.pytree import Pytree, static
from jaxprob.models.digits import warn_if_rounded
from jaxprob.models.frame import Frame, is_frame


class Arguments(Pytree):
    arrays: tuple[Array, ...]
    names: tuple[str, ...] = static()  # one for each array, for error messages
    others: tuple[tuple[int, type, Any], ...] = static()  # position, type (1 == True), value
    structure: jax.tree_util.PyTreeDef = static()

    # How many categories each categorical array has, by name. It serves a check of concrete data,
    # and is no part of the pytree, where another number would cause a compilation.
    categories: ClassVar[Mapping[str, int]] = {}

    @classmethod
    def of(cls, values: dict[str, Any]) -> "Arguments":
        counts: dict[str, int | None] = {}

        def convert_frame(path: jax.tree_util.KeyPath, value: Any) -> Any:
            name = path_name(path)
            if not is_frame(value):
                counts[name] = columns.count_categories(value)
                return value
            frame = Frame.of(value, name)
            counts.update({f"{name}.{c}": columns.count_categories(value[c]) for c in frame})
            return frame

        values = jax.tree.map_with_path(convert_frame, values, is_leaf=is_number_list)
        located, structure = jax.tree.flatten_with_path(values, is_leaf=is_number_list)
        arrays, names, others = [], [], []
        for position, (path, value) in enumerate(located):
            name = path_name(path)
            if isinstance(value, np.integer | np.bool_):
                value = value.item()  # such as `groups.max() + 1`, which will be a shape
            if isinstance(value, float | list) or hasattr(type(value), "__array__"):
                what = f"The argument {name!r}"
                arrays.append(warn_if_rounded(value, as_data(value, what), what))
                names.append(name)
            else:
                others.append((position, type(value), _hashable(value, name)))
        arguments = cls(tuple(arrays), tuple(names), tuple(others), structure)
        return arguments._with(categories={name: n for name, n in counts.items() if n is not None})

    def whole_but_for_gaps(self) -> list[str]:
        pairs = zip(self.names, self.arrays, strict=True)
        with_gaps = {name: np.asarray(gathered(x)) for name, x in pairs if has_gaps(x)}
        return [name for name, x in with_gaps.items() if not (np.floor(x) < x).any()]

    def with_gaps_traced(self) -> "Arguments":
        """Inside a trace, turn the arrays that hold NaN into tracers."""
        return self._with(arrays=tuple(jnp.copy(x) if has_gaps(x) else x for x in self.arrays))

    def unpack(self) -> dict[str, Any]:
        leaves = list(self.arrays)
        for position, _, value in self.others:
            leaves.insert(position, value)
        return self.structure.unflatten(leaves)


def path_name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def is_within(path: str, names: Iterable[str]) -> bool:
    """Whether a dotted path is one of these, or lies below one."""
    return any(f"{path}.".startswith(f"{name}.") for name in names)


def is_number_list(node: object) -> bool:
    return isinstance(node, list) and all(
        isinstance(item, numbers.Real | np.bool_) or is_number_list(item) for item in node
    )


def _hashable(value: Any, name: str) -> Any:
    try:
        hash(value)
    except TypeError:
        raise TypeError(
            f"The argument {name!r} must be an array, a pytree or a hashable value, but is a"
            f" {type(value).__name__}."
        ) from None
    return value

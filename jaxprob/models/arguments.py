"""Arbitrary Python values as a pytree: arrays and floats are leaves, and the rest is static."""

import numbers
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import has_gaps
from jaxprob.core.inputs import as_data
from jaxprob.core.pytree import Pytree, static
from jaxprob.models.frame import Frame, is_frame


class Arguments(Pytree):
    arrays: tuple[Array, ...]
    names: tuple[str, ...] = static()  # one for each array, for error messages
    others: tuple[tuple[int, type, Any], ...] = static()  # position, type (1 == True), value
    structure: jax.tree_util.PyTreeDef = static()

    @classmethod
    def of(cls, values: dict[str, Any]) -> "Arguments":
        def convert_frame(path: jax.tree_util.KeyPath, value: Any) -> Any:
            return Frame.of(value, path_name(path)) if is_frame(value) else value

        values = jax.tree.map_with_path(convert_frame, values, is_leaf=is_number_list)
        located, structure = jax.tree.flatten_with_path(values, is_leaf=is_number_list)
        arrays, names, others = [], [], []
        for position, (path, value) in enumerate(located):
            name = path_name(path)
            if isinstance(value, np.integer | np.bool_):
                value = value.item()  # such as `groups.max() + 1`, which will be a shape
            if isinstance(value, float | list) or hasattr(type(value), "__array__"):
                arrays.append(as_data(value, f"The argument {name!r}"))
                names.append(name)
            else:
                others.append((position, type(value), _hashable(value, name)))
        return cls(tuple(arrays), tuple(names), tuple(others), structure)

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

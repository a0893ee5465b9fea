"""A pandas or polars frame as a model's argument."""

from collections.abc import Hashable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.core.display import warn
from jaxprob.core.inputs import as_data
from jaxprob.models.digits import is_rounded, rounding_message


class _Caution(str):
    """A fault that leaves a column readable."""


def is_frame(value: Any) -> bool:
    return hasattr(type(value), "columns") and hasattr(type(value), "to_numpy")


@jax.tree_util.register_pytree_with_keys_class
class Frame:
    """A pytree of the columns that hold numbers. Any other is an error only when it is read.

    It offers `frame["x"]`, `frame.x`, `len(frame)`, and `frame[["x", "z"]]` as a matrix.
    """

    def __init__(self, faults: dict[Hashable, str | None], arrays: dict[Hashable, Array]) -> None:
        self._faults, self._arrays = faults, arrays

    @classmethod
    def of(cls, frame: Any, name: str) -> "Frame":
        faults: dict[Hashable, str | None] = dict.fromkeys(frame.columns)
        if len(faults) < len(frame.columns):
            raise ValueError(f"The columns of {name!r} must differ, but are {list(frame.columns)}.")
        arrays = {}
        for column in faults:
            what = f"The column {column!r} of {name!r}"
            try:
                arrays[column] = as_data(frame[column], what)
            except (TypeError, ValueError):
                faults[column] = (
                    f"{what} must hold numbers, but has the type {frame[column].dtype}. Make labels"
                    " categorical, and turn dates into days."
                )
            else:
                if is_rounded(frame[column], arrays[column]):
                    faults[column] = _Caution(rounding_message(what))
        return cls(faults, arrays)

    @property
    def columns(self) -> list[Hashable]:
        return list(self._faults)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self._faults)

    def __getitem__(self, column: Any) -> Array:
        if isinstance(column, list):
            return jnp.stack([self[name] for name in column], -1)
        if column not in self._faults:
            raise KeyError(f"The frame has no column {column!r}. It has {self.columns}.")
        if isinstance(fault := self._faults[column], _Caution):
            warn(str(fault))
        elif fault:
            raise TypeError(fault)
        return self._arrays[column]

    def __getattr__(self, column: str) -> Array:
        if column in vars(self).get("_faults", ()):
            return self[column]
        raise AttributeError(
            f"The frame has no column {column!r}. Inside a model it offers only its columns, as"
            " JAX arrays, so apply the methods of pandas or polars before passing it in."
        )

    def __len__(self) -> int:
        if not self._arrays:
            raise TypeError(f"None of the frame's columns, {self.columns}, holds numbers.")
        return len(next(iter(self._arrays.values())))

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._faults)

    def __jax_array__(self) -> Array:
        return self[self.columns]

    def __matmul__(self, other: Any) -> Array:
        return self[self.columns] @ other

    def tree_flatten_with_keys(self) -> tuple[Any, Hashable]:
        keyed = [(jax.tree_util.DictKey(column), x) for column, x in self._arrays.items()]
        return keyed, tuple(self._faults.items())

    @classmethod
    def tree_unflatten(cls, faults: Any, arrays: Any) -> "Frame":
        readable = (column for column, fault in faults if isinstance(fault, _Caution | None))
        return cls(dict(faults), dict(zip(readable, arrays, strict=True)))

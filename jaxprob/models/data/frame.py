"""A pandas or polars frame, or a dict of columns, as a model's argument."""

import dataclasses
import datetime
import numbers
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import PyTree, to_device
from jaxprob.core.columns import by_tidy_name, tidy
from jaxprob.core.inputs import as_data
from jaxprob.models.data.tags import Tags


class _Caution(str):
    """What is said of a column that can be read all the same."""


_CATEGORICAL = _Caution("It is read as its codes.")


@dataclasses.dataclass(frozen=True)
class By:
    """The key under which a table holds its groups by these columns."""

    columns: tuple[Hashable, ...]
    shared: tuple[Hashable, ...] = ()  # others, whose labels count too

    def __str__(self) -> str:
        return ":".join(map(str, self.columns))


@dataclasses.dataclass(frozen=True)
class Coded:
    """The key under which a dict of columns notes that one of them is categorical."""

    column: Hashable


@dataclasses.dataclass(frozen=True)
class Unreadable:
    """In the place of a column that holds no numbers."""

    reason: str

    _lacks_labels = True


def is_column(value: Any) -> bool:
    """A list is judged by its start."""
    if isinstance(value, list):
        scalars = str | numbers.Number | np.generic | datetime.date | datetime.timedelta | None
        return bool(value) and isinstance(value[0], scalars)
    is_array = hasattr(type(value), "__array__") and not isinstance(value, jax.core.Tracer)
    return is_array and len(getattr(value, "shape", ())) == 1


@jax.tree_util.register_pytree_with_keys_class
class Frame:
    """A pytree of the columns that hold numbers. Any other is an error only when it is read.

    It offers `frame["x"]`, `frame.x`, `len(frame)`, and `frame[["x", "z"]]` as a matrix.
    """

    _lacks_labels = True

    def __init__(
        self,
        faults: dict[Hashable, str | None],
        arrays: dict[Hashable, PyTree],
        tags: Mapping[Hashable, Tags] = {},  # which are no part of the pytree
    ) -> None:
        self._faults, self._arrays, self._tags = faults, arrays, tags

    @classmethod
    def of(cls, frame: Any, name: str) -> "Frame":
        faults: dict[Hashable, str | None] = {}
        arrays: dict[Hashable, PyTree] = {}
        tags: dict[Hashable, Tags] = {}
        for key, own in by_tidy_name(frame, repr(name)).items():
            what, column = f"The column {key!r} of {name!r}", frame[own]
            try:
                arrays[key] = as_data(column, what)
            except (TypeError, ValueError):
                faults[key] = _not_numbers(what, column)
            else:
                tags[key] = Tags.of(column, arrays[key])
                faults[key] = None if tags[key].categories is None else _CATEGORICAL
        if not arrays:  # so that it still knows its length
            faults[By(())], arrays[By(())] = None, to_device(np.zeros((len(frame), 0), bool))
        return cls(faults, arrays, tags)

    def _grouped(self, by: By) -> PyTree:
        return self._arrays.get(by)

    def _holds_labels(self, column: Hashable) -> bool:
        fault = self._faults.get(column)
        return fault == _CATEGORICAL or (fault is not None and not isinstance(fault, _Caution))

    def _with_grouping(self, by: By, groups: PyTree) -> "Frame":
        return Frame(self._faults | {by: None}, self._arrays | {by: groups}, self._tags)

    def _with_columns(self, names: Sequence[Hashable]) -> "Frame":
        """Just these, in this order, and its groupings."""
        keys = [*names, *(key for key in self._faults if isinstance(key, By))]
        arrays = {key: self._arrays[key] for key in keys if key in self._arrays}
        return Frame({key: self._faults[key] for key in keys}, arrays, self._tags)

    @property
    def columns(self) -> list[Hashable]:
        return [column for column in self._faults if not isinstance(column, By)]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.columns)

    def __getitem__(self, column: Any) -> Array:
        if isinstance(column, list):
            return jnp.stack([self[name] for name in column], -1)
        if (column := tidy(column)) not in self._faults:
            raise KeyError(f"The frame has no column {column!r}. It has {self.columns}.")
        if (fault := self._faults[column]) and not isinstance(fault, _Caution):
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
        return iter(self.columns)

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


@jax.tree_util.register_pytree_with_keys_class
class Columns(dict[Hashable, Any]):
    """A dict of columns that a model groups. One that holds labels is an error only if read."""

    def __init__(
        self,
        columns: Mapping[Hashable, Any],
        groupings: Mapping[By | Coded, PyTree] = {},
        tags: Mapping[Hashable, Tags] = {},
    ) -> None:
        super().__init__(columns)
        self.groupings, self._tags = groupings, tags

    @classmethod
    def of(cls, table: dict[Hashable, Any], name: str) -> "Columns":
        table = {key: table[own] for key, own in by_tidy_name(table, repr(name)).items()}
        columns, tags = {key: x for key, x in table.items() if is_column(x)}, {}
        rows, read = max(map(len, columns.values()), default=0), dict(table)
        for key, column in columns.items():
            what = f"The column {key!r} of {name!r}"
            try:
                read[key] = as_data(column, what)
            except (TypeError, ValueError):
                if len(column) == rows or not isinstance(column, list):
                    read[key] = Unreadable(_not_numbers(what, column))
            else:
                tags[key] = Tags.of(column, read[key])
        return cls(read, {Coded(key): None for key in tags if tags[key].categories}, tags)

    def __getitem__(self, key: Hashable) -> Any:
        if isinstance(column := super().__getitem__(tidy(key)), Unreadable):
            raise TypeError(column.reason)
        return column

    def _grouped(self, by: By) -> PyTree:
        return self.groupings.get(by)

    def _holds_labels(self, column: Hashable) -> bool:
        return isinstance(self.get(column), Unreadable) or Coded(column) in self.groupings

    def _with_grouping(self, by: By, groups: PyTree) -> "Columns":
        return Columns(self, {**self.groupings, by: groups}, self._tags)

    def tree_flatten_with_keys(self) -> tuple[Any, Hashable]:
        parts = [*self.items(), *self.groupings.items()]
        return [(jax.tree_util.DictKey(key), x) for key, x in parts], tuple(key for key, _ in parts)

    @classmethod
    def tree_unflatten(cls, keys: Any, children: Any) -> "Columns":
        parts = dict(zip(keys, children, strict=True))
        groupings = {key: parts.pop(key) for key in keys if isinstance(key, By | Coded)}
        return cls(parts, groupings)


def _not_numbers(what: str, column: Any) -> str:
    kind = column.dtype if hasattr(column, "dtype") else type(column[0]).__name__
    return (
        f"{what} must hold numbers, but has the type {kind}. Number labels with jp.groups, and turn"
        " dates into days. If it holds numbers as text, read the file with its own decimal mark,"
        " thousands separator and sign for a gap."
    )

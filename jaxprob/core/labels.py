"""Labels: numbering a column of them, matching them, and writing them down."""

import datetime
import numbers
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxprob.core import columns

Labels = tuple[Hashable, ...]


class Numbered(NamedTuple):
    codes: np.ndarray  # for each row, the place of its label, or -1 at a gap
    labels: Labels


def number(column: Any, what: str) -> Numbered:
    """The labels are sorted, or are a categorical's own, used or not."""
    if (own := categories_of(column)) is not None:
        return Numbered(np.asarray(columns.codes_of(column)), own)
    codes, found = _in_any_order(column, what)
    found = [_plain(label) for label in found]
    try:
        present = (i for i, label in enumerate(found) if not _is_gap(label))
        order = sorted(present, key=found.__getitem__)
    except TypeError:
        kinds = sorted({type(label).__name__ for label in found if not _is_gap(label)})
        raise TypeError(
            f"{what} holds labels that cannot be sorted, of the types {kinds}. Convert them to one"
            " type, or make the column categorical."
        ) from None
    places = np.full(len(found) + 1, -1)
    places[order] = np.arange(len(order))
    labels = tuple(found[i] for i in order)
    if len(set(labels)) < len(labels):
        raise ValueError(f"{what} holds times less than a microsecond apart. Round them.")
    return Numbered(places[codes], labels)


def categories_of(column: Any) -> Labels | None:
    """What the codes of a categorical column stand for."""
    match type(getattr(column, "dtype", None)).__name__:
        case "CategoricalDtype" | "Enum":
            return tuple(column.dtype.categories.to_list())
        case "Categorical":
            return tuple(column.drop_nulls().unique().cast(str).sort().to_list())
    return None


def combine(parts: Sequence[Numbered]) -> Numbered:
    """The combinations that occur, as tuples, in the order of the first part and then the next."""
    codes, first_rows = parts[0].codes.astype(np.int64), np.zeros(0, int)
    for part in parts[1:]:
        pairs = codes * len(part.labels) + part.codes
        _, first_rows, codes = np.unique(pairs, return_index=True, return_inverse=True)
    each = ([part.labels[code] for code in part.codes[first_rows].tolist()] for part in parts)
    return Numbered(codes, tuple(zip(*each, strict=True))) if parts[1:] else parts[0]


def places(labels: Iterable[Hashable], among: Labels) -> np.ndarray:
    """Where each label is among the others, or -1."""
    index = {_key(label): place for place, label in enumerate(among)}
    return np.array([index.get(_key(label), -1) for label in labels], np.int32)


def joined(first: Labels, second: Labels) -> Labels:
    """All of the first, and then what only the second has."""
    return first + tuple(second[i] for i in np.flatnonzero(places(second, first) < 0))


def union(first: Labels, second: Labels) -> Labels:
    """Sorted, unless one of the two has an order of its own."""
    if not is_sorted(first):
        return joined(first, second)
    both = joined(second, first)
    return tuple(sorted(both, key=_key)) if is_sorted(second) and _compare(both) else both


def is_sorted(labels: Labels) -> bool:
    return _compare(labels) and sorted(keys := list(map(_key, labels))) == keys


def kind_of(label: Hashable) -> str:
    """In words. Labels of two kinds are never equal."""
    if isinstance(label, tuple):
        return " with ".join(map(kind_of, label))
    if isinstance(label, datetime.date):
        return "times with a zone" if getattr(label, "tzinfo", None) else "dates"
    if isinstance(label, datetime.timedelta):
        return "durations"
    return "numbers" if isinstance(label, numbers.Real) else "text"


def text(label: Hashable) -> str:
    if isinstance(label, tuple):
        return ":".join(map(text, label))
    return str(label).removesuffix(" 00:00:00" if isinstance(label, datetime.datetime) else "")


def to_json(label: Hashable) -> Any:
    """A label of any other type than these is kept as its text, by which it is matched anyway."""
    if isinstance(label, tuple):
        return list(map(to_json, label))
    if isinstance(label, datetime.date):
        return {"time" if isinstance(label, datetime.datetime) else "date": label.isoformat()}
    if isinstance(label, datetime.timedelta):
        return {"microseconds": label // datetime.timedelta(microseconds=1)}
    return label if isinstance(label, str | int | float) else str(label)


def from_json(node: Any) -> Hashable:
    match node:
        case list():
            return tuple(map(from_json, node))
        case {"time": written}:
            return datetime.datetime.fromisoformat(written)
        case {"date": written}:
            return datetime.date.fromisoformat(written)
        case {"microseconds": count}:
            return datetime.timedelta(microseconds=count)
    return node


def _key(label: Hashable) -> Any:
    """Equal for one label as pandas, polars and a saved run give it."""
    if isinstance(label, str | int | float | datetime.datetime | datetime.timedelta):
        return label
    if isinstance(label, tuple):
        return tuple(map(_key, label))
    if isinstance(label, np.generic):
        return _key(_plain(label))
    if isinstance(label, datetime.date):
        return datetime.datetime.combine(label, datetime.time())
    return str(label)


def _compare(labels: Labels) -> bool:
    """Whether they are of one kind, and so have an order."""
    return len(set(map(kind_of, labels))) <= 1


def _in_any_order(column: Any, what: str) -> tuple[np.ndarray, Sequence[Any]]:
    """By hashing, in the column's own library where it has one."""
    if hasattr(type(column), "factorize"):  # pandas
        codes, found = column.factorize()
        return codes, found.to_numpy() if found.dtype.kind == "f" else found.tolist()
    if hasattr(type(column), "replace_strict"):  # polars
        found = column.drop_nulls().unique()
        codes = column.replace_strict(found, np.arange(len(found)), default=-1, return_dtype=int)
        return codes.to_numpy(), found.to_numpy() if found.dtype.is_float() else found.to_list()
    if not isinstance(column, list | tuple | np.ma.MaskedArray):
        column = np.asarray(column)
    if getattr(column, "ndim", 1) != 1:
        raise ValueError(f"{what} must have one label for each row, but has shape {column.shape}.")
    if type(column) is np.ndarray and column.dtype.kind in "biufmM":
        found, codes = np.unique(column, return_inverse=True)
        return codes, list(found)
    items = column.tolist() if isinstance(column, np.ndarray) else column
    try:
        index = {label: code for code, label in enumerate(dict.fromkeys(items))}
    except TypeError as error:
        raise TypeError(f"{what} must have one label for each row: {error}.") from None
    return np.fromiter(map(index.__getitem__, items), int, len(items)), list(index)


def _plain(label: Any) -> Any:
    if isinstance(label, np.datetime64 | np.timedelta64):
        is_fine = np.datetime_data(label.dtype)[0] == "ns"  # which Python would give as an int
        return (label.astype(f"{label.dtype.kind}8[us]") if is_fine else label).item()
    if isinstance(label, np.floating):
        return float(str(label))  # so that 0.1 is one label in either precision
    return label.item() if isinstance(label, np.generic) else label


def _is_gap(label: Any) -> bool:
    return label is None or type(label).__name__ == "NAType" or bool(label != label)

"""Labels: numbering a column of them, matching them, and writing them down."""

import collections
import datetime
import numbers
import unicodedata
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
    if (own := columns.categorical(column)) is not None:
        return Numbered(own.codes, tuple(map(_plain, own.categories)))
    codes, raw = _in_any_order(column, what)
    found = [_plain(label) for label in raw]
    present = [label for label in found if not _is_gap(label)]
    try:
        labels = tuple(sorted(set(present)))
    except TypeError:
        kinds = sorted({type(label).__name__ for label in present})
        raise TypeError(
            f"{what} holds labels that cannot be sorted, of the types {kinds}. Convert them to one"
            " type, or make the column categorical."
        ) from None
    if len(labels) < len(present) and isinstance(present[0], datetime.date | datetime.timedelta):
        raise ValueError(f"{what} holds times less than a microsecond apart. Round them.")
    index = {label: place for place, label in enumerate(labels)}
    moves = np.array([*(-1 if _is_gap(label) else index[label] for label in found), -1])
    return Numbered(moves[codes], labels)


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
    # A released fit may hold a label in several spellings, of which the tidy one is meant.
    index |= {label: place for place, label in enumerate(among) if isinstance(label, str)}
    return np.array([index.get(_key(label), -1) for label in labels], np.int32)


def respelled(labels: Labels, fitted: Labels) -> Labels:
    """With each unseen label as the fitted one that it resembles, if just one does."""
    unseen = np.flatnonzero(places(labels, fitted) < 0)
    if not unseen.size:
        return labels
    spellings, found = _by_loose_spelling(fitted), list(labels)
    for place in unseen:
        if len(alike := spellings.get(_loosely(labels[place]), [])) == 1:
            found[place] = alike[0]
    return tuple(found)


def recoded(column: Any, fitted: Labels, what: str) -> np.ndarray:
    """The codes that a column of labels has among the fitted ones. Plain numbers are codes."""
    if isinstance(column, str):
        return recoded([column], fitted, what).reshape(())
    codes, labels = number(column, what)
    if columns.categorical(column) is None and {*map(kind_of, labels)} - {*map(kind_of, fitted)}:
        return columns.to_numpy(column, what)
    moves = np.array([*places(respelled(labels, fitted), fitted), -1])
    if unseen := [labels[code] for code in np.unique(codes[(moves[codes] < 0) & (codes >= 0)])]:
        raise ValueError(
            f"{what} has {text(unseen[0])!r}, which the fit did not have among its categories,"
            f" {list(map(text, fitted))}."
        )
    return np.where(codes < 0, np.nan, moves[codes])


def lookalikes(labels: Labels) -> list[Hashable]:
    """The first few that differ in letter case, width or a final stop alone."""
    return next((alike for alike in _by_loose_spelling(labels).values() if len(alike) > 1), [])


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
        return _plain(label)
    if isinstance(label, tuple):
        return tuple(map(_key, label))
    if isinstance(label, np.generic):
        return _key(_plain(label))
    if isinstance(label, datetime.date):
        return datetime.datetime.combine(label, datetime.time())
    return str(label)


def _by_loose_spelling(labels: Labels) -> dict[Hashable, list[Hashable]]:
    spellings = collections.defaultdict(list)
    for label in labels:
        spellings[_loosely(label)].append(label)
    return spellings


def _loosely(label: Hashable) -> Hashable:
    if isinstance(label, tuple):
        return tuple(map(_loosely, label))
    if not isinstance(label, str):
        return _key(label)
    return " ".join(unicodedata.normalize("NFKC", label).casefold().removesuffix(".").split())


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
    if isinstance(label, str):
        return columns.tidy(str(label))
    if isinstance(label, datetime.datetime) and label.tzinfo is not None:
        # In a zone whose clocks go back, Python takes an hour and its repeat for equal.
        return label.astimezone(datetime.timezone(label.utcoffset() or datetime.timedelta()))
    if isinstance(label, np.datetime64 | np.timedelta64):
        is_fine = np.datetime_data(label.dtype)[0] == "ns"  # which Python would give as an int
        return (label.astype(f"{label.dtype.kind}8[us]") if is_fine else label).item()
    if isinstance(label, np.floating):
        return float(str(label))  # so that 0.1 is one label in either precision
    return label.item() if isinstance(label, np.generic) else label


def _is_gap(label: Any) -> bool:
    if label is None or type(label).__name__ == "NAType":
        return True
    return label == "" if isinstance(label, str) else bool(label != label)

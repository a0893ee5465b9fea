"""Lists and the columns of pandas and polars as NumPy arrays, with neither library imported."""

import datetime
import decimal
import numbers
import unicodedata
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

Names = tuple[Hashable, ...]

# What editors and spreadsheets put into text unseen. The last is the byte order mark.
_SPACES = str.maketrans(
    "\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}",
    "  ",
    "\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}",
)


class Categorical(NamedTuple):
    codes: np.ndarray  # with -1 at its gaps
    categories: Names
    is_ordered: bool


def tidy(name: Any) -> Any:
    """A label or a column's name, stripped and in Unicode's composed form if it is text."""
    if isinstance(name, tuple):
        return tuple(map(tidy, name))
    if not isinstance(name, str):
        return name
    if name.isascii():
        return name.strip()
    return unicodedata.normalize("NFC", name.translate(_SPACES).strip())


def is_frame(value: Any) -> bool:
    return hasattr(type(value), "columns") and hasattr(type(value), "to_numpy")


def by_tidy_name(table: Any, what: str) -> dict[Hashable, Hashable]:
    """For each column of a frame or a mapping, the name that it has there."""
    own = list(table.columns if hasattr(type(table), "columns") else table)
    names = {tidy(name): name for name in own}
    if len(names) < len(own):
        raise ValueError(f"The columns of {what} must differ, but are {own}.")
    return names


def to_numpy(value: Any, name: str) -> np.ndarray:
    """With any kind of gap as NaN, and categories as their codes."""
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        return np.ma.filled(value.astype(np.result_type(value.dtype, np.float32)), np.nan)
    if (found := categorical(value)) is not None:
        codes = found.codes
        return np.where(codes < 0, np.nan, codes) if (codes < 0).any() else codes
    kind = type(getattr(value, "dtype", None)).__name__
    if kind in ("String", "StringDtype"):  # copying them out only to refuse them is slow
        raise not_numbers(value, name)
    if kind in ("Int128", "UInt128"):
        value = value.cast(float)  # NumPy has no such type, and polars would panic
    if is_frame(value) and any(categorical(value[x]) for x in by_tidy_name(value, name).values()):
        return np.stack([to_numpy(value[column], name) for column in value.columns], -1)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array, but its rows differ.") from error
    if array.dtype.kind in "mMSU" or value is None:
        raise not_numbers(value, name)
    if array.dtype != object:
        return array
    if any(isinstance(item, str | datetime.date) for item in array.flat[:100]):
        raise not_numbers(value, name)
    items = [np.nan if item is None or repr(item) == "<NA>" else item for item in array.flat]
    if not all(isinstance(item, numbers.Real | np.bool_ | decimal.Decimal) for item in items):
        raise not_numbers(value, name)
    return np.array(items, float).reshape(array.shape)


def names_of(value: Any) -> Names | None:
    """Those of a frame's columns, unless they are only numbered. Anything else has none."""
    names = tidy(tuple(value.columns)) if hasattr(type(value), "columns") else ()
    return names if any(isinstance(name, str) for name in names) else None


def in_order(value: Any, names: Names | None, what: str) -> Any:
    """The columns of a frame, or the entries of one named row, that have these names.

    Without names, position is all there is.
    """
    if names is None:
        return value
    is_row = hasattr(type(value), "iloc") and value.ndim == 1 and value.name not in names
    is_row = is_row and any(isinstance(name, str) for name in value.index)
    if is_row := is_row and (len(names) > 1 or list(value.index) == list(names)):
        value = value.to_frame().T.infer_objects()
    if names_of(value) is None:
        return value
    own, names = by_tidy_name(value, what), tidy(names)
    if lacking := [name for name in names if name not in own]:
        raise ValueError(
            f"{what} must have the columns of the fit, {list(names)}, but lacks {lacking}. It has"
            f" {list(own)}. Rename those, or pass an array to go by position."
        )
    value = value[[own[name] for name in names]]
    return value.iloc[0] if is_row else value


def not_numbers(value: Any, name: str) -> TypeError:
    if isinstance(getattr(value, "name", None), str) and hasattr(value, "dtype"):
        return TypeError(
            f"{name} must hold numbers, but the column {value.name!r} has the type {value.dtype}."
            " Convert it: make labels categorical, and turn dates into days since some start."
        )
    return TypeError(f"{name} must be a real number or an array of them, but is {value!r:.80}.")


def categorical(value: Any) -> Categorical | None:
    """Of a categorical column. Categories that differ only by what `tidy` removes are one."""
    if (found := _as_the_library_has_it(value)) is None:
        return None
    tidied = tidy(found.categories)
    if tidied == found.categories and "" not in tidied:
        return found
    categories = [name for name in dict.fromkeys(tidied) if name != ""]
    is_text = all(isinstance(name, str) for name in tidied)
    if is_text and not found.is_ordered and sorted(found.categories) == list(found.categories):  # type: ignore[type-var]
        categories.sort()
    places = {name: place for place, name in enumerate(categories)}
    codes = np.array([*(places.get(name, -1) for name in tidied), -1], np.int32)[found.codes]
    return Categorical(codes, tuple(categories), found.is_ordered)


def _as_the_library_has_it(value: Any) -> Categorical | None:
    dtype: Any = getattr(value, "dtype", None)
    match type(dtype).__name__:
        case "CategoricalDtype":  # pandas
            codes = np.asarray(getattr(value, "cat", value).codes, np.int32)
            return Categorical(codes, tuple(dtype.categories.to_list()), bool(dtype.ordered))
        case "ArrowDtype" if hasattr(dtype.pyarrow_dtype, "index_type"):  # a dictionary
            return _as_the_library_has_it(
                getattr(value, "array", value).__arrow_array__().to_pandas()
            )
        case "Enum":  # polars
            codes = np.asarray(value.to_physical().cast(int).fill_null(-1))
            return Categorical(codes, tuple(dtype.categories.to_list()), True)
        case "Categorical":
            # Its own codes come from a pool for the whole process, so they depend on other columns.
            found = value.drop_nulls().unique()  # ranking every row instead takes ten times as long
            ranks = found.cast(str).rank("dense").cast(int) - 1
            pooled = value.to_physical().cast(int)
            codes = np.asarray(pooled.replace_strict(found.to_physical(), ranks, default=-1))
            return Categorical(codes, tuple(found.cast(str).sort().to_list()), False)
    return None

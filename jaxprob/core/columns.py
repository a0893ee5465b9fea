"""Lists and the columns of pandas and polars as NumPy arrays, with neither library imported."""

import datetime
import decimal
import numbers
from collections.abc import Hashable
from typing import Any

import numpy as np

Names = tuple[Hashable, ...]


def to_numpy(value: Any, name: str) -> np.ndarray:
    """With any kind of gap as NaN, and categories as their codes."""
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        return np.ma.filled(value.astype(np.result_type(value.dtype, np.float32)), np.nan)
    if (codes := codes_of(value)) is not None:
        return np.where(codes < 0, np.nan, codes) if (codes < 0).any() else codes
    kind = type(getattr(value, "dtype", None)).__name__
    if kind in ("String", "StringDtype"):  # copying them out only to refuse them is slow
        raise not_numbers(value, name)
    if kind in ("Int128", "UInt128"):
        value = value.cast(float)  # NumPy has no such type, and polars would panic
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
    names = tuple(value.columns) if hasattr(type(value), "columns") else ()
    return names if any(isinstance(name, str) for name in names) else None


def in_order(value: Any, names: Names | None, what: str) -> Any:
    """The columns of a frame that have these names. Without names, position is all there is."""
    found = names_of(value)
    if names is None or found is None:
        return value
    if lacking := [name for name in names if name not in found]:
        raise ValueError(
            f"{what} must have the columns of the fit, {list(names)}, but lacks {lacking}. Rename"
            " its own, or pass an array to go by position."
        )
    return value if found == names else value[list(names)]


def not_numbers(value: Any, name: str) -> TypeError:
    if isinstance(getattr(value, "name", None), str) and hasattr(value, "dtype"):
        return TypeError(
            f"{name} must hold numbers, but the column {value.name!r} has the type {value.dtype}."
            " Convert it: make labels categorical, and turn dates into days since some start."
        )
    return TypeError(f"{name} must be a real number or an array of them, but is {value!r:.80}.")


def codes_of(value: Any) -> np.ndarray | None:
    """Those of a categorical column, with -1 at its gaps."""
    match type(getattr(value, "dtype", None)).__name__:
        case "CategoricalDtype":  # pandas
            return np.asarray(getattr(value, "cat", value).codes, np.int32)
        case "Enum":  # polars
            return np.asarray(value.to_physical().cast(int).fill_null(-1))
        case "Categorical":
            # Its own codes come from a pool for the whole process, so they depend on other columns.
            found = value.drop_nulls().unique()  # ranking every row instead takes ten times as long
            ranks = found.cast(str).rank("dense").cast(int) - 1
            pooled = value.to_physical().cast(int)
            return np.asarray(pooled.replace_strict(found.to_physical(), ranks, default=-1))
    return None

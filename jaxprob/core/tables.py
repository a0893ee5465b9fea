"""How a table of the user's was laid out, so that a later one is read in the same way."""

from typing import Any

import numpy as np

from jaxprob.core import columns, labels
from jaxprob.core.columns import Names
from jaxprob.core.labels import Labels

Categories = tuple[Labels | None, ...]  # for each column


def categories_in(table: Any) -> Categories | None:
    """Of a frame, or of a single column. None if none is categorical."""
    each = [table[name] for name in table.columns] if columns.is_frame(table) else [table]
    found = tuple(x and x.categories for x in map(columns.categorical, each))
    return found if any(found) else None


def arranged(value: Any, names: Names | None, categories: Categories | None, what: str) -> Any:
    """With these columns in this order, and labels as their codes. An array is read by position."""
    value = columns.in_order(value, names, what)
    if categories is None:
        return value
    if columns.is_frame(value) and len(value.columns) == len(categories):
        return _coded([value[name] for name in value.columns], categories, what)
    is_column = isinstance(value, str) or hasattr(type(value), "to_numpy")
    if is_column and len(categories) == 1 and categories[0]:
        return labels.recoded(value, categories[0], what)
    if is_column and hasattr(value, "iloc") and names and len(value) == len(names):  # one row
        return _coded([[item] for item in value], categories, what)[0]
    return value


def _coded(each: list[Any], categories: Categories, what: str) -> np.ndarray:
    pairs = zip(each, categories, strict=True)
    return np.stack(
        [labels.recoded(x, own, what) if own else columns.to_numpy(x, what) for x, own in pairs], -1
    )

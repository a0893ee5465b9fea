"""Data that says which row or column is which: it is matched by those labels, not by position."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from jax import Array

from jaxprob.core import labels as labelling
from jaxprob.core.arrays import is_traced, to_device
from jaxprob.core.columns import Names, tidy
from jaxprob.core.display import listing
from jaxprob.core.host import array_module, on_host
from jaxprob.core.labels import Labels
from jaxprob.models.data.arguments import Arguments
from jaxprob.models.data.groups import Groups, recoded
from jaxprob.models.data.tags import Tags


def places_in_index(index: Any, name: str, labels: Labels, what: str) -> np.ndarray | None:
    """Where each of a grouping's labels is in a pandas index. None if it holds something else."""
    if index is None or (own := _labels_in(index, name, labels)) is None:
        return None
    return _places(own, name, labels, f"{what} is matched by its index", what)


def places_in_columns(
    columns: Names | None, name: str, labels: Labels, what: str
) -> np.ndarray | None:
    """The same, for the columns of a wide table. polars names them all with text."""
    if columns is None:
        return None
    for written in labels, tuple(map(labelling.text, labels)):
        is_numbered = columns == tuple(range(len(columns))) and set(columns) != set(written)
        if not is_numbered and (labelling.places(columns, written) >= 0).any():
            return _places(columns, name, written, f"{what} is matched by its columns", what)
    return None


def taken(array: Array, places: np.ndarray, axis: int = 0) -> Array:
    """In NumPy where it can be, which compiles nothing."""
    array = on_host(array)
    return to_device(array_module(array).take(array, places, axis))


def with_categories(array: Array, tags: Tags, fitted: Labels, what: str) -> Array:
    """The codes that a column would have under the fit's categories."""
    if is_traced(array) or tags.categories == fitted:
        return array
    if tags.categories is None:  # plain numbers are labels if the fit's were numbers, or else codes
        own, codes = np.unique(values := np.asarray(array), return_inverse=True)
        present = tuple(own[own == own].tolist())
        if labelling.joined(fitted, present) != fitted:
            return array
        codes = np.where(values == values, codes.reshape(values.shape), values).astype(values.dtype)
        return recoded(to_device(codes), present, fitted)
    spelled, used = labelling.respelled(tags.categories, fitted), np.unique(np.asarray(array))
    present = tuple(spelled[int(code)] for code in used[used == used])
    if unseen := labelling.joined(fitted, present)[len(fitted) :]:
        raise ValueError(
            f"{what} has {listing(map(labelling.text, unseen))}, which the fit did not have among"
            f" its categories, {listing(map(labelling.text, fitted))}. To draw new groups afresh,"
            " number them with jp.groups, and give that as the shape= of their site. To go by"
            " position, pass dict(run.draws)."
        )
    return recoded(array, spelled, fitted)


def by_labels(arguments: Arguments) -> Arguments:
    """With each argument that is labelled by the groups of a grouping in that grouping's order."""
    groupings, tables = arguments.groupings_by_array(), arguments.tables()
    grouped_tables = {tables.get(name, name) for name in groupings}
    changed = {}
    for name, array in arguments.by_name.items() if groupings else ():
        tags, what = arguments.tags_of(name), f"The argument {tables.get(name, name)!r}"
        if tables.get(name, name) in grouped_tables or _has_rows(tags.index, arguments, groupings):
            continue
        for found in groupings.values():
            places = places_in_index(tags.index, found.name, found.labels, what)
            if places is not None:
                _require_no_doubt(tags.index, places, found, what)
                wide = None if tags.wide is None else tags.wide[places]
                changed[name] = (
                    taken(array, places),
                    tags.replace(index=None, is_by_label=True, wide=wide),
                )
                break

    wide_tables = {}
    for name, columns in arguments.columns_by_frame().items():
        for found in groupings.values() if name not in grouped_tables else ():
            places = labelling.places(found.labels, columns)
            if len(columns) == len(found) and (places >= 0).all():
                wide_tables[name] = tuple(columns[place] for place in places)
    return arguments.with_arrays(changed).with_columns(wide_tables)


def require_one_order(arguments: Arguments, data: Mapping[str, Any] = {}) -> None:
    """`data` has the indices of observations, which are compared with those of the arguments."""
    tables = arguments.tables()
    found = ((tables.get(name, name), arguments.tags_of(name).index) for name in arguments.names)
    indices = {f"the argument {name!r}": index for name, index in found if index is not None}
    if data:
        for what, index in data.items():
            if index is not None and not any(map(index.equals, indices.values())):
                for other in indices.items():
                    require_same_order([(what, index), other])
        require_same_order(data.items())
        return
    # Tables that are both grouped are lined up by their codes.
    grouped = {f"the argument {tables.get(n, n)!r}" for n in arguments.groupings_by_array()}
    for first, second in itertools.combinations(indices.items(), 2):
        if not {first[0], second[0]} <= grouped:
            require_same_order([second, first])


def require_same_order(indices: Iterable[tuple[str, Any]]) -> None:
    """pandas would align these by their index, and JAX by position, so neither is assumed."""
    known = [(what, index) for what, index in indices if index is not None]
    for (what, index), (other, own) in itertools.combinations(known, 2):
        if _is_reordering(index, own):
            raise ValueError(
                f"The index of {what} holds the same labels as that of {other}, in another order."
                " To match the rows by label, reorder it with .loc[other.index]. To match them by"
                " position, pass its .to_numpy()."
            )


def _is_reordering(first: Any, second: Any) -> bool:
    if len(first) != len(second) or first.nlevels != second.nlevels or first.equals(second):
        return False
    if first.is_unique and second.is_unique:
        return bool((first.get_indexer(second) >= 0).all())
    return bool(first.value_counts().to_dict() == second.value_counts().to_dict())


def _has_rows(index: Any, arguments: Arguments, groupings: Mapping[str, Groups]) -> bool:
    """Whether it runs over the rows of a table, whatever its labels are."""
    if index is None or index.has_duplicates:
        return True
    others = (arguments.tags_of(name).index for name in groupings)
    return any(other is not None and index.equals(other) for other in others)


def _require_no_doubt(index: Any, places: np.ndarray, found: Groups, what: str) -> None:
    """With one row for each group, a series in the order of the rows could be meant for either."""
    rows = np.arange(len(index))
    if is_traced(found.codes) or found.codes.shape != rows.shape or np.array_equal(places, rows):
        return
    if np.array_equal(places[np.asarray(found.codes)], rows):
        raise ValueError(
            f"{what} has the labels of {found.name!r} as its index, in the order of the table's"
            " rows, so it could be meant for the rows or for the groups. For the rows, pass its"
            " .to_numpy(). For the groups, put it in the order of their labels."
        )


def _labels_in(index: Any, name: str, labels: Labels) -> Labels | None:
    """Whole numbers may only count the rows, unless the index has the grouping's name."""
    levels, columns = [str(tidy(level)) for level in index.names], name.split(":")
    if index.nlevels > 1 and sorted(levels) == sorted(columns):
        return tuple(index.reorder_levels([levels.index(column) for column in columns]))
    if index.nlevels == 1:
        index = index.get_level_values(0)
    if ":".join(levels) == name:
        return tuple(index)
    if index.dtype.kind in "iu":
        return None
    own = labelling.respelled(tuple(index), labels)
    return own if (labelling.places(own, labels) >= 0).any() else None


def _places(own: Labels, name: str, labels: Labels, how: str, what: str) -> np.ndarray:
    own = labelling.respelled(own, labels)
    last = labelling.places(tidy(own), tidy(own))
    if repeated := [own[i] for i in np.unique(last[last != np.arange(len(own))])]:
        raise ValueError(
            f"{what} must have one value for each {name}, but its {how.split()[-1]} repeats"
            f" {listing(map(labelling.text, repeated))}."
        )
    places = labelling.places(labels, own)
    if (places < 0).any():
        lacking = (labelling.text(labels[i]) for i in np.flatnonzero(places < 0))
        raise ValueError(
            f"{how}, which lacks {listing(lacking)}. It has {listing(map(labelling.text, own))}."
        )
    return places

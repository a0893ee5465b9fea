"""The groups into which the labels of some columns divide a table's rows."""

import functools
from collections.abc import Hashable, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core import labels as labelling
from jaxprob.core.arrays import to_device
from jaxprob.core.columns import by_tidy_name, categorical, is_frame, tidy
from jaxprob.core.display import listing
from jaxprob.core.host import array_module, on_host
from jaxprob.core.inputs import NeedsValues, read
from jaxprob.core.labels import Labels, Numbered
from jaxprob.core.pytree import Pytree, static
from jaxprob.models.data.frame import By, Columns, Frame, Unreadable
from jaxprob.models.data.tags import Tags, index_of


class Groups(Pytree):
    """What `jp.groups` returns. Its length is the number of groups.

    `jp.Groups(codes, labels, name)` labels an axis of a sub-model's own, in `dims=`.

    Attributes:
        codes: For each row, the number of its group, from 0.
        labels: A tuple with the label of each group.
        name: That of the column, or of the columns with colons between them.
    """

    codes: Array
    labels: Labels = static()
    name: str = static()

    _tags: ClassVar[Tags] = Tags()  # of the column, for as long as JAX has not rebuilt this

    def __len__(self) -> int:
        return len(self.labels)

    def _brief(self) -> str:
        return f"<{len(self)} groups by {self.name}: {listing(map(labelling.text, self.labels))}>"


def groups(frame: Any, *columns: Hashable, shared: Any = ()) -> Groups:
    """Number the rows of a pandas or polars frame, or of a dict of columns, by their labels.

    Labels may be strings, numbers or dates. They are sorted, or in a categorical's own order.
    Several columns give the combinations that occur, as tuples. `codes` has the shape `(rows,)`.

    It works inside a model and outside. As a site's `shape=` it stands for its size, and as its
    `dims=` for its name. Either labels that axis in summaries, in ArviZ and for `jp.predict`.
    Frames that one model groups by the same columns share their labels.

    `shared` names other columns, whose labels count too. So with `groups(df, "home",
    shared="away")` and `groups(df, "away", shared="home")`, the codes of both columns index one
    site.

    >>> county = jp.groups({"county": ["Lake", "Cook", "Lake"]}, "county")
    >>> print(county.labels, county.codes, len(county))
    ('Cook', 'Lake') [1 0 1] 2
    """
    if not (is_frame(frame) or isinstance(frame, Frame | Mapping)):
        raise TypeError(
            "groups takes a data frame or a dict of columns, and then their names, as in"
            f" jp.groups(df, 'county'), but was given a {type(frame).__name__}."
        )
    if not columns or any(isinstance(column, list) for column in columns):
        raise TypeError("Name each column to group by, as in jp.groups(df, 'state', 'year').")
    others = tuple(shared) if isinstance(shared, list | tuple) else (shared,)
    if others and len(columns) > 1:
        raise TypeError(f"shared= needs one column to group by, but there are {list(columns)}.")
    by, own = By(tidy(columns), tidy(others)), by_tidy_name(frame, "the frame")
    if lacking := [name for name in by.columns + by.shared if name not in own]:
        raise KeyError(f"The frame has no column {lacking[0]!r} to group by. It has {list(own)}.")
    if isinstance(frame, Frame | Columns):
        return _ask_for_labels(frame, by) if (found := frame._grouped(by)) is None else found
    given = {name: frame[own[name]] for name in by.columns + by.shared}
    if any(map(_has_lost_its_labels, given.values())):
        return _ask_for_labels(frame, by)

    parts = {name: _number(column, name) for name, column in given.items()}
    if len(lengths := {len(part.codes) for part in parts.values()}) > 1:
        raise ValueError(f"The columns {list(parts)} must be equally long, not {lengths}.")
    codes, labels = labelling.combine([parts[name] for name in by.columns])
    if by.shared:  # in an order that does not depend on which of the columns is numbered
        each = (parts[name].labels for name in sorted(parts, key=str))
        labels, before = functools.reduce(labelling.union, each), labels
        codes = labelling.places(before, labels)[codes]
    found = Groups(to_device(codes, jnp.result_type(int)), labels, str(by))
    return found._with(_tags=_tags_of([given[name] for name in by.columns]))


def holds_labels(frame: Any, column: Hashable) -> bool:
    """Whether a column of a frame or a dict is categorical, or holds anything but numbers.

    It works inside a model and outside, so that a sub-model can choose between `groups` and
    numbers.

    >>> table = {"county": ["Lake", "Cook"], "floor": [0, 1]}
    >>> jp.holds_labels(table, "county"), jp.holds_labels(table, "floor")
    (True, False)
    """
    own, column = by_tidy_name(frame, "the frame"), tidy(column)
    if column not in own:
        raise KeyError(f"The frame has no column {column!r}. It has {list(own)}.")
    if isinstance(frame, Frame | Columns):
        return frame._holds_labels(column)
    try:
        read(frame[own[column]], "")
    except TypeError:
        return True
    return categorical(frame[own[column]]) is not None


def _tags_of(columns: list[Any]) -> Tags:
    """The user has chosen the labels of a categorical, and may have given their order."""
    found = [categorical(column) for column in columns]
    is_ordered = all(x and x.is_ordered for x in found)
    return Tags(index_of(columns[0]), is_ordered=is_ordered, has_chosen_labels=all(found))


def recoded(codes: Array, old: Labels, new: Labels) -> Array:
    """The codes of the same labels in another list of them. A gap stays one."""
    codes, places = on_host(codes), labelling.places(old, new)
    xp = array_module(codes)
    found = xp.asarray(places)[xp.nan_to_num(codes).astype(int)]
    return to_device(xp.where(codes == codes, found, codes), codes.dtype)


def _has_lost_its_labels(column: Any) -> bool:
    return isinstance(column, Unreadable | jax.core.Tracer)


def _ask_for_labels(frame: Any, by: By) -> Groups:
    raise NeedsValues(
        f"jp.groups cannot see the labels of {str(by)!r}, since this frame is traced. Give the"
        " model the frame itself, outside jit, and call jp.groups on it before anything else."
        " Or call jp.groups outside, and pass its result in.",
        frame,
        by,
    )


def _number(column: Any, name: Hashable) -> Numbered:
    numbered = labelling.number(column, f"The column {name!r}")
    if len(gaps := np.flatnonzero(numbered.codes < 0)):
        row = int(gaps[0])
        own = column.index[row] if hasattr(column, "iloc") else row
        index = "" if str(own) == str(row) else f", whose index is {own}"
        more = f" (and in {len(gaps) - 1} more)" if len(gaps) > 1 else ""
        raise ValueError(
            f"The column {name!r} has a gap in row {row}{index}{more}, which therefore has no"
            " group. Drop those rows, or give them a label of their own."
        )
    return numbered

"""Arrays, tables and warnings as people read them, in a terminal and in a notebook."""

import contextlib
import html
import inspect
import itertools
import os
import traceback
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

_MOST_SHOWN = 9  # numbers of one array
_MOST_LISTED = 5  # names
_OWN_FILES = os.path.dirname(os.path.dirname(__file__)) + os.sep, contextlib.__file__


def warn(message: str) -> None:
    """Issue a warning at the line that called jaxprob."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(inspect.currentframe()))
    own = list(itertools.takewhile(lambda file: file.startswith(_OWN_FILES), files))
    warnings.warn(message, stacklevel=len(own) + 1)


def listing(names: Iterable[str]) -> str:
    """The first few, quoted."""
    names = list(names)
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(map(repr, names[:_MOST_LISTED])) + more


def brief(value: Any) -> str:
    """`repr`, with a small array as its numbers, and any other as its dtype and shape."""
    if isinstance(value, dict) and not isinstance(value, Tabular):
        return "{" + ", ".join(f"{key!r}: {brief(item)}" for key, item in value.items()) + "}"
    if type(value) in (list, tuple):
        items = ", ".join(map(brief, value))
        return f"[{items}]" if type(value) is list else f"({items}{',' * (len(value) == 1)})"
    if not isinstance(value, jax.Array | np.ndarray):
        return value._brief() if hasattr(type(value), "_brief") else repr(value)
    if isinstance(value, jax.core.Tracer):
        return f"<traced {value.dtype}{list(value.shape)}>"
    is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
    if value.size > _MOST_SHOWN or is_key or not getattr(value, "is_fully_addressable", True):
        return f"<{value.dtype}{list(value.shape)}>"
    return _numbers(np.asarray(value).tolist())


def _numbers(nested: Any) -> str:
    if isinstance(nested, list):
        return f"[{', '.join(map(_numbers, nested))}]"
    return f"{nested:.6g}" if isinstance(nested, float) else str(nested)


class Table(NamedTuple):
    """Its first row is the header. Every string in it is escaped for HTML."""

    rows: Sequence[Sequence[str]]
    title: str = ""
    notes: Sequence[str] = ()
    is_numeric: bool = False  # which sets all columns but the first flush right

    def text(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.rows, strict=True)]
        pad = str.rjust if self.is_numeric else str.ljust
        lines = (
            "  ".join([label.ljust(widths[0]), *map(pad, cells, widths[1:])]).rstrip()
            for label, *cells in self.rows
        )
        return "\n".join(filter(None, [self.title, *lines, *self.notes]))

    def html(self) -> str:
        def row(cells: Sequence[str], tag: str) -> str:
            sides = ["left", *["right" if self.is_numeric else "left"] * (len(cells) - 1)]
            return "<tr>{}</tr>".format(
                "".join(
                    f'<{tag} style="text-align: {side}">{html.escape(cell)}</{tag}>'
                    for cell, side in zip(cells, sides, strict=True)
                )
            )

        title = f"<p><strong>{html.escape(self.title)}</strong></p>" if self.title else ""
        head, body = row(self.rows[0], "th"), "".join(row(cells, "td") for cells in self.rows[1:])
        table = f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)
        return f"<div>{title}{table}{notes}</div>"


class Tabular:
    """A mixin for what prints as a table."""

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def _table(self) -> Table:
        raise NotImplementedError

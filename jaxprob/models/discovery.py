"""What a model needs of its arguments besides their numbers: labels, and the edges of graphs.

Those decide shapes, so they must be static. But making every column static would compile anew for
all new data. So a model is traced as it is built, and asks for what it needs by `NeedsValues`.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jaxprob.core.arrays import is_traced
from jaxprob.core.columns import is_frame
from jaxprob.core.frozen import Frozen
from jaxprob.core.inputs import NeedsValues
from jaxprob.models.data import alignment
from jaxprob.models.data.arguments import Arguments, is_number_list, path_name
from jaxprob.models.data.frame import By, Columns, Frame, is_column
from jaxprob.models.data.groups import groups
from jaxprob.models.outline import Outline
from jaxprob.models.protocol import Chooser
from jaxprob.models.series import with_every_step
from jaxprob.models.trace import Trace

Values = dict[str, Any]
Run = Callable[[Values, Chooser], Trace]


def read_arguments(values: Values, run: Run) -> Arguments:
    """`run` runs the model function on such values."""
    given = _by_name(values)
    tables = {name: node for name, node in given.items() if is_frame(node) or _is_table(node)}
    if not tables and not any(map(_may_be_edges, given.values())):
        return _lined_up(Arguments.of(values), run)
    read: dict[str, Frame | Columns | Frozen] = {
        name: Frame.of(table, name) if is_frame(table) else Columns.of(table, name)
        for name, table in tables.items()
    }
    frozen = [name for name, node in given.items() if _are_pairs_of_text(node)]

    def arguments(for_a_trial: bool) -> Arguments:
        def choose(path: jax.tree_util.KeyPath, node: Any) -> Any:
            new = read.get(path_name(path), node)
            if isinstance(new, Columns) and not new.groupings:  # it stays the dict that it was
                return dict(new) if for_a_trial else node
            return new

        chosen = jax.tree.map_with_path(choose, values, is_leaf=_stops_within(values))
        return Arguments.of(chosen, frozen)

    while request := _first_request(arguments(True), run):
        name, by = request
        table = read.get(name)
        if by is None and isinstance(table, Frame | Columns):
            read[name] = _frozen_rows(tables[name])
        elif by is None and name not in frozen:
            frozen.append(name)
        elif by and isinstance(table, Frame | Columns) and table._grouped(by) is None:
            read[name] = table._with_grouping(
                by, groups(tables[name], *by.columns, shared=by.shared)
            )
        else:
            break
    return _lined_up(arguments(False), run)


def _lined_up(arguments: Arguments, run: Run) -> Arguments:
    """With labels shared between tables, a series' steps filled in, and data in their order."""
    arguments = arguments.with_shared_labels()

    def outline_of(arguments: Arguments) -> Outline:
        found = []

        def trial(traced: Arguments) -> None:
            found.append(Outline.of(lambda choose: run(traced.unpack(), choose)))

        jax.eval_shape(trial, alignment.by_labels(arguments))
        return found[0]

    arguments = alignment.by_labels(with_every_step(arguments, outline_of))
    alignment.require_one_order(arguments)
    return arguments


def _first_request(arguments: Arguments, run: Run) -> tuple[str, By | None] | None:
    """The argument of which the model asks more, and the columns by which it groups it, if so."""
    names: dict[int, str] = {}

    def trial(traced: Arguments) -> None:
        values = traced.unpack()
        located = jax.tree.leaves_with_path(values, lambda x: x is not values and _is_flat(x))
        names.update((id(node), path_name(path)) for path, node in located)
        trios = zip(arguments.arrays, traced.arrays, traced.names, strict=True)
        names.update((id(x), name) for own, x, name in trios if not is_traced(own))
        Outline.of(lambda choose: run(values, choose))

    try:
        jax.eval_shape(trial, arguments)
    except NeedsValues as request:
        name = names.get(id(request.subject))
        return None if name is None else (name, request.detail)
    except Exception:  # a model that is broken says so when it is run, and can still be printed
        return None
    return None


def _frozen_rows(table: Any) -> Frozen:
    columns = table.values() if isinstance(table, Mapping) else (table[x] for x in table.columns)
    return Frozen(np.array([np.asarray(column).tolist() for column in columns]).T)


def _by_name(values: Values) -> Values:
    located = jax.tree.leaves_with_path(values, _stops_within(values))
    return {path_name(path): node for path, node in located}


def _stops_within(values: Values) -> Callable[[Any], bool]:
    def is_whole(node: Any) -> bool:
        is_table = isinstance(node, Frame | Columns) or (node is not values and _is_table(node))
        return is_table or is_column(node) or _may_be_edges(node)

    return is_whole


def _is_flat(node: Any) -> bool:
    """Whether it is a table, or a dict that holds none."""
    if type(node) is not dict:
        return isinstance(node, Frame | Columns)
    return not any(isinstance(x, Mapping | Frame) or is_frame(x) for x in node.values())


def _is_table(node: Any) -> bool:
    """Whether it is a dict of columns."""
    return type(node) is dict and _is_flat(node) and any(map(is_column, node.values()))


def _may_be_edges(node: Any) -> bool:
    if isinstance(node, list):
        return bool(node) and is_number_list(node[0]) and len(node[0]) == 2
    is_array = isinstance(node, np.ndarray | jax.Array) and not is_traced(node)
    return is_array and node.shape[1:] == (2,)


def _are_pairs_of_text(node: Any) -> bool:
    is_array = isinstance(node, np.ndarray) and _may_be_edges(node)
    return is_array and isinstance(next(node.flat, None), str)

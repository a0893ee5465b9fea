"""Arbitrary Python values as a pytree: arrays and floats are leaves, and the rest is static."""

import functools
import numbers
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core import labels as labelling
from jaxprob.core.arrays import PyTree, gathered, has_gaps
from jaxprob.core.columns import Names, is_frame
from jaxprob.core.frozen import Frozen
from jaxprob.core.inputs import as_data
from jaxprob.core.labels import Labels
from jaxprob.core.pytree import Pytree, static
from jaxprob.models.data.frame import Columns, Frame
from jaxprob.models.data.groups import Groups, recoded
from jaxprob.models.data.tags import Tags


class Arguments(Pytree):
    arrays: tuple[Array, ...]
    names: tuple[str, ...] = static()  # one for each array, for error messages
    others: tuple[tuple[int, type, Any], ...] = static()  # position, type (1 == True), value
    structure: jax.tree_util.PyTreeDef = static()

    # What came with each array, by its name. Tags serve concrete data, and are no part of the
    # pytree, where other ones would cause a compilation. A tree that JAX has rebuilt has None.
    tags: ClassVar[Mapping[str, Tags] | None] = None

    @classmethod
    def of(cls, values: dict[str, Any], frozen: Collection[str] = ()) -> "Arguments":
        """`frozen` names the arrays that are to be static."""
        tags: dict[str, Tags] = {}

        def convert_frame(path: jax.tree_util.KeyPath, value: Any) -> Any:
            name = path_name(path)
            value = Frame.of(value, name) if is_frame(value) else value
            if isinstance(value, Frame | Columns):
                tags.update({f"{name}.{column}": own for column, own in value._tags.items()})
            return value

        def is_whole(node: object) -> bool:
            return _is_table(node) or is_number_list(node)

        values = jax.tree.map_with_path(convert_frame, values, is_leaf=is_whole)
        for path, node in jax.tree.leaves_with_path(values, _is_groups):
            if isinstance(node, Groups):
                tags[f"{path_name(path)}.codes"] = node._tags
        located, structure = jax.tree.flatten_with_path(values, is_leaf=is_number_list)
        arrays, names, others = [], [], []
        for position, (path, value) in enumerate(located):
            name = path_name(path)
            if isinstance(value, np.integer | np.bool_):
                value = value.item()  # such as `groups.max() + 1`, which will be a shape
            if name in frozen:
                value = Frozen(np.array(value))
            if isinstance(value, float | list) or hasattr(type(value), "__array__"):
                arrays.append(as_data(value, f"The argument {name!r}"))
                tags.setdefault(name, Tags.of(value, arrays[-1]))
                names.append(name)
            else:
                others.append((position, type(value), _hashable(value, name)))
        arguments = cls(tuple(arrays), tuple(names), tuple(others), structure)
        return arguments._with(tags=tags)

    def __setstate__(self, fields: dict[str, Any]) -> None:
        """A released pickle has only categories."""
        if (categories := fields.pop("categories", None)) is not None:
            fields["tags"] = {name: Tags(categories=own) for name, own in categories.items()}
        vars(self).update(fields)

    @property
    def by_name(self) -> dict[str, Array]:
        return dict(zip(self.names, self.arrays, strict=True))

    @property
    def categories(self) -> dict[str, Labels]:
        """What the codes of each categorical array stand for."""
        found = {name: self.tags_of(name).categories for name in self.names}
        return {name: labels for name, labels in found.items() if labels is not None}

    def tags_of(self, name: str) -> Tags:
        return (self.tags or {}).get(name, Tags())

    def columns_by_frame(self) -> dict[str, Names]:
        nodes = jax.tree.leaves_with_path(self._positions(), lambda node: isinstance(node, Frame))
        return {path_name(path): tuple(x.columns) for path, x in nodes if isinstance(x, Frame)}

    def tables(self) -> dict[str, str]:
        """For each array that is a column or a grouping of a table, the name of that table."""
        nodes = jax.tree.leaves_with_path(self._positions(), _is_table)
        tables = [path_name(path) for path, node in nodes if _is_table(node)]
        return {name: table for table in tables for name in self.names if is_within(name, [table])}

    def groupings_by_array(self) -> dict[str, Groups]:
        """By the name of their codes."""
        return {self.names[i]: x._with(codes=self.arrays[i]) for i, x in self._groupings()}

    def labels_by_grouping(self) -> dict[str, Labels]:
        return {found.name: found.labels for _, found in self._groupings()}

    def columns_of_grouped_dicts(self) -> list[set[Hashable]]:
        nodes = jax.tree.leaves(self._positions(), lambda node: isinstance(node, Columns))
        return [set(node) for node in nodes if isinstance(node, Columns)]

    def count_groups(self, groupings: Collection[str]) -> dict[str, int]:
        """For each array of codes of these groupings, by its name."""
        return {self.names[i]: len(x) for i, x in self._groupings() if x.name in groupings}

    def codes_of(self, grouping: str) -> list[Array]:
        return [self.arrays[place] for place, found in self._groupings() if found.name == grouping]

    def with_shared_labels(self) -> "Arguments":
        """Codes from two tables index the same sites, so they must mean the same."""
        each: dict[str, list[Labels]] = {}
        for _, found in self._groupings():
            each.setdefault(found.name, []).append(found.labels)
        several = {name: lists for name, lists in each.items() if len(set(lists)) > 1}
        return self.relabelled(
            {n: functools.reduce(labelling.union, lists) for n, lists in several.items()}
        )

    def relabelled(
        self, labels: Mapping[str, Labels], spellings: Mapping[str, Labels] = {}
    ) -> "Arguments":
        """With these labels, among which are its rows' own, for each grouping that is named.

        `spellings` has a grouping's own labels as they are to be read.
        """
        if not labels:
            return self
        arrays = list(self.arrays)

        def relabel(node: Any) -> Any:
            if not (isinstance(node, Groups) and node.name in labels):
                return node
            place = self._place_at(int(node.codes))
            arrays[place] = recoded(
                arrays[place], spellings.get(node.name, node.labels), labels[node.name]
            )
            return node._with(labels=labels[node.name])

        structure = jax.tree.structure(jax.tree.map(relabel, self._positions(), is_leaf=_is_groups))
        return self._with(arrays=tuple(arrays), structure=structure)

    def with_arrays(self, changed: Mapping[str, tuple[Array, Tags]]) -> "Arguments":
        if not changed:
            return self
        pairs = zip(self.names, self.arrays, strict=True)
        arrays = tuple(changed[name][0] if name in changed else x for name, x in pairs)
        tags = {**(self.tags or {}), **{name: tags for name, (_, tags) in changed.items()}}
        return self._with(arrays=arrays, tags=tags)

    def with_columns(self, columns: Mapping[str, Names]) -> "Arguments":
        """With just these columns, in this order, in each frame that is named."""
        if not columns:
            return self

        def choose(path: jax.tree_util.KeyPath, node: Any) -> Any:
            name = path_name(path)
            return node._with_columns(columns[name]) if name in columns else node

        tree = jax.tree.map_with_path(
            choose, self._positions(), is_leaf=lambda x: isinstance(x, Frame)
        )
        positions, structure = jax.tree.flatten(tree)
        static = {position: rest for position, *rest in self.others}
        places = [self._place_at(x) for x in positions if x not in static]
        return self._with(
            arrays=tuple(self.arrays[place] for place in places),
            names=tuple(self.names[place] for place in places),
            others=tuple((i, *static[x]) for i, x in enumerate(positions) if x in static),
            structure=structure,
        )

    def _groupings(self) -> list[tuple[int, Groups]]:
        """Each without its codes, after their place among the arrays."""
        if not any(name.endswith("codes") for name in self.names):
            return []
        nodes = jax.tree.leaves(self._positions(), _is_groups)
        return [
            (self._place_at(int(node.codes)), node) for node in nodes if isinstance(node, Groups)
        ]

    def _positions(self) -> dict[str, Any]:
        return self.structure.unflatten(range(self.structure.num_leaves))

    def _place_at(self, position: int) -> int:
        """Among the arrays, of the leaf at this position."""
        return position - sum(other < position for other, _, _ in self.others)

    def whole_but_for_gaps(self) -> list[str]:
        pairs = zip(self.names, self.arrays, strict=True)
        with_gaps = {name: np.asarray(gathered(x)) for name, x in pairs if has_gaps(x)}
        return [name for name, x in with_gaps.items() if not (np.floor(x) < x).any()]

    def with_gaps_traced(self) -> "Arguments":
        """Inside a trace, turn the arrays that hold NaN into tracers."""
        return self._with(arrays=tuple(jnp.copy(x) if has_gaps(x) else x for x in self.arrays))

    def unpack(self) -> dict[str, Any]:
        leaves: list[PyTree] = list(self.arrays)
        for position, _, value in self.others:
            leaves.insert(position, value.array if isinstance(value, Frozen) else value)
        return self.structure.unflatten(leaves)


def _is_groups(node: object) -> bool:
    return isinstance(node, Groups)


def _is_table(node: object) -> bool:
    return isinstance(node, Frame | Columns)


def path_name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def is_within(path: str, names: Iterable[str]) -> bool:
    """Whether a dotted path is one of these, or lies below one."""
    return any(f"{path}.".startswith(f"{name}.") for name in names)


def is_number_list(node: object) -> bool:
    return isinstance(node, list) and all(
        isinstance(item, numbers.Real | np.bool_) or is_number_list(item) for item in node
    )


def _hashable(value: Any, name: str) -> Any:
    try:
        hash(value)
    except TypeError:
        raise TypeError(
            f"The argument {name!r} must be an array, a pytree or a hashable value, but is a"
            f" {type(value).__name__}."
        ) from None
    return value

"""Arbitrary Python values as a pytree: arrays and floats are leaves, and the rest is static."""

import functools
import numbers
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import PyTree, gathered, has_gaps
from jaxprob.core.frozen import Frozen
from jaxprob.core.inputs import as_data
from jaxprob.core.labels import Labels, categories_of, union
from jaxprob.core.pytree import Pytree, static
from jaxprob.models.data.digits import warn_if_rounded
from jaxprob.models.data.frame import Columns, Frame, is_frame
from jaxprob.models.data.groups import Groups, recoded


class Arguments(Pytree):
    arrays: tuple[Array, ...]
    names: tuple[str, ...] = static()  # one for each array, for error messages
    others: tuple[tuple[int, type, Any], ...] = static()  # position, type (1 == True), value
    structure: jax.tree_util.PyTreeDef = static()

    # What the codes of each categorical array stand for, by name. They serve concrete data, and are
    # no part of the pytree, where other ones would cause a compilation. A tree that JAX has rebuilt
    # has None.
    categories: ClassVar[Mapping[str, Labels] | None] = None

    @classmethod
    def of(cls, values: dict[str, Any], frozen: Collection[str] = ()) -> "Arguments":
        """`frozen` names the arrays that are to be static."""
        categories: dict[str, Labels] = {}

        def convert_frame(path: jax.tree_util.KeyPath, value: Any) -> Any:
            name = path_name(path)
            value = Frame.of(value, name) if is_frame(value) else value
            if isinstance(value, Frame | Columns):
                categories.update({f"{name}.{c}": own for c, own in value._categories.items()})
            elif (own := categories_of(value)) is not None:
                categories[name] = own
            return value

        def is_whole(node: object) -> bool:
            return isinstance(node, Frame | Columns) or is_number_list(node)

        values = jax.tree.map_with_path(convert_frame, values, is_leaf=is_whole)
        located, structure = jax.tree.flatten_with_path(values, is_leaf=is_number_list)
        arrays, names, others = [], [], []
        for position, (path, value) in enumerate(located):
            name = path_name(path)
            if isinstance(value, np.integer | np.bool_):
                value = value.item()  # such as `groups.max() + 1`, which will be a shape
            if name in frozen:
                value = Frozen(np.array(value))
            if isinstance(value, float | list) or hasattr(type(value), "__array__"):
                what = f"The argument {name!r}"
                arrays.append(warn_if_rounded(value, as_data(value, what), what))
                names.append(name)
            else:
                others.append((position, type(value), _hashable(value, name)))
        arguments = cls(tuple(arrays), tuple(names), tuple(others), structure)
        return arguments._with(categories=categories)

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
        return self.relabelled({n: functools.reduce(union, lists) for n, lists in several.items()})

    def relabelled(self, labels: Mapping[str, Labels]) -> "Arguments":
        """With these labels, among which are its rows' own, for each grouping that is named."""
        if not labels:
            return self
        arrays = list(self.arrays)

        def relabel(node: Any) -> Any:
            if not (isinstance(node, Groups) and node.name in labels):
                return node
            place = self._place_of(node)
            arrays[place] = recoded(arrays[place], node.labels, labels[node.name])
            return node._with(labels=labels[node.name])

        structure = jax.tree.structure(jax.tree.map(relabel, self._positions(), is_leaf=_is_groups))
        return self._with(arrays=tuple(arrays), structure=structure)

    def with_categories(self, categories: Mapping[str, Labels]) -> "Arguments":
        """With the codes of these arrays as they would be under other categories."""
        own, pairs = self.categories or {}, zip(self.names, self.arrays, strict=True)
        arrays = (recoded(x, own[n], categories[n]) if n in categories else x for n, x in pairs)
        return self._with(arrays=tuple(arrays), categories={**own, **categories})

    def _groupings(self) -> list[tuple[int, Groups]]:
        """Each without its codes, after their place among the arrays."""
        if not any(name.endswith("codes") for name in self.names):
            return []
        nodes = jax.tree.leaves(self._positions(), _is_groups)
        return [(self._place_of(node), node) for node in nodes if isinstance(node, Groups)]

    def _positions(self) -> dict[str, Any]:
        return self.structure.unflatten(range(self.structure.num_leaves))

    def _place_of(self, found: Groups) -> int:
        position = int(found.codes)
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

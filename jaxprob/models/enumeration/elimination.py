"""Remove every block in turn, and then go back through them for draws or for likelihoods."""

import itertools
import math
from collections.abc import Collection, Hashable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import AnyArray, Shape
from jaxprob.core.strictness import lenient
from jaxprob.models.enumeration import tables
from jaxprob.models.enumeration.axes import Axes
from jaxprob.models.enumeration.buckets import Reduce, joint, log_sum, peak
from jaxprob.models.enumeration.order import Entry, Factor, Order, Removal, find_order
from jaxprob.models.enumeration.variables import Resolver
from jaxprob.random import variates


class Scheme(NamedTuple):
    """All that is decided before a number is computed."""

    axes: Axes
    shapes: dict[str, Shape]  # of the rows of each term. Along its other axes it is summed first
    order: Order

    @classmethod
    def of(cls, axes: Axes, whole: Collection[str] = ()) -> "Scheme":
        """The `whole` terms keep every element as a row."""
        shapes, ids = {}, {}
        for name, node in axes.graph.outputs.items():
            if own := [axis.ids for axis in axes.of(node)]:
                shape = np.broadcast_shapes(*(x.shape for x in own))
                shapes[name] = node.shape if name in whole else shape
                ids[name] = [np.broadcast_to(x, shapes[name]).ravel() for x in own]
        return cls(axes, shapes, find_order(axes.variables, ids))

    @property
    def largest(self) -> int:
        return max([self.axes.largest, *(removal.numbers for removal in self.order.removals)])


class Elimination:
    @lenient
    def __init__(self, scheme: Scheme, reduce: Reduce = log_sum) -> None:
        self._scheme, values = scheme, tables.evaluate(scheme.axes)
        self._resolve = Resolver(
            scheme.axes.variables, lambda node: tables.expand(values[node], node.shape), jnp
        )
        outputs = scheme.axes.graph.outputs
        self._terms = {name: tables.expand(values[x], x.shape) for name, x in outputs.items()}
        self._dtype = jnp.result_type(*self._terms.values())
        self._tables: dict[Hashable, Array] = {
            name: _as_rows(self._terms[name], shape) for name, shape in scheme.shapes.items()
        }
        self._parts: dict[int, list[Array]] = {}
        for removal in scheme.order.removals:
            parts = [self._by_variable(removal, x, self._own(removal, x)) for x in removal.entries]
            self._parts[removal.block] = parts
            self._tables[removal.block] = removal.layout.total(self._table(removal), reduce)

    @lenient
    def terms(self) -> list[Array]:
        """Their sum is the log density. It is NaN if traced data breaks what the order assumes."""
        rest = [
            tables.arrange(self._rows(factor), (None,) * len(factor.ids))[0]
            for factor in self._scheme.order.rest
        ]
        untouched = [x for name, x in self._terms.items() if name not in self._scheme.shapes]
        checks = (check for removal in self._scheme.order.removals for check in removal.checks)
        alarms = [jnp.where(check(self._resolve), 0, jnp.nan) for check in checks]
        return [*untouched, *rest, *alarms]

    @lenient
    def choose(self, key: Array | None) -> dict[str, Array]:
        """A joint draw of the sites, or without a key their likeliest values."""
        variables = self._scheme.axes.variables
        chosen: dict[int, Array] = {}
        values: dict[str, Array] = {}
        for removal in reversed(self._scheme.order.removals):
            table, layout = self._table(removal), removal.layout
            groups = layout.group_of(np.arange(layout.size))
            for parent in removal.parents:
                outcomes = chosen[variables.block_of(parent)]
                own = _take(_take(outcomes, self._resolve(parent).clip(0)), groups)
                table = _at_outcomes(table, own, layout.ndim)
            noise = None
            if key is not None:
                own_key = jax.random.fold_in(key, removal.block)
                noise = variates.uniform(own_key, (layout.size,), self._dtype)
            chosen[removal.block] = layout.choose(table, noise)
            values |= variables.blocks[removal.block].values(chosen[removal.block])
        return values

    @lenient
    def given_the_rest(self, names: Collection[str]) -> dict[str, Array]:
        """For each element of these terms, log(the whole sum / the sum without that element)."""
        scheme = self._scheme
        found = {name: x[(0,) * (x.ndim - 1)] for name, x in self._tables.items() if name in names}
        outsides = {x.block: jnp.zeros_like(self._tables[x.block]) for x in scheme.order.removals}
        for removal in reversed(scheme.order.removals):
            for entry, cavity in self._cavities(removal, outsides[removal.block]):
                source, rows = entry.factor.table, entry.factor.rows
                if source in found:
                    every = joint(cavity, self._own(removal, entry)).reshape(-1, len(rows))
                    score = log_sum(every) - log_sum(cavity.reshape(every.shape))
                    found[source] = _put(found[source], rows, score)
                elif source in outsides:
                    outsides[source] = _put(outsides[source], rows, _for_source(cavity, entry))
        return {
            name: found[name].reshape(scheme.shapes[name]) if name in found else self._terms[name]
            for name in names
        }

    def _cavities(self, removal: Removal, outside: Array) -> Iterator[tuple[Entry, Array]]:
        """For each row of each entry, the weight that all else gives to the table's outcomes."""
        parts, around = (
            self._parts[removal.block],
            removal.layout.around(self._table(removal), outside),
        )
        for number, entry in enumerate(removal.entries):
            places = self._resolve(entry.variables).clip(0)
            others = _take(joint(around, *parts[:number], *parts[number + 1 :]), places)
            if not isinstance(places, np.ndarray) or len(np.unique(places)) < len(places):
                others = joint(others, self._siblings(removal, entry, places))
            cavity = jnp.broadcast_to(others, (*removal.counts, len(places)))
            yield entry, cavity - peak(cavity, len(removal.counts))

    def _siblings(self, removal: Removal, entry: Entry, places: AnyArray) -> Array:
        """The sum of the entry's other rows that go to the same variable."""

        def of_others(x: Array) -> Array:
            return _take(self._by_variable(removal, entry, x), places) - x

        own = self._own(removal, entry)
        possible = own > -jnp.inf
        total = of_others(jnp.where(possible, own, 0))
        return jnp.where(of_others((~possible).astype(np.int32)) > 0, -jnp.inf, total)

    def _table(self, removal: Removal) -> Array:
        table = joint(*self._parts[removal.block] or [jnp.zeros(())]).astype(self._dtype)
        return jnp.broadcast_to(table, (*removal.counts, removal.layout.size))

    def _rows(self, factor: Factor) -> Array:
        return _take(self._tables[factor.table], factor.rows)

    def _own(self, removal: Removal, entry: Entry) -> Array:
        return tables.align(self._rows(entry.factor), entry.labels, len(removal.counts))

    def _by_variable(self, removal: Removal, entry: Entry, rows: Array) -> Array:
        if (size := removal.layout.size) == 1:
            return rows.sum(-1, keepdims=True)
        places = self._resolve(entry.variables).clip(0)
        if _as_span(places) is not None:
            return _put(jnp.zeros((*rows.shape[:-1], size), rows.dtype), places, rows)
        return jnp.moveaxis(jax.ops.segment_sum(jnp.moveaxis(rows, -1, 0), places, size), 0, -1)


def _as_rows(term: Array, shape: Shape) -> Array:
    leading = term.shape[: term.ndim - len(shape)]
    summed = [len(leading) + axis for axis, size in enumerate(shape) if size == 1]
    return term.sum(summed).reshape(*leading, math.prod(shape))


def _at_outcomes(table: Array, outcomes: Array, axis: int) -> Array:
    index = outcomes[(*[None] * (table.ndim - 1), ...)]
    return jnp.take_along_axis(table, index, axis).squeeze(axis)


def _for_source(cavity: Array, entry: Entry) -> Array:
    """With the axes of the table that the entry came from."""
    labels, ndim = entry.labels, len(entry.labels)
    for axis in reversed([axis for axis in range(cavity.ndim - 1) if axis not in labels]):
        cavity = log_sum(jnp.moveaxis(cavity, axis, 0))
    kept = sorted({label for label in labels if label is not None})
    cavity = tables.align(cavity, tuple(map(labels.index, kept)), ndim)
    for first, second in itertools.combinations(range(ndim), 2):
        if labels[first] is not None and labels.index(labels[second]) == first:
            is_same = tables.align(np.eye(cavity.shape[first], dtype=bool), (first, second), ndim)  # type: ignore[arg-type]
            cavity = jnp.where(is_same[..., None], cavity, -jnp.inf)
    return cavity


def _as_span(places: AnyArray) -> slice | None:
    """XLA slices and pads far faster than it gathers and scatters."""
    is_span = isinstance(places, np.ndarray) and len(places) and (np.diff(places) == 1).all()
    return slice(int(places[0]), int(places[-1]) + 1) if is_span else None


def _take(table: Array, places: AnyArray) -> Array:
    span = _as_span(places)
    return table[..., places if span is None else span]


def _put(table: Array, places: AnyArray, rows: Array) -> Array:
    rows = jnp.broadcast_to(rows, (*table.shape[:-1], len(places))).astype(table.dtype)
    if (span := _as_span(places)) is None:
        return table.at[..., places].set(rows)
    if rows.shape == table.shape:
        return rows
    return jnp.concatenate([table[..., : span.start], rows, table[..., span.stop :]], -1)

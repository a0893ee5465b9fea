"""What a fit keeps of its data, so that it reads later data in the same way."""

import hashlib
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np

from jaxprob.core.arrays import AnyArray, PyTree, is_traced
from jaxprob.core.columns import Names
from jaxprob.core.labels import Labels
from jaxprob.core.pytree import Pytree, static
from jaxprob.models import narrowing
from jaxprob.models.axis_labels import AxisLabels, Pairs
from jaxprob.models.graph import ModelGraph, arguments_of
from jaxprob.models.model import Model
from jaxprob.models.observations import Imputed, Observation
from jaxprob.models.outline import Outline
from jaxprob.models.precomputed import evaluate
from jaxprob.models.provenance import Provenance
from jaxprob.models.requirements import limits_in
from jaxprob.models.rewriting.intervention import Intervention
from jaxprob.models.rows import origins_of, row_axes, sites_by_row
from jaxprob.models.statistics import Statistics
from jaxprob.tracing.graph import Node


class Layout(NamedTuple):
    """How the data was laid out. Each part has an entry for a name, if there is anything to say."""

    columns: Pairs[Names] = ()  # of each frame among the arguments
    whole_frames: Pairs[Names] = ()  # the columns of numbers, of a frame whose every one is read
    site_columns: Pairs[Names] = ()  # of each observation that was a frame
    site_categories: Pairs[Labels] = ()  # of each observation that was categorical
    rows: Pairs[int] = ()  # the axis along which an argument has its rows
    sites_by_row: Pairs[int] = ()  # the axis along which an unknown has an element for each
    digests: Pairs[str] = ()  # of arguments with rows, if it matters whether later ones are those
    interventions: Pairs[bool] = ()  # the sites that `jp.do` had set
    limits: Pairs[tuple[float, str]] = ()  # of the records of `site.warn_above`, with its message


class Memory(Pytree):
    labels: AxisLabels = static(default=AxisLabels())
    layout: Layout = static(default=Layout())
    # Of the rows, by name. None for one that has been lost with the trace in which it was fitted.
    statistics: Mapping[str, AnyArray | None] | None = None

    # The observations, where a question may need them, or from a file only their digests. They are
    # no part of the pytree, so that fits to other outcomes have one structure.
    observed: ClassVar[Mapping[str, Observation | str]] = {}

    @classmethod
    def of(cls, model: Model, outline: Outline) -> "Memory":
        if model._precomputed is not None:  # whose outline no longer shows its statistics
            outline = model._as_written()._outline()
        graph = model._graph(outline)
        provenance, arrays = Provenance.of(graph), model.arguments.by_name
        labels, read = AxisLabels.of(model, outline), set().union(*map(arguments_of, graph.outputs))
        categories = [(name, x) for name, x in model.arguments.categories.items() if name in read]

        rows = row_axes(provenance, outline, model.arguments)
        found = Statistics(provenance, origins_of(rows))
        used = graph.used_by(outline.of_kind("unknown", "observed", "factor"))
        statistics = _values_of(found.feeding([*used, *graph.required]), graph, model)
        by_row = sites_by_row(provenance, outline, origins_of(rows), dict(labels.coords))
        by_row = by_row if model.observed else {}
        # A row's own class is summed out, and one that all rows share is kept, whatever the data.
        classes = {name: x for name, x in outline.of_kind("unknown").items() if x.is_discrete}
        has_classes = any(info.shape and name not in by_row for name, info in classes.items())
        needs_rows = bool(by_row or has_classes or found.tangles(used))
        in_use = set().union(*map(arguments_of, used))
        digests = {name: digest_of(arrays[name]) for name in rows if needs_rows and name in in_use}

        tags = {name: data._tags for name, data in model.observed.items()}
        layout = Layout(
            columns=tuple(model.arguments.columns_by_frame().items()),
            whole_frames=tuple(_whole_frames(model, read).items()),
            site_columns=tuple((name, x.columns) for name, x in tags.items() if x.columns),
            site_categories=tuple((name, x.categories) for name, x in tags.items() if x.categories),
            rows=tuple(rows.items()) if statistics or digests else (),
            sites_by_row=tuple(by_row.items()),
            digests=tuple(digests.items()),
            interventions=tuple(
                (n, True) for n, x in model._rules.items() if isinstance(x, Intervention)
            ),
            limits=tuple((x.record, (x.most, x.message)) for x in limits_in(outline.code.jaxpr)),
        )
        memory = cls(labels._replace(categories=tuple(categories)), layout, statistics or None)
        is_needed = (
            has_classes
            or by_row.keys() - classes.keys()
            or any(_may_go_on(n, x, outline) for n, x in model.observed.items())
        )
        is_known = not is_traced(model.observed)
        return memory._with(observed=model.observed) if is_needed and is_known else memory

    def attached_to(self, values: PyTree) -> PyTree:
        """A fit's values as `Draws`. With nothing to remember, they stay as they are."""
        layout = self.layout._replace(sites_by_row=(), limits=())  # which alone change no answer
        is_needed = any([self.labels.coords, self.labels.categories, *layout, self.observed])
        return Draws(values, self) if is_needed and isinstance(values, dict) else values

    def for_its_own_data(self) -> "Memory":
        """Whose codes need no matching, and after `jit` would not allow it."""
        return self._with(labels=self.labels._replace(categories=()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Memory) and self._contents() == other._contents()

    def __hash__(self) -> int:
        return hash(self.labels.dims)

    def _contents(self) -> Hashable:
        numbers = [
            (name, x is not None and digest_of(x)) for name, x in (self.statistics or {}).items()
        ]
        return self.labels, self.layout, tuple(sorted(numbers))

    def _without_tracers(self) -> "Memory":
        if not is_traced(self.statistics):
            return self
        return self._with(statistics=dict.fromkeys(self.statistics or ()))


@jax.tree_util.register_pytree_with_keys_class
class Draws(dict[str, AnyArray]):
    """Arrays by site that remember their fit, through `jax.tree.map`, `jit`, `|` and pickle."""

    def __init__(
        self, arrays: Mapping[str, AnyArray] | Iterable[Any] = (), memory: Memory | None = None
    ) -> None:
        super().__init__(arrays)
        self._memory = memory or Memory()

    def copy(self) -> "Draws":
        return Draws(self, self._memory)

    def __or__(self, other: Any) -> "Draws":  # type: ignore[override]
        return Draws({**self, **other}, self._memory)

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, AnyArray]], Hashable]:
        names, memory = tuple(sorted(self)), self._memory._without_tracers()
        return [(jax.tree_util.DictKey(name), self[name]) for name in names], (names, memory)

    @classmethod
    def tree_unflatten(cls, structure: Any, leaves: Iterable[AnyArray]) -> "Draws":
        names, memory = structure
        arrays = dict(zip(names, leaves, strict=True))
        if memory.observed and is_traced(arrays):  # jit reuses this trace for other outcomes
            memory = memory._with(observed={})
        return cls(arrays, memory)


def digest_of(data: PyTree) -> str:
    """Of numbers in 32 bits, whatever their type. It is empty if this process cannot see them."""
    if isinstance(data, str):
        return data
    leaves, digest = jax.tree.leaves(data), hashlib.blake2b(digest_size=12)
    if is_traced(leaves) or not all(getattr(x, "is_fully_addressable", True) for x in leaves):
        return ""
    for leaf in map(np.asarray, leaves):
        numbers = leaf.astype(np.float32)
        digest.update(
            repr(leaf.shape).encode() + np.where(leaf == leaf, numbers + 0, np.nan).tobytes()
        )
    return digest.hexdigest()


def is_other(first: str, second: str) -> bool:
    """Whether two digests are known to be of different numbers."""
    return bool(first and second and first != second)


def _values_of(nodes: Mapping[str, Node], graph: ModelGraph, model: Model) -> dict[str, AnyArray]:
    wanted = list(nodes.values())
    if not nodes or not narrowing.can_compute(graph, wanted):
        return dict(zip(nodes, evaluate(graph, wanted) if nodes else (), strict=True))
    wide = {} if model._precomputed is None else narrowing.at_risk(model.arguments)
    return dict(zip(nodes, narrowing.numbers_of(graph, wanted, wide), strict=True))


def _whole_frames(model: Model, read: set[str]) -> dict[str, Names]:
    found = {}
    for frame, columns in model.arguments.columns_by_frame().items():
        numeric = [x for x in columns if f"{frame}.{x}" in model.arguments.names]
        if numeric == list(columns) and all(f"{frame}.{x}" in read for x in columns):
            found[frame] = columns
    return found


def _may_go_on(name: str, data: Observation, outline: Outline) -> bool:
    """Whether a prediction may extend this data, or fill its gaps."""
    info = outline.sites[name]
    is_one_event = 0 < info.event_ndim == len(info.shape)
    return bool(info.series_lengths or info.num_scans or is_one_event) or isinstance(data, Imputed)

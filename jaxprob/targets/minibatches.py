"""A posterior that sees only some rows of its data, with its likelihood scaled up to match."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import AnyArray, to_device
from jaxprob.core.display import listing, warn
from jaxprob.core.inputs import as_count, as_names
from jaxprob.models.data.arguments import is_within
from jaxprob.models.graph import ModelGraph
from jaxprob.models.memory import Memory
from jaxprob.models.model import Model
from jaxprob.models.observations import Imputed
from jaxprob.models.precomputed import recipes_in
from jaxprob.models.provenance import Provenance
from jaxprob.models.rows import origins_of
from jaxprob.models.statistics import Statistics
from jaxprob.targets.bound import BoundDensity
from jaxprob.targets.separability import Separation, sums_over_rows
from jaxprob.targets.target import Sites

_GOLDEN = (math.sqrt(5) - 1) / 2
_TRIED_ROWS = 64

Precomputed = dict[str, Array] | None  # by recipe, as a model holds it


class Minibatches(NamedTuple):
    """Steps go round the rows with a stride that scatters them, so each row comes once an epoch.

    The errors of the batches then cancel over an epoch, which they would not if drawn at random.
    """

    names: tuple[str, ...] = ()
    rows: int = 1
    size: int = 1
    scaled: tuple[str, ...] = ()  # the sites and factors that are sums over the rows

    @classmethod
    def of(cls, model: Model, names: Any, size: Any) -> tuple["Minibatches", Precomputed]:
        """With the statistics of all the rows, which a batch is to take in place of its own."""
        names = as_names(names)
        if bool(names) != (size is not None):
            raise ValueError("batch_size= and subsample= go together: give both or neither.")
        if not names:
            return cls(), None
        rows = _count_rows(model, names)
        if (size := as_count(size, "batch_size")) > rows:
            raise ValueError(f"batch_size must be at most the {rows} rows, but is {size}.")
        batches, whole = cls(names, rows, size), model._outline().sites
        # One row fewer shows what has rows, even if the batch is the whole.
        probe, part = batches._replace(size=size - (size == rows > 1)), {}
        reading: list[str] = []

        def look_at_a_batch() -> None:
            batch = probe.take(model, jnp.asarray(0))
            outline = batch._outline()
            flow = batch._flow(outline)
            part.update(outline.sites)
            reading.extend(
                n for n in part if any(is_within(p.name, names) for p in flow.parents(n))
            )

        try:
            jax.eval_shape(look_at_a_batch)
        except (TypeError, ValueError) as error:
            local = [n for n, x in whole.items() if x.kind == "unknown" and x.shape[:1] == (rows,)]
            if local:
                raise _per_row(local[0]) from error
            raise ValueError(
                "subsample must name every argument and observation that has rows, but with only"
                f" {list(names)} cut down, the model fails: {error}"
            ) from error
        changed = [name for name, info in whole.items() if info.shape != part[name].shape]
        for name in (name for name in changed if whole[name].kind == "unknown"):
            raise _per_row(name)
        batches._require_32_bits(model)
        if size == rows:
            return batches._replace(scaled=tuple(changed)), model._precomputed

        tried = batches._offsets(min(rows, _TRIED_ROWS) // 2 * 2)
        found = sums_over_rows(model, batches._take_rows, tried, changed, reading)
        if found.inseparable or not found.is_tried:
            model = batches._with_statistics(model, {size, len(tried), len(tried) // 2})
            found = sums_over_rows(model, batches._take_rows, tried, changed, reading)
        _require_separable(found)
        return batches._replace(scaled=tuple(found.sums)), model._precomputed

    @property
    def epoch(self) -> int:
        return math.ceil(self.rows / self.size)

    @property
    def _weights(self) -> Mapping[str, float]:
        return dict.fromkeys(self.scaled, self.rows / self.size)

    def log_density(self, density: BoundDensity, u: Array, batch: Model) -> Array:
        if (target := density.target).summation is not None:
            raise ValueError(
                f"batch_size= cannot be used with the discrete unknowns {target.summation.sites}:"
                " the sum over them is no sum over rows. Use jp.Mixture, or fit on all the data."
            )
        view = density.view(u)
        return target.replace(model=batch).log_density(view.position, self._weights) + view.log_det

    def log_joint(self, batch: Model, values: Sites) -> Array:
        return batch._log_joint(values, self._weights)

    def take(self, model: Model, first: Array) -> Model:
        """The batch that starts at this row."""
        if not self.names:
            return model
        rows = (first.astype(np.uint32) + self._offsets(self.size)) % np.uint32(self.rows)
        return self._take_rows(model, rows)

    def _with_statistics(self, model: Model, sizes: set[int]) -> Model:
        """So that batches of these sizes are centred, say, by the mean of all the rows."""
        memory, values = Memory.of(model, model._outline()), {}
        known, rows = memory.statistics or {}, origins_of(dict(memory.layout.rows))
        for size in sizes if known else ():
            graph = self._graph_of_a_batch(model, size)
            recipes, own = recipes_in(graph), Statistics(Provenance.of(graph), rows).by_name
            for name in own.keys() & known.keys():
                values[recipes[own[name]]] = to_device(known[name], own[name].aval.dtype)
        return model._with(_precomputed=(model._precomputed or {}) | values or None)

    def _require_32_bits(self, model: Model) -> None:
        """A batch is traced, so nothing can be worked out from it on the host."""
        if not model._precomputed:
            return
        recipes = recipes_in(self._graph_of_a_batch(model, self.size))
        if model._precomputed.keys() - recipes.values():
            raise ValueError(
                f"The model's arithmetic on {listing(self.names)} needs 64 bits, which a minibatch"
                " does not have. Shift or scale that data before the model."
            )

    def _graph_of_a_batch(self, model: Model, size: int) -> ModelGraph:
        batch = self._take_rows(model._as_written(), self._offsets(size))
        return batch._graph(batch._outline())

    def _offsets(self, count: int) -> np.ndarray:
        return (np.arange(count) * self._stride % self.rows).astype(np.uint32)

    def _take_rows(self, model: Model, rows: AnyArray) -> Model:
        pairs = zip(model.arguments.names, model.arguments.arrays, strict=True)
        arrays = tuple(x[rows] if is_within(path, self.names) else x for path, x in pairs)
        observed = {
            n: jax.tree.map(lambda x: x[rows], y)
            for n, y in model.observed.items()
            if n in self.names
        }
        return model._with(
            arguments=model.arguments._with(arrays=arrays), observed=model.observed | observed
        )

    def after(self, first: Array) -> Array:
        """Where the next batch starts."""
        if not self.names:
            return first
        return (first + np.uint32(self.size * self._stride % self.rows)) % np.uint32(self.rows)

    @property
    def _stride(self) -> int:
        start = round(_GOLDEN * self.rows)
        return next(n for n in range(start, 2 * self.rows + 1) if math.gcd(n, self.rows) == 1)


def _require_separable(found: Separation) -> None:
    advice = (
        "Give a factor its terms unsummed and apart from any prior, and work out lags before the"
        " model. Or fit on all the data."
    )
    if found.inseparable:
        raise ValueError(
            f"Minibatches would give a wrong posterior, since {listing(found.inseparable)} is no"
            f" sum of one term for each row. {advice}"
        )
    if found.untried:
        warn(
            f"Minibatches may give a wrong posterior, since {listing(found.untried)} could not be"
            f" shown to be a sum of one term for each row. {advice}"
        )


def _count_rows(model: Model, names: tuple[str, ...]) -> int:
    arrays = [*zip(model.arguments.names, model.arguments.arrays, strict=True)]
    arrays += [(name, data.values) for name, data in model.observed.items()]
    lengths = {path: x.shape[:1] for path, x in arrays if is_within(path, names)}
    for name in names:
        if not any(is_within(path, (name,)) for path in lengths):
            raise ValueError(
                f"subsample names {name!r}, which is no array argument or observation. It may"
                f" name: {[path for path, _ in arrays]}."
            )
        if isinstance(model.observed.get(name), Imputed):
            raise _per_row(f"{name}.imputed")
    if len(found := set(lengths.values())) > 1 or () in found:
        raise ValueError(f"What subsample names must have equally many rows, but has {lengths}.")
    return found.pop()[0]


def _per_row(name: str) -> ValueError:
    return ValueError(
        f"Site {name!r} has an unknown for each row, so batch_size= cannot be used: a batch would"
        " say nothing of the other rows' unknowns. Use jp.Mixture, or fit on all the data."
    )

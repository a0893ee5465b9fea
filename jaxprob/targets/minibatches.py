"""A posterior that sees only some rows of its data, with its likelihood scaled up to match."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import AnyArray
from jaxprob.core.inputs import as_count, as_names
from jaxprob.models.data.arguments import is_within
from jaxprob.models.model import Model
from jaxprob.models.observations import Imputed
from jaxprob.targets.bound import BoundDensity
from jaxprob.targets.separability import sums_over_rows
from jaxprob.targets.target import Sites, Target

_GOLDEN = (math.sqrt(5) - 1) / 2
_TRIED_ROWS = 64


class Minibatches(NamedTuple):
    """Steps go round the rows with a stride that scatters them, so each row comes once an epoch.

    The errors of the batches then cancel over an epoch, which they would not if drawn at random.
    """

    names: tuple[str, ...] = ()
    rows: int = 1
    size: int = 1
    scaled: tuple[str, ...] = ()  # the sites and factors that are sums over the rows

    @classmethod
    def of(cls, model: Model, names: Any, size: Any) -> "Minibatches":
        names = as_names(names)
        if bool(names) != (size is not None):
            raise ValueError("batch_size= and subsample= go together: give both or neither.")
        if not names:
            return cls()
        rows = _count_rows(model, names)
        if (size := as_count(size, "batch_size")) > rows:
            raise ValueError(f"batch_size must be at most the {rows} rows, but is {size}.")
        batches, whole = cls(names, rows, size), model._outline().sites
        # One row fewer shows what has rows, even if the batch is the whole.
        probe, part = batches._replace(size=size - (size == rows > 1)), {}
        reading: list[str] = []

        def look_at_a_batch() -> None:
            batch = probe._take(model, jnp.asarray(0))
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
        if size == rows:
            return batches._replace(scaled=tuple(changed))
        tried = batches._offsets(min(rows, _TRIED_ROWS) // 2 * 2)
        scaled = sums_over_rows(model, batches._take_rows, tried, changed, reading)
        return batches._replace(scaled=tuple(scaled))

    @property
    def epoch(self) -> int:
        return math.ceil(self.rows / self.size)

    @property
    def _weights(self) -> Mapping[str, float]:
        return dict.fromkeys(self.scaled, self.rows / self.size)

    def log_density(self, density: BoundDensity, u: Array, first: Array) -> Array:
        """With the batch that starts at this row."""
        if (target := density.target).summation is not None:
            raise ValueError(
                f"batch_size= cannot be used with the discrete unknowns {target.summation.sites}:"
                " the sum over them is no sum over rows. Use jp.Mixture, or fit on all the data."
            )
        batch, view = target.replace(model=self._take(target.model, first)), density.view(u)
        return batch.log_density(view.position, self._weights) + view.log_det

    def log_joint(self, target: Target, values: Sites, first: Array) -> Array:
        return self._take(target.model, first)._log_joint(values, self._weights)

    def _take(self, model: Model, first: Array) -> Model:
        if not self.names:
            return model
        rows = (first.astype(np.uint32) + self._offsets(self.size)) % np.uint32(self.rows)
        return self._take_rows(model, rows)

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

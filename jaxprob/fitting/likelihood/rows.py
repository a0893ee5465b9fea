"""The data for a fit on minibatches: checked, shuffled once, and with some rows held out."""

import numbers
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxprob import constraints
from jaxprob.core import host
from jaxprob.core.arrays import AnyArray, DType, Shape, is_float, is_traced
from jaxprob.core.inputs import read
from jaxprob.core.parameters import require_member
from jaxprob.models.observations import Observation

_MOST_HELD_OUT = 10_000


class Rows(NamedTuple):
    """NumPy arrays, unless they are traced. The weights have a mean of 1."""

    x: AnyArray
    context: AnyArray | None
    weights: AnyArray

    def take(self, index: AnyArray | slice) -> "Rows":
        return jax.tree.map(lambda column: column[index], self)


class Split(NamedTuple):
    """The first rows judge the fit, and all from `first_learned` on train it."""

    rows: Rows
    num_judged: int
    first_learned: int
    unit: AnyArray  # the mean of the weights as they were given

    @classmethod
    def of(cls, rows: Rows, holdout: Any, key: Array) -> "Split":
        if not (isinstance(holdout, numbers.Real) and 0 <= float(holdout) < 1):
            raise ValueError(f"holdout must be a share from 0 to below 1, but is {holdout!r}.")
        if not is_traced(rows):
            rows = rows.take(rows.weights > 0)
        total = len(rows.weights)
        held = min(max(round(float(holdout) * total), int(holdout != 0)), _MOST_HELD_OUT)
        if total - held < 2:
            raise ValueError(
                f"data has {total} rows with any weight, and {held} would be held out. Training"
                " needs at least 2 more."
            )
        order = _shuffled(total, key)
        if is_traced(rows, order):
            rows = jax.tree.map(jax.numpy.asarray, rows)
            # What a row of no weight holds must not reach a gradient.
            usable = jax.numpy.where(rows.weights > 0, np.arange(total), rows.weights.argmax())
            rows = rows.take(usable)._replace(weights=rows.weights)
        unit = rows.weights.mean()
        rows = rows._replace(weights=rows.weights / unit).take(order)
        return cls(rows, held or min(total, _MOST_HELD_OUT), held, unit)

    @property
    def judged(self) -> Rows:
        return self.rows.take(slice(self.num_judged))

    @property
    def learned(self) -> Rows:
        return self.rows.take(slice(self.first_learned, None))


def _shuffled(count: int, key: Array) -> AnyArray:
    """By sorting hashes, which NumPy and a trace do alike, and the host without compiling."""
    words = host.on_host(jax.random.key_data(key))
    hashes = host.array_module(words).arange(count, dtype=np.uint32)
    for word in *words, *words:
        hashes = (hashes ^ word) * np.uint32(0x9E3779B1)  # odd, so that no two collide
        hashes ^= hashes >> 15
    return hashes.argsort()


def read_rows(data: Any, context: Any, weights: Any, dtype: DType) -> Rows:
    if isinstance(data, Observation):
        raise TypeError(
            "A fit on minibatches takes plain rows, and not jp.missing, jp.impute or jp.censored."
            " Drop the rows that have gaps, or fill them in."
        )
    x = _as_column(data, "data", dtype)
    if context is not None:
        context = _as_column(context, "context", dtype)
        _require_length(context.shape[:1], len(x), "context")
    weights = _as_column(np.ones(len(x)) if weights is None else weights, "weights", dtype)
    _require_length(weights.shape, len(x), "weights")
    require_member("weights", weights, constraints.nonnegative)
    for name, column in ("data", x), ("context", context):
        if column is not None and not is_traced(column, weights):
            _require_finite(column, weights > 0, name)
    return Rows(x, context, weights.astype(dtype))


def _as_column(value: Any, name: str, dtype: DType) -> AnyArray:
    """Integers are kept, since a context may be an index."""
    array = host.on_host(read(value, name))
    if array.ndim == 0:
        raise ValueError(f"{name} must have one row for each observation, but is one number.")
    fits = is_traced(array) or is_float(array) or np.all(abs(array.astype(float)) < 2**31)
    with np.errstate(over="ignore"):
        return array.astype(dtype if is_float(array) or not fits else np.int32)


def _require_length(shape: Shape, count: int, name: str) -> None:
    if shape != (count,):
        raise ValueError(f"data has {count} rows, so {name} must have {count} too, not {shape}.")


def _require_finite(column: np.ndarray, used: np.ndarray, name: str) -> None:
    bad = ~np.isfinite(column) & used.reshape(-1, *[1] * (column.ndim - 1))
    if bad.any():
        row, *place = np.argwhere(bad)[0].tolist()
        value = column[row, *place]
        where = f", column {place[0] if len(place) == 1 else tuple(place)}" if place else ""
        count = bad.reshape(len(bad), -1).any(1).sum()
        raise ValueError(
            f"{name} has {'NaN' if np.isnan(value) else value} in row {row}{where}, the first of"
            f" {count} that are not finite in {column.dtype}. Drop those rows, or fill them in."
        )

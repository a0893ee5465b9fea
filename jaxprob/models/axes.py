"""The names and labels of the axes of a model's sites."""

import dataclasses
from typing import Any

import numpy as np

from jaxprob.core.arrays import Shape
from jaxprob.core.inputs import as_shape
from jaxprob.core.labels import Labels
from jaxprob.models.data.groups import Groups


@dataclasses.dataclass(frozen=True)
class Axis:
    """One that runs over groups."""

    name: str
    labels: Labels

    def __hash__(self) -> int:
        return hash((self.name, len(self.labels)))


Dims = tuple[str | Axis | None, ...]


def read_shape(shape: Any, site: str) -> tuple[Shape, Dims]:
    """The sizes, and the axis of each that is given by its groups."""
    items = tuple(shape) if np.iterable(shape) else (shape,)
    axes = tuple(_as_axis(item) if isinstance(item, Groups) else None for item in items)
    if any(axes):
        shape = tuple(len(item) if isinstance(item, Groups) else item for item in items)
    return as_shape(shape, f"The shape of site {site!r}"), axes


def read_dims(site: str, dims: Any, shape: Shape, repeats: int = 0, by_shape: Dims = ()) -> Dims:
    """One for each axis. They name those of the repeats only if there are enough of them."""
    given = (dims,) if isinstance(dims, str | Groups) else tuple(dims)
    named = tuple(_as_axis(dim) if isinstance(dim, Groups) else dim for dim in given)
    if len(named) > len(shape):
        raise ValueError(
            f"Site {site!r} has shape {shape}, which is too few axes for its dims,"
            f" {tuple(map(name_of, named))}."
        )
    found = _padded((None,) * min(repeats, len(shape) - len(named)) + named, len(shape))
    if any(by_shape):
        found = _merged(site, _padded((None,) * repeats + by_shape, len(shape)), found, named)
    for size, dim in zip(shape, found, strict=True):
        if isinstance(dim, Axis) and size != len(dim.labels):
            raise ValueError(
                f"Site {site!r} has shape {shape}, but its dims say that the axis of size {size}"
                f" runs over the {len(dim.labels)} groups by {dim.name!r}. For one value for each"
                " group, give the groups as shape=."
            )
    return found


def name_of(dim: str | Axis | None) -> str | None:
    return dim.name if isinstance(dim, Axis) else dim


def _merged(site: str, by_shape: Dims, by_dims: Dims, named: Dims) -> Dims:
    """`dims=` may repeat the groups of `shape=`, or name just the other axes."""
    pairs = list(zip(by_shape, by_dims, strict=True))
    if all(None in (a, b) or name_of(a) == name_of(b) for a, b in pairs):
        return tuple(a or b for a, b in pairs)
    if len(named) != by_shape.count(None):
        raise ValueError(
            f"Site {site!r} has the axes {tuple(map(name_of, by_shape))} by its shape, but its dims"
            f" call them {tuple(map(name_of, by_dims))}. Groups in shape= need no dims."
        )
    rest = iter(named)
    return tuple(dim or next(rest) for dim in by_shape)


def _padded(dims: Dims, ndim: int) -> Dims:
    return dims + (None,) * (ndim - len(dims))


def _as_axis(groups: Groups) -> Axis:
    return Axis(groups.name, groups.labels)

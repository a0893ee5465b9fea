"""What the positions in a model's arrays stand for. A run keeps it, and is saved with it."""

from typing import NamedTuple, TypeVar

from jaxprob.core.arrays import Shape
from jaxprob.core.labels import Labels
from jaxprob.models.model import Model
from jaxprob.models.outline import Outline

T = TypeVar("T")
Pairs = tuple[tuple[str, T], ...]  # a dict that can be hashed


class AxisLabels(NamedTuple):
    dims: Pairs[tuple[str | None, ...]] = ()  # of each site that names any of its axes
    coords: Pairs[Labels] = ()  # of each grouping
    categories: Pairs[Labels] = ()  # of each categorical argument that the model reads

    @classmethod
    def of(cls, model: Model, outline: Outline) -> "AxisLabels":
        """Without the categories, which must not be static in anything that is compiled."""
        coords = model.arguments.labels_by_grouping()
        for site, info in outline.sites.items():
            for axis in info.axes:
                if coords.setdefault(axis.name, axis.labels) != axis.labels:
                    raise ValueError(
                        f"Site {site!r} has groups by {axis.name!r}, but the model has others of"
                        " that name with other labels. Pass both frames to the model as arguments,"
                        " so that they share their labels, or rename one column."
                    )
        dims = tuple((name, info.dims) for name, info in outline.sites.items() if any(info.dims))
        return cls(dims, tuple(coords.items()))

    def labels_of(self, site: str, shape: Shape) -> list[Labels | None]:
        """For each axis of an array of this site, its labels if it has any."""
        dims, coords = dict(self.dims).get(site, ()), dict(self.coords)
        if len(dims) != len(shape):
            return [None] * len(shape)
        found = (coords.get(dim or "") for dim in dims)
        return [x if x and len(x) == size else None for x, size in zip(found, shape, strict=True)]

"""A pandas series with one value for each group, whose index says which."""

from typing import Any

import numpy as np

from jaxprob.core import labels as labelling
from jaxprob.core.display import listing
from jaxprob.models.axes import Axis
from jaxprob.models.observations import index_of
from jaxprob.models.outline import SiteInfo


def in_the_sites_order(value: Any, info: SiteInfo, what: str) -> Any:
    """As `value_counts` or `groupby` give it. Any other value is read by position."""
    axis = next((axis for axis in info.axes if info.dims[-1:] == (axis.name,)), None)
    index = index_of(value)
    if axis is None or index is None or not _holds_labels(index, axis):
        return value
    if index.has_duplicates:
        repeated = index[index.duplicated()].unique()
        raise ValueError(
            f"{what} must have one value for each {axis.name}, but its index repeats"
            f" {listing(map(labelling.text, repeated))}."
        )
    places = labelling.places(axis.labels, tuple(index))
    if (places < 0).any():
        lacking = (labelling.text(axis.labels[i]) for i in np.flatnonzero(places < 0))
        raise ValueError(f"{what} is matched by its index, which lacks {listing(lacking)}.")
    return value.take(places)


def _holds_labels(index: Any, axis: Axis) -> bool:
    """Numbers may only count the rows, unless they have the grouping's name."""
    if ":".join(map(str, index.names)) == axis.name:
        return True
    return index.dtype.kind not in "iu" and bool((labelling.places(index, axis.labels) >= 0).any())

"""The names of single elements of a site, such as level[Hennepin]."""

import itertools
from collections.abc import Sequence

from jaxprob.core.arrays import Shape
from jaxprob.core.labels import text
from jaxprob.models.axis_labels import AxisLabels


def element_names(
    site: str, shape: Shape, legend: AxisLabels, most: int | None = None
) -> list[str]:
    """In the order of `ravel`. Labels are quoted only if two names would otherwise be the same."""
    if not shape:
        return [site]
    found = zip(legend.labels_of(site, shape), shape, strict=True)
    axes: list[Sequence[object]] = [labels or range(size) for labels, size in found]
    for write in text, repr:
        parts = itertools.product(*([write(label) for label in axis[:most]] for axis in axes))
        names = [f"{site}[{', '.join(part)}]" for part in itertools.islice(parts, most)]
        if len(set(names)) == len(names):
            break
    return names

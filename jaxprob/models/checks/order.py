"""A table with one row for each group, whose rows are taken to be in the order of its labels."""

from collections.abc import Mapping

import numpy as np

from jaxprob.core import labels as labelling
from jaxprob.core.arrays import Shape, gathered, is_traced
from jaxprob.core.display import warn
from jaxprob.models.data.arguments import Arguments
from jaxprob.models.flow import Flow, sources_of
from jaxprob.models.outline import Outline


def warn_of_unsorted_rows(arguments: Arguments, outline: Outline, flow: Flow) -> None:
    """The shapes agree without `codes`, so each result would silently get another's label."""
    for name, labels in arguments.labels_by_grouping().items():
        first, *others = arguments.codes_of(name)
        if others or is_traced(first) or first.shape != (len(labels),):
            continue
        codes, rows = np.asarray(gathered(first)), np.arange(len(labels))
        if np.array_equal(codes, rows) or not np.array_equal(np.sort(codes), rows):
            continue
        data = _data_that_is_read(arguments, outline, flow)
        sites = [site for site, info in outline.sites.items() if name in info.dims]
        alike = [source for source, shape in data.items() if len(labels) in shape]
        if sites and alike and data.keys().isdisjoint(arguments.count_groups([name])):
            row = int(np.argmax(codes != rows))
            warn(
                f"Site {sites[0]!r} is in the order of the labels of {name!r}, and {alike[0]!r} may"
                " be in that of the rows, but the model never uses the groups' codes. Row"
                f" {row} is {labelling.text(labels[codes[row]])!r}, and would be taken for"
                f" {labelling.text(labels[row])!r}. Index the site by .codes, or sort the frame."
            )


def _data_that_is_read(arguments: Arguments, outline: Outline, flow: Flow) -> Mapping[str, Shape]:
    sources = sources_of(value for values in flow.uses.values() for value in values)
    read = {source.name for source in sources if source.kind == "argument"}
    pairs = zip(arguments.names, arguments.arrays, strict=True)
    return {name: x.shape for name, x in pairs if name in read} | outline.shapes("observed")

"""Which arguments of a model hold its rows, and which of its sites have an element for each."""

from collections.abc import Collection, Mapping

from jaxprob.models.data.arguments import Arguments
from jaxprob.models.flow import Source
from jaxprob.models.graph import ModelGraph
from jaxprob.models.outline import Outline
from jaxprob.models.provenance import Origin, Origins, Provenance

_SITE = "the site "  # before the name of an observation, which an argument may share


def row_axes(
    provenance: Provenance[ModelGraph], outline: Outline, arguments: Arguments
) -> dict[str, int]:
    """For each argument or observation of which an axis reaches a site, the first that does.

    The columns of a table have their rows in common, whether they reach a site or not.
    """
    used = provenance.graph.used_by(outline.of_kind("unknown", "observed", "factor"))
    reached = frozenset[Origin]().union(*map(provenance.along, used))
    axes: dict[str, int] = {}
    for source, axis in sorted(reached):
        if source.kind in ("argument", "observed"):
            axes.setdefault(source.name if source.kind == "argument" else _SITE + source.name, axis)
    tables, arrays = arguments.tables(), arguments.by_name
    lengths = {(tables[name], arrays[name].shape[:1]) for name in axes if name in tables}
    columns = [name for name in tables if (tables[name], arrays[name].shape[:1]) in lengths]
    read = {source.name for source in provenance.graph.named.values()}
    return {name: 0 for name in columns if name in read} | axes


def origins_of(axes: Mapping[str, int]) -> Origins:
    """A site that was observed in the fit is an unknown of a model that is given no data."""
    found = set()
    for name, axis in axes.items():
        site = name.removeprefix(_SITE)
        sources = (
            [Source("argument", name)]
            if site == name
            else [Source("observed", site), Source("unknown", site)]
        )
        found |= {Origin(source, axis) for source in sources}
    return frozenset(found)


def sites_by_row(
    provenance: Provenance[ModelGraph], outline: Outline, rows: Origins, groupings: Collection[str]
) -> dict[str, int]:
    """For each unknown that has an element for each row, that axis. Groups are known by label."""
    graph, observed = provenance.graph, outline.of_kind("observed")
    found: set[Origin] = set()
    for name, info in observed.items():
        for node in graph.uses[name] if info.shape and not info.sample_ndim else ():
            if node.shape[:1] == info.shape[:1]:
                found |= provenance.axes(node)[0]
    for _, first, second in provenance.products:  # as in cholesky(kernel(x)) @ noise
        if (first | second) & rows:
            found |= first | second

    lengths = {info.shape[:1] for info in observed.values()}
    unknowns = outline.of_kind("unknown")
    for name, info in unknowns.items():
        if info.num_scans and info.shape[:1] in lengths:
            found.add(Origin(Source("unknown", name), 0))
        elif info.event_ndim == 1:  # as a Gaussian process is, at the rows of its inputs
            square = (provenance.axes(x)[-2:] for x in graph.uses[name] if len(x.shape) > 1)
            if any(first & second & rows for first, second in square):
                found.add(Origin(Source("unknown", name), len(info.shape) - 1))

    def is_by_row(name: str, axis: int) -> bool:
        info = unknowns[name]
        return info.shape[axis] > 1 and info.dims[axis] not in groupings

    own = [(source.name, axis) for source, axis in sorted(found) if source.kind == "unknown"]
    return {
        name: axis
        for name, axis in own
        if name in unknowns and axis < len(unknowns[name].shape) and is_by_row(name, axis)
    }

"""Which groupings a model takes as steps in time, and so needs without gaps."""

from collections.abc import Callable

from jaxprob.constraints import real
from jaxprob.core.display import listing
from jaxprob.core.labels import Labels, is_sorted, joined, text
from jaxprob.models.data import times
from jaxprob.models.data.arguments import Arguments
from jaxprob.models.flow import Flow, Value, sources_of
from jaxprob.models.outline import Outline
from jaxprob.tracing.jaxprs import split_scan

OutlineOf = Callable[[Arguments], Outline]
_SHAPE_ERRORS = TypeError, ValueError, IndexError  # of a model whose data fits other groups


def with_every_step(arguments: Arguments, outline_of: OutlineOf) -> Arguments:
    """A time that has no rows is a step all the same."""
    candidates: dict[str, Labels | ValueError] = {}
    for codes, found in arguments.groupings_by_array().items():
        tags = arguments.tags_of(codes)
        try:
            if not tags.is_ordered:
                candidates[found.name] = times.every_step(
                    found.labels, found.name, tags.has_chosen_labels
                )
        except ValueError as doubt:  # which matters only if they are times
            if is_sorted(found.labels) or not isinstance(found.labels[0], str):
                candidates[found.name] = doubt
    own = arguments.labels_by_grouping()
    irregular = [name for name, steps in candidates.items() if steps != own[name]]
    for name in steps_in_time(arguments, irregular, outline_of):
        if isinstance(steps := candidates[name], ValueError):
            raise steps
        arguments = arguments.relabelled({name: steps})
        try:
            outline_of(arguments)
        except _SHAPE_ERRORS as error:
            gaps = joined(own[name], steps)[len(own[name]) :]
            raise ValueError(
                f"The model takes a step in time for each {name!r}, so also for"
                f" {listing(map(text, gaps))}, for which its other data has no rows. Index the"
                " series by .codes, or add those rows. To take one step for each label instead,"
                " make the column an ordered categorical."
            ) from error
    return arguments


def steps_in_time(arguments: Arguments, names: list[str], outline_of: OutlineOf) -> list[str]:
    """Those of these groupings with which one of the model's series grows."""
    try:
        lengths = _series_lengths(outline_of(arguments)) if names else []
    except Exception:  # a model that is broken says so when it is run
        return []

    def is_time(name: str) -> bool:
        labels = arguments.labels_by_grouping()[name]
        if not {len(labels), len(labels) - 1} & set(lengths):
            return False
        try:
            longer = outline_of(arguments.relabelled({name: (*labels, labels[0])}))
        except _SHAPE_ERRORS:  # it has data for each group, so only the length can tell
            return len(labels) in lengths
        return _series_lengths(longer) != lengths

    return list(filter(is_time, names))


def _series_lengths(outline: Outline) -> list[int]:
    """Of families over time, of scans with a carry, and of running sums of a real unknown."""
    sites = outline.sites
    lengths = [length for info in sites.values() for length in info.series_lengths]

    def runs_along_noise(values: list[Value], length: int) -> bool:
        found = (sites[x.name] for x in sources_of(values) if x.kind == "unknown")
        return any(length in info.shape and info.fixed_support == real for info in found)

    for step in Flow.of(outline, {}).steps:
        equation = step.equation
        if step.name == "cumsum":
            length = equation.invars[0].aval.shape[equation.params["axis"]]  # type: ignore[attr-defined]
            lengths += [length] * runs_along_noise(step.inputs, length)
        elif step.name == "scan":
            _, carry, xs = split_scan(equation, step.inputs[: len(equation.invars)])
            length = equation.params["length"]
            has_sites = any(length in info.shape[: info.num_scans] for info in sites.values())
            lengths += [length] * bool(carry and (has_sites or runs_along_noise(xs, length)))
    return lengths

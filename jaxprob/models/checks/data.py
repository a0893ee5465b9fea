"""Every check of what a model does with its data, in one pass."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from jaxprob.constraints._discrete import IntegerInterval, WholeBetween
from jaxprob.core.display import warn
from jaxprob.models.checks import indices, integers
from jaxprob.models.checks.data_faults import DataFault
from jaxprob.models.flow import Flow, Source, Step, origin_of, sites_among, sources_of
from jaxprob.models.outline import Outline, SiteInfo
from jaxprob.models.requirements import required_by

Check = Callable[[Step], Iterator[DataFault]]

_LOOKUPS = "gather", "dynamic_slice"
_CHECKS: dict[str, tuple[Check, ...]] = {
    **dict.fromkeys(integers.MAY_OVERFLOW, (integers.overflow,)),
    **dict.fromkeys(_LOOKUPS, (indices.out_of_range,)),
    **dict.fromkeys(["select_n", "eq"], (indices.bad_codes,)),
    **dict.fromkeys(["scatter-add", "scatter-min", "scatter-max"], (indices.dropped_rows,)),
    "convert_element_type": (integers.overflow, integers.rounding),
}


def check_requirements(flow: Flow) -> None:
    """Those of `site.require`, in the order in which the model states them."""
    for step in flow.steps:
        if (message := required_by(step.equation)) is None or step.inputs[0].compute is None:
            continue
        if not (holds := step.inputs[0].numbers()).all():
            where = np.flatnonzero(~holds.ravel())
            place = f" at index {where[0]}" + f" and {len(where) - 1} more" * (len(where) > 1)
            origin = origin_of(step.inputs[0])
            found = f" This is about the data{origin}{place * (holds.size > 1)}."
            raise ValueError(message + found * bool(origin or holds.size > 1))


def check_outcomes(outline: Outline, flow: Flow, sources: Mapping[int, Source]) -> None:
    """No outcome of a discrete unknown may index out of range. The least and greatest are tried."""
    ends = {name: _ends_of(info) for name, info in outline.of_kind("unknown").items()}
    indexing = (x for step in flow.steps if step.name in _LOOKUPS for x in step.inputs[1:])
    names = [name for name in sites_among(sources_of(indexing)) if ends.get(name)]
    for side in (0, 1) if names else ():
        tried = Flow.of(outline, sources, {name: ends[name][side] for name in names})
        steps = (
            x
            for x in tried.steps
            if x.name in _LOOKUPS and sites_among(sources_of(x.inputs[1:])) & {*names}
        )
        with np.errstate(all="ignore"):
            for fault in (x for step in steps for x in indices.out_of_range(step)):
                if fault.matters(tried, {}):
                    raise ValueError(fault.message)


def _ends_of(info: SiteInfo) -> tuple[int, ...]:
    """Of a support of whole numbers that all the site's elements share, if it is finite."""
    support = info.fixed_support
    if not isinstance(support, IntegerInterval | WholeBetween):
        return ()
    ends = (
        np.max(np.asarray(support.low, float), initial=-np.inf),
        np.min(np.asarray(support.high, float), initial=np.inf),
    )
    return tuple(map(int, ends)) if np.isfinite(ends).all() and ends[0] <= ends[1] else ()


def check_data(
    flow: Flow, left_out: Callable[[], Mapping[str, np.ndarray]], categories: Mapping[str, int]
) -> None:
    """Refuse what is certainly wrong, and warn of the first thing that probably is."""
    with np.errstate(all="ignore"):
        suspects = [x for s in flow.steps for check in _CHECKS.get(s.name, ()) for x in check(s)]
        if categories:
            suspects += [x for s in flow.steps for x in indices.other_categories(s, categories)]
        faults = [suspect for suspect in suspects if suspect.matters(flow, left_out())]
    for fault in faults:
        if fault.is_certain:
            raise ValueError(fault.message)
    for fault in faults[:1]:  # the later ones often follow from it
        warn(fault.message)

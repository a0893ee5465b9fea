"""Every check of what a model does with its data, in one pass."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from jaxprob.core.display import warn
from jaxprob.models.checks import indices, integers
from jaxprob.models.checks.data_faults import DataFault
from jaxprob.models.flow import Flow, Step

Check = Callable[[Step], Iterator[DataFault]]

_CHECKS: dict[str, tuple[Check, ...]] = {
    **dict.fromkeys(integers.MAY_OVERFLOW, (integers.overflow,)),
    **dict.fromkeys(["gather", "dynamic_slice"], (indices.out_of_range,)),
    **dict.fromkeys(["select_n", "eq"], (indices.bad_codes,)),
    **dict.fromkeys(["scatter-add", "scatter-min", "scatter-max"], (indices.dropped_rows,)),
    "convert_element_type": (integers.overflow, integers.rounding),
}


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

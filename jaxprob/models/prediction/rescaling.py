"""A column that the model centres or scales by its own rows has other units in other rows."""

import collections
from collections.abc import Iterable

import numpy as np

from jaxprob.core.display import listing, warn
from jaxprob.models.flow import Flow, Step, Value, ancestors_of, sources_of
from jaxprob.models.model import Model
from jaxprob.tracing.jaxprs import shape_of

_RESHAPES = "broadcast_in_dim", "convert_element_type", "reshape"
_NEGLIGIBLE = 1e-3  # of the column's spread, or of a divisor: the order of the rows can do as much

Kind = tuple[str, frozenset[str]]  # an operation, and the arguments behind both of its operands


def warn_of_rescaled_columns(flow: Flow, sites: Iterable[str], fitted: Model | None) -> None:
    """If one of these sites reads such a column, and the statistic is not that of the fit."""
    if fitted is None or not (found := _rescalings(flow)):
        return
    read = ancestors_of(value for site in sites for value in flow.uses[site])
    in_the_fit = _rescalings(fitted._flow(fitted._outline()))
    for (operation, names), steps in found.items():
        for new, old in zip(steps, in_the_fit[operation, names], strict=False):
            if new.outputs[0] in read and _is_by_statistic(old, names, fitted) and _moved(old, new):
                warn(
                    f"The model centres or scales {listing(sorted(names))} by a statistic of its"
                    f" own rows{new.place}. These rows give another value than those of the fit, so"
                    " the draws do not apply to them. Compute it once, outside the model, and pass"
                    " it as an argument."
                )
                return


def _rescalings(flow: Flow) -> dict[Kind, list[Step]]:
    """The differences and quotients of data alone, whose operands have an argument in common."""
    found = collections.defaultdict(list)
    for step in flow.steps:
        if step.name in ("sub", "div") and step.depth == 0 and step.outputs[0].compute:
            column, statistic = step.inputs
            if (names := _arguments_of(statistic)) and (shared := names & _arguments_of(column)):
                found[step.name, shared].append(step)
    return found


def _arguments_of(value: Value) -> frozenset[str]:
    return frozenset(source.name for source in sources_of([value]) if source.kind == "argument")


def _is_by_statistic(step: Step, names: frozenset[str], model: Model) -> bool:
    """Whether the first operand has the rows of one of these arguments, and the second has not."""
    column, statistic = map(shape_of, step.equation.invars)
    arguments = zip(model.arguments.names, model.arguments.arrays, strict=True)
    lengths = {len(x) for name, x in arguments if name in names and x.ndim}
    is_share = step.name == "div" and _is_total(step.inputs[1])  # weights, which should add up to 1
    return any(n in column and n not in statistic for n in lengths) and not is_share


def _is_total(value: Value) -> bool:
    while value.operation in _RESHAPES:
        value = value.parents[0]
    return value.operation == "reduce_sum"


def _moved(old: Step, new: Step) -> bool:
    before, after = (step.inputs[1].numbers() for step in (old, new))
    if before.shape != after.shape:
        return False
    with np.errstate(all="ignore"):
        column = np.ma.masked_invalid(old.inputs[0].numbers())
        unit = np.abs(before) if old.name == "div" else column.std(0)
        return bool(np.any(np.abs(after - before) > _NEGLIGIBLE * unit))

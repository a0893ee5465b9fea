"""Whether wrong elements of a value matter, or are masked before any site sees them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxprob.models.flow import Flow, Step, Value
from jaxprob.tracing import numpy_rules
from jaxprob.tracing.primitives import ELEMENTWISE, REARRANGING, REDUCTIONS


class DataFault(NamedTuple):
    message: str
    value: Value | None = None  # if it is None, the fault counts whatever becomes of the value
    wrong: np.ndarray | None = None  # which of its elements are
    is_certain: bool = False

    def matters(self, flow: Flow, left_out: Mapping[str, np.ndarray]) -> bool:
        """`left_out` flags the rows of each site that are missing."""
        if self.value is None or self.wrong is None:
            return True
        wrong = {self.value: self.wrong}
        for step in flow.steps:
            if any(value in wrong for value in step.inputs):
                if (flags := _follow(step, wrong)) is None:
                    return True
                if flags.any():
                    wrong[step.outputs[0]] = flags
        return any(
            _is_scored(wrong[value], left_out.get(site))
            for site, values in flow.uses.items()
            for value in values
            if value in wrong
        )


def picked_by(step: Step, wrong_index: np.ndarray) -> np.ndarray:
    """The elements that a `gather` or a `dynamic_slice` takes at these indices."""
    shape = numpy_rules.output_of(step.equation).shape
    if step.name == "gather":
        offsets = step.equation.params["dimension_numbers"].offset_dims
    else:
        offsets = range(len(shape))
    flags = np.expand_dims(wrong_index, tuple(step.depth + axis for axis in offsets))
    return np.broadcast_to(flags, flags.shape[: step.depth] + shape)


def _is_scored(flags: np.ndarray, left_out: np.ndarray | None) -> bool:
    if left_out is None or left_out.shape != flags.shape:
        return True
    return bool((flags & ~left_out).any())


def _follow(step: Step, wrong: Mapping[Value, np.ndarray]) -> np.ndarray | None:
    """The wrong elements of a step's output, or None if any might be."""
    equation, depth, first = step.equation, step.depth, step.inputs[0]
    if step.name in ("gather", "dynamic_slice") and first not in wrong:
        flags = next(wrong[index] for index in step.inputs[1:] if index in wrong)
        return picked_by(step, np.asarray(flags.any(-1)) if step.name == "gather" else flags)
    if step.name in REDUCTIONS:
        return np.asarray(wrong[first].any(tuple(depth + axis for axis in equation.params["axes"])))
    if step.name == "dot_general":  # a wrong element spoils every sum that it is part of
        shapes = ((1,) * depth + variable.aval.shape for variable in equation.invars)  # type: ignore[attr-defined]
        left, right = (
            wrong.get(x, np.zeros(s, bool)) for x, s in zip(step.inputs, shapes, strict=True)
        )
        pairs = [left, np.ones_like(right)], [np.ones_like(left), right]
        return np.logical_or(*(numpy_rules.apply_rule(equation, pair, depth) for pair in pairs))
    if step.name not in ELEMENTWISE and step.name not in REARRANGING:
        return None
    shapes = ((1,) * depth + variable.aval.shape for variable in equation.invars)  # type: ignore[attr-defined]
    each = [wrong.get(x, np.zeros(s, bool)) for x, s in zip(step.inputs, shapes, strict=True)]
    if step.name in REARRANGING:
        return (
            numpy_rules.apply_rule(equation, each, depth)
            if numpy_rules.has_rule(equation)
            else None
        )
    if step.name == "select_n" and first.compute and first not in wrong:
        return numpy_rules.apply_rule(equation, [first.numbers(), *each[1:]], depth)
    ndim = depth + numpy_rules.output_of(equation).ndim
    flags = np.any(np.broadcast_arrays(*numpy_rules.aligned(each, ndim)), 0)
    if step.name in ("mul", "and"):  # with a mask
        masks = [x.numbers() != 0 for x in step.inputs if x.compute and x not in wrong]
        for mask in numpy_rules.aligned(masks, ndim):
            flags = flags & mask
    return flags

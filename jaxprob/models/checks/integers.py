"""Arithmetic and conversions whose results do not fit their type."""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from jaxprob.core.inputs import describe_first
from jaxprob.models.checks.data_faults import DataFault
from jaxprob.models.data.digits import loses_digits, rounding_message
from jaxprob.models.flow import Step, origin_of
from jaxprob.tracing import numpy_rules

# What bounds the size of a result, from the sizes of its operands.
_BOUNDS: dict[str, Callable[[Iterable[float]], float]] = {"add": sum, "sub": sum, "mul": math.prod}
MAY_OVERFLOW = (
    *_BOUNDS,
    *("convert_element_type", "cumprod", "cumsum", "dot_general", "integer_pow"),
    *("reduce_prod", "reduce_sum", "square"),
)
_WHOLE_IN_FLOAT32 = 2**24


def overflow(step: Step) -> Iterator[DataFault]:
    """Unsigned integers wrap on purpose, in hashes and random bits."""
    dtype = numpy_rules.output_of(step.equation).dtype
    if not (step.outputs[0].is_at_hand and dtype.kind == "i"):
        return
    arrays, limits = [value.numbers() for value in step.inputs], np.iinfo(dtype)
    if step.name in _BOUNDS and _BOUNDS[step.name](map(_largest, arrays)) <= limits.max:
        return
    exact = numpy_rules.apply_rule(step.equation, [x.astype(float) for x in arrays], step.depth)
    origin, result = origin_of(*step.inputs), step.outputs[0]
    if (gaps := np.isnan(exact)).any():
        message = (
            f"A gap{origin} becomes the integer 0{step.place}: {describe_first(exact, gaps)}."
            " Drop those rows, or give them a value or a group of their own."
        )
        yield DataFault(message, result, gaps, is_certain=True)
    if (beyond := (exact < limits.min) | (exact > limits.max)).any():
        message = (
            f"An integer{origin} does not fit {dtype}{step.place}: it should be"
            f" {describe_first(exact, beyond)}, and JAX would give another. Convert to float"
            " first, as in x.astype(float) ** 2, or enable float64."
        )
        yield DataFault(message, result, beyond, is_certain=True)


def rounding(step: Step) -> Iterator[DataFault]:
    """Seconds since 1970 fit 32 bits as integers, and are lost once they meet a float."""
    (value,), dtype = step.inputs, numpy_rules.output_of(step.equation).dtype
    is_integer = step.equation.invars[0].aval.dtype in (np.int32, np.int64)  # type: ignore[attr-defined]
    if not (dtype == np.float32 and is_integer and value.is_at_hand):
        return
    if _largest(value.numbers()) > _WHOLE_IN_FLOAT32 and loses_digits(value.numbers()):
        yield DataFault(rounding_message(f"An integer{origin_of(value)}{step.place},"))


def _largest(x: np.ndarray) -> float:
    return max(float(x.max(initial=0)), -float(x.min(initial=0)))

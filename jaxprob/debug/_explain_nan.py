"""Say where a NaN or an inf comes from."""

import dataclasses
import functools
import io
import linecache
import re
import traceback
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

import jax
import numpy as np

from jaxprob.core.inputs import describe_first
from jaxprob.debug import _remedies
from jaxprob.debug._call import FloatCall, Leaves, weighted_sum
from jaxprob.debug._labels import Label, Location, users_line, with_labels
from jaxprob.debug._provenance import (
    LITERAL,
    Origin,
    find_operands,
    find_origin,
    is_bad,
    is_elementwise,
)
from jaxprob.safe import exclude_unused
from jaxprob.tracing.jaxprs import NEEDS_VALUES, run


@dataclasses.dataclass(frozen=True)
class NanReport:
    """What `explain_nan` found. It is true if the value and the gradient are finite."""

    stage: str | None = None  # "value" or "gradient": which of them is spoilt
    operation: str = ""
    location: Location | None = None
    indices: tuple[tuple[int, ...], ...] = ()  # of the offending elements of its result
    inputs: tuple[float, ...] = ()  # of the first of them, if the operation is element-wise
    steps: tuple[int, ...] = ()  # the index in each loop around it
    cause: str = ""
    remedy: str = ""

    @property
    def ok(self) -> bool:
        return self.stage is None

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        if self.ok:
            return "The value and the gradient are finite."
        lines = [f"The {self.stage} is not finite. {self.cause}"]
        if self.location:
            steps = "".join(f", in step {step} of a loop" for step in self.steps)
            lines += [
                f"  at {self.location}{steps}",
                f"    {linecache.getline(*self.location).strip()}",
            ]
        return "\n".join([*filter(str.strip, lines), self.remedy])


def explain_nan(f: Callable[..., Any], *args: Any) -> NanReport:
    """Find the first operation whose NaN or inf reaches the value of `f(*args)`, or its gradient.

    The gradient is taken for every float leaf of `args`. The search sees inside `jit`, loops and
    branches, and passes over what is harmless, such as a masked logit of -inf.

    >>> jp.debug.explain_nan(lambda x: jnp.sqrt(x)[1], jnp.array([0.0, 1.0]))
    The gradient is not finite. The derivative of sqrt is inf at index 0, for the input 0.0.
      at ...
    These elements never reach the result, ... jp.safe.exclude_unused...
    """
    call = FloatCall(f, args, "explain_nan")
    try:
        jaxpr, labels = with_labels(jax.make_jaxpr(call.outputs)(call.leaves))
    except NEEDS_VALUES:
        return _explain_eagerly(call)
    stage, origin = "value", find_origin(jaxpr, call.leaves, call.names)
    if origin is None and call.leaves:
        gradient = _derivative(lambda leaves: weighted_sum(run(jaxpr, *leaves)), call.leaves)
        stage, origin = "gradient", find_origin(gradient, call.leaves, call.names)
    if origin is None:
        return NanReport()
    if origin.label is None:
        label, operands = Label(origin.primitive, None, None, False, ()), origin.operands
    else:
        label = labels[origin.label]
        path = (*label.parents, origin.label)
        operands = find_operands(jaxpr, call.leaves, path, origin.steps) or origin.operands
    return _report(stage, origin, label, operands, _is_mended_by_excluding(call, stage))


def _derivative(total: Callable[[Leaves], Any], leaves: Leaves) -> Any:
    try:
        return jax.make_jaxpr(jax.grad(total))(leaves)
    except ValueError:  # a while loop has forward mode only
        ones = [np.ones_like(leaf) for leaf in leaves]
        return jax.make_jaxpr(lambda leaves: jax.jvp(total, (leaves,), (ones,))[1])(leaves)


def _is_finite(tree: Any) -> bool:
    return not any(is_bad(leaf).any() for leaf in jax.tree.leaves(tree))


def _is_mended_by_excluding(call: FloatCall, stage: str) -> bool:
    try:
        return stage == "gradient" and _is_finite(jax.grad(exclude_unused(call.total))(call.leaves))
    except ValueError:
        return False


def _report(stage: str, origin: Origin, label: Label, operands: Any, mended: bool) -> NanReport:
    indices = tuple(map(tuple, np.argwhere(origin.made).tolist()))
    inputs: tuple[float, ...] = ()
    if is_elementwise(label.operation, operands, origin.made.shape):
        arrays = (np.broadcast_to(np.asarray(x), origin.made.shape) for x in operands)
        inputs = tuple(float(str(x[indices[0]].real + 0.0)) for x in arrays)
    # In a gradient, an operation's own NaN shows as its result, and that of its rule as another's.
    is_slope = stage == "gradient" and not _is_own_result(origin, label, operands)
    if mended:
        remedy = _remedies.DISCARDED
    elif is_slope:
        remedy = _remedies.for_gradient(label.operation)
    else:
        is_data = origin.source not in (None, LITERAL)
        remedy = _remedies.for_value([label.within, label.operation], is_data, label.in_jaxprob)
    cause = _describe(origin, label, inputs, is_slope)
    where = label.operation, label.location, indices, inputs, origin.steps
    return NanReport(stage, *where, cause, remedy)


def _describe(origin: Origin, label: Label, inputs: tuple[float, ...], is_slope: bool) -> str:
    name, found = label.operation, describe_first(origin.result, origin.made)
    if label.within and label.within != name:
        name += f" (inside {label.within})"
    if origin.source == LITERAL and name:
        return f"{name} gives {found}, which is a constant in the code."
    if origin.source:
        meeting = f"It first meets {name}, which gives" if name else "The result is"
        return f"The cause is in {origin.source}. {meeting} {found}."
    if inputs:
        found += f", for the input{'s' * (len(inputs) > 1)} {' and '.join(map(str, inputs))}"
    return f"The derivative of {name} is {found}." if is_slope else f"{name} gives {found}."


def _is_own_result(origin: Origin, label: Label, operands: Any) -> bool:
    same = functools.partial(np.array_equal, equal_nan=True)
    return origin.primitive == label.operation and all(map(same, origin.operands, operands))


def _explain_eagerly(call: FloatCall) -> NanReport:
    """A boolean index or a Python `if` rules out a jaxpr. JAX can still stop at the first NaN."""
    for stage, f in ("value", call.outputs), ("gradient", jax.grad(call.total)):
        if _is_finite(f(call.leaves)):
            continue
        operation, location = "an operation", None
        try:
            with jax.debug_nans(True), jax.debug_infs(True), redirect_stdout(io.StringIO()):
                f(call.leaves)
        except FloatingPointError as error:
            operation = re.findall(r"encountered in (?:jit\()?(\w+)|$", str(error))[0] or operation
            location = _raised_at(error)
        remedy = _remedies.for_value([operation], False, False)
        if stage == "gradient":
            mended = _is_mended_by_excluding(call, stage)
            remedy = _remedies.DISCARDED if mended else _remedies.for_gradient(operation)
        cause = f"The first NaN or inf, which may be a harmless one, comes from {operation}."
        return NanReport(stage, operation, location, cause=cause, remedy=remedy)
    return NanReport()


def _raised_at(error: BaseException) -> Location | None:
    """For an error in a backward pass, JAX gives the forward pass's traceback as the cause."""
    for exception in filter(None, (error, error.__cause__)):
        frames = traceback.extract_tb(exception.__traceback__)[::-1]
        if found := users_line([Location(f.filename, f.lineno or 0) for f in frames]):
            return found
    return None

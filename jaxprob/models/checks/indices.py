"""Indices and group codes that JAX would silently clamp, wrap around or drop."""

import itertools
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import JaxprEqn

from jaxprob.core.inputs import describe_first
from jaxprob.models.checks.data_faults import DataFault, picked_by
from jaxprob.models.flow import Step, Value, origin_of, sources_of

_JAX_FILES = os.path.dirname(jax.__file__) + os.sep


class Lookup(NamedTuple):
    """Codes that choose among `size` groups."""

    codes: Value
    size: int

    @classmethod
    def of(cls, step: Step) -> "Lookup | None":
        if step.name == "select_n":
            return _as_index(step)
        return _as_one_hot(step) if step.name == "eq" else None

    @property
    def is_data(self) -> bool:
        """An array that the function closes over may be a formula, unless its codes repeat."""
        kinds = {source.kind for source in sources_of([self.codes])}
        repeats = self.codes.numbers().size > self.size
        return bool(kinds - {"constant"}) or (bool(kinds) and repeats)


def out_of_range(step: Step) -> Iterator[DataFault]:
    """Only in what `x[i]` makes: a `mode=`, or a slice of several elements, clamps on purpose."""
    shape, params = step.equation.invars[0].aval.shape, step.equation.params  # type: ignore[attr-defined]
    if step.name == "dynamic_slice":
        by_axis = [(axis, x, ...) for axis, x in enumerate(step.inputs[1:])]
    elif params["mode"] == jax.lax.GatherScatterMode.PROMISE_IN_BOUNDS or _is_mapped_slice(params):
        axes = params["dimension_numbers"].start_index_map
        by_axis = [(axis, step.inputs[1], (..., column)) for column, axis in enumerate(axes)]  # type: ignore[misc]
    else:
        return
    for axis, value, part in by_axis:
        if value.compute is None or params["slice_sizes"][axis] != 1:
            continue
        index, size = value.numbers()[part], shape[axis]
        if (outside := (index < 0) | (index >= size)).any() and not _may_have_a_mode(step.equation):
            # JAX has added the size to an index that was negative.
            found = describe_first(np.where(index < 0, index - size, index), outside)
            message = (
                f"An index{origin_of(value)} is out of range for an axis of size {size}"
                f"{step.place}: it is {found}. JAX would silently use the nearest element. Number"
                f" groups from 0 to {size - 1}, or make the array longer. To clamp on purpose, use"
                " jnp.clip."
            )
            yield DataFault(message, step.outputs[0], picked_by(step, outside), is_certain=True)


def bad_codes(step: Step) -> Iterator[DataFault]:
    if (lookup := Lookup.of(step)) is None or (codes := lookup.codes.numbers()).size == 0:
        return
    is_one_hot = step.name == "eq"
    if codes.min() >= 0:
        yield from _numbered_from_one(step, lookup) if is_one_hot else ()
        return
    counts_back = codes.ndim == 0 or (codes.max() < 0 and codes.min() < -1)
    drops_a_reference = is_one_hot and lookup.codes.operation in ("add", "sub")  # one_hot(g - 1)
    if lookup.is_data and not (counts_back or drops_a_reference):
        fate = "gives that row no group" if is_one_hot else "counts it from the end"
        message = (
            f"A group code{origin_of(lookup.codes)} is {describe_first(codes, ~(codes >= 0))}"
            f"{step.place}, and JAX {fate}. pandas writes -1 for a gap or an unknown label: drop"
            " those rows, or give them a group. To count from the end on purpose, use i % size."
        )
        yield DataFault(message) if is_one_hot else DataFault(message, step.outputs[0], codes < 0)


def dropped_rows(step: Step) -> Iterator[DataFault]:
    """By `segment_sum`, `bincount` and `x.at[i].add`."""
    axes = step.equation.params["dimension_numbers"].scatter_dims_to_operand_dims
    if len(axes) == 1 and step.inputs[1].is_at_hand and step.inputs[1].numbers().size:
        size = step.equation.invars[0].aval.shape[axes[0]]  # type: ignore[attr-defined]
        yield from _numbered_from_one(step, Lookup(step.inputs[1], size))


def other_categories(step: Step, counts: Mapping[str, int]) -> Iterator[DataFault]:
    """`counts` has the number of categories of each argument that is categorical."""
    if (lookup := Lookup.of(step)) is None or (source := lookup.codes.source) is None:
        return
    count = counts.get(source.name, lookup.size)
    is_reference_coding = step.name == "eq" and count == lookup.size + 1
    if count != lookup.size and not is_reference_coding:
        yield DataFault(
            f"The number of categories of {source.name!r} is {count}, but its codes choose among"
            f" {lookup.size}{step.place}, so they may mean other groups than they did in the fit."
            " Pass the run itself, which matches them by label, and index with them only what has"
            " one entry for each."
        )


def _numbered_from_one(step: Step, lookup: Lookup) -> Iterator[DataFault]:
    """A last code beside a 0 is the usual way to leave a group out on purpose."""
    codes, size = lookup.codes.numbers(), lookup.size
    if codes.min() > 0 and codes.max() == size and lookup.is_data:
        yield DataFault(
            f"A group code{origin_of(lookup.codes)} is {size}, but there are only {size} groups"
            f"{step.place}, so JAX gives those rows none. Number groups from 0 to {size - 1}."
        )


def _as_index(step: Step) -> Lookup | None:
    """Indexing starts with `where(i < 0, i + size, i)`."""
    is_negative, codes, shifted, *_ = *step.inputs, step.inputs[0]
    if shifted.operation != "add" or shifted.parents[0] is not codes or not shifted.is_at_hand:
        return None
    # For a NumPy array the comparison was made beforehand, and is a constant.
    if is_negative.operation and (is_negative.operation, is_negative.parents[0]) != ("lt", codes):
        return None
    size = shifted.parents[1].numbers()
    return Lookup(codes, int(size.item())) if size.size == 1 else None


def _as_one_hot(step: Step) -> Lookup | None:
    """It is `codes[..., None] == arange(size)`."""
    if not step.outputs[0].is_at_hand:
        return None
    for column, groups in step.inputs, step.inputs[::-1]:
        counts = groups.numbers().ravel()
        is_range = counts.size > 1 and np.array_equal(counts, np.arange(counts.size))
        is_outer = column.numbers().shape != groups.numbers().shape
        if is_range and is_outer and column.operation in ("broadcast_in_dim", "reshape"):
            return Lookup(column.parents[0], counts.size)
    return None


def _is_mapped_slice(params: Mapping[str, Any]) -> bool:
    """Whether a gather is what `vmap` makes of a `dynamic_slice`."""
    clips = params["mode"] == jax.lax.GatherScatterMode.CLIP
    return clips and not params["dimension_numbers"].collapsed_slice_dims


def _may_have_a_mode(equation: JaxprEqn) -> bool:
    """For one index, `x.at[i].get(mode="clip")` traces just as `x[i]` does. The calls differ."""
    traceback: Any = equation.source_info.traceback
    frames = traceback.frames if traceback else ()
    in_jax = itertools.takewhile(lambda frame: frame.file_name.startswith(_JAX_FILES), frames)
    is_by_get = any(frame.function_name.endswith(".get") for frame in in_jax)
    mode = equation.params.get("mode")
    return is_by_get and mode != jax.lax.GatherScatterMode.PROMISE_IN_BOUNDS

"""Evaluate a model for all outcomes at once.

A table is a value with its axes of outcomes in front. Along the value's own axes it has size 1
wherever it is known not to change. So `mean[z]` is one number for each outcome, however many rows
there are, and its gradient is a sum rather than a scatter.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.core.arrays import Shape
from jaxprob.models.enumeration.axes import Alignment, Axes, Labels
from jaxprob.models.enumeration.lookups import Lookup
from jaxprob.tracing.graph import Node, Step
from jaxprob.tracing.jaxprs import bind
from jaxprob.tracing.primitives import ELEMENTWISE, REDUCTIONS

Rule = Callable[[Step, Sequence[Array]], list[Array]]


def evaluate(axes: Axes) -> dict[Node, Array]:
    tables = dict(axes.graph.leaves)
    for block in axes.variables.blocks:
        for site, outcomes in block.outcomes().items():
            node = axes.graph.followed[site]
            tables[node] = jnp.asarray(outcomes, node.aval.dtype)
    for step in axes.steps:
        inputs = [tables[node] for node in step.inputs]
        if step in axes.alignments:
            outputs = _over_outcomes(step, inputs, axes.alignments[step])
        else:
            outputs = _RULES.get(step.name, _in_full)(step, inputs)
        tables.update(zip(step.outputs, outputs, strict=True))
    return tables


def expand(table: Array, shape: Shape) -> Array:
    """With its own axes at their full sizes."""
    leading = jnp.shape(table)[: jnp.ndim(table) - len(shape)]
    return (
        table if jnp.shape(table) == leading + shape else jnp.broadcast_to(table, leading + shape)
    )


def arrange(table: Array, labels: Labels) -> tuple[Array, list[int]]:
    """With one leading axis for each label, in their order, and those labels."""
    for axis in reversed([axis for axis, label in enumerate(labels) if label is None]):
        table = jax.lax.index_in_dim(table, 0, axis, keepdims=False)
    kept = [label for label in labels if label is not None]
    while repeated := [label for label in kept if kept.count(label) > 1]:
        first, second, *_ = (axis for axis, label in enumerate(kept) if label == repeated[0])
        table = jnp.moveaxis(jnp.diagonal(table, 0, first, second), -1, first)
        del kept[second]
    if kept != sorted(kept):
        order = sorted(range(len(kept)), key=kept.__getitem__)
        table = table.transpose(*order, *range(len(kept), table.ndim))
    return table, sorted(kept)


def align(table: Array, labels: Labels, count: int) -> Array:
    """With `count` leading axes, of size 1 where no label goes."""
    table, kept = arrange(table, labels)
    return jnp.expand_dims(table, [axis for axis in range(count) if axis not in kept])


def _over_outcomes(step: Step, inputs: Sequence[Array], alignment: Alignment) -> list[Array]:
    count = len(alignment.counts)
    if step.name in ELEMENTWISE:  # these are most steps, and `vmap` is slow to trace
        ndim, aligned = count + len(step.outputs[0].shape), []
        for table, labels in zip(inputs, alignment.inputs, strict=True):
            table = align(table, labels, count) if labels else table
            is_scalar = labels and table.ndim < ndim
            aligned.append(table[(..., *[None] * (ndim - table.ndim))] if is_scalar else table)
        outputs = _elementwise(step, aligned)
    else:
        tables, kept = zip(*map(arrange, inputs, alignment.inputs), strict=True)
        run = functools.partial(_RULES.get(step.name, _in_full), step)
        for axis in reversed(range(count)):
            run = jax.vmap(run, ([0 if axis in labels else None for labels in kept],))
        outputs = run(list(tables))
    return [
        arrange(table, tuple(axis if axis in labels else None for axis in range(count)))[0]
        for table, labels in zip(outputs, alignment.outputs, strict=True)
    ]


def _in_full(step: Step, inputs: Sequence[Array]) -> list[Array]:
    return bind(step.equation, [*map(expand, inputs, (node.shape for node in step.inputs))])


def _as_it_is(step: Step, inputs: Sequence[Array]) -> list[Array]:
    return bind(step.equation, inputs)


def _elementwise(step: Step, inputs: Sequence[Array]) -> list[Array]:
    shape = jnp.broadcast_shapes(*map(jnp.shape, inputs))
    may_be_scalar = step.name not in ("select_n", "clamp")
    return _as_it_is(
        step,
        [x if may_be_scalar and not jnp.ndim(x) else jnp.broadcast_to(x, shape) for x in inputs],
    )


def _broadcast(step: Step, inputs: Sequence[Array]) -> list[Array]:
    (output,), axes = step.outputs, tuple(step.equation.params["broadcast_dimensions"])
    if 0 in output.shape or len(inputs) > 1 or list(axes) != sorted(axes):
        return _in_full(step, inputs)
    return [jnp.expand_dims(inputs[0], [i for i in range(len(output.shape)) if i not in axes])]


def _reshape(step: Step, inputs: Sequence[Array]) -> list[Array]:
    table, before, after = jnp.asarray(inputs[0]), step.inputs[0].shape, step.outputs[0].shape
    if table.size == 1 and 0 not in after:
        return [table.reshape((1,) * len(after))]
    only_adds_or_drops_axes = [n for n in before if n != 1] == [n for n in after if n != 1]
    if not only_adds_or_drops_axes or step.equation.params["dimensions"] is not None:
        return _in_full(step, inputs)
    sizes = (size for size, n in zip(table.shape, before, strict=True) if n != 1)
    return [table.reshape([1 if n == 1 else next(sizes) for n in after])]


def _slice(step: Step, inputs: Sequence[Array]) -> list[Array]:
    (table,), params = inputs, step.equation.params
    if 0 in step.outputs[0].shape:
        return _in_full(step, inputs)
    bounds = zip(table.shape, params["start_indices"], params["limit_indices"], strict=True)
    starts, limits = zip(*((0, 1) if n == 1 else ends for n, *ends in bounds), strict=True)
    return [jax.lax.slice(table, starts, limits, params["strides"])]


def _concatenate(step: Step, inputs: Sequence[Array]) -> list[Array]:
    axis = step.equation.params["dimension"]
    common = jnp.broadcast_shapes(*(_resized(x.shape, {axis: 1}) for x in inputs))
    shapes = (_resized(common, {axis: node.shape[axis]}) for node in step.inputs)
    return _as_it_is(step, [*map(expand, inputs, shapes)])


def _reduce(step: Step, inputs: Sequence[Array]) -> list[Array]:
    sizes = {axis: step.inputs[0].shape[axis] for axis in step.equation.params["axes"]}
    return _as_it_is(step, [expand(inputs[0], _resized(jnp.shape(inputs[0]), sizes))])


def _gather(step: Step, inputs: Sequence[Array]) -> list[Array]:
    (operand, index), params = inputs, step.equation.params
    if params["dimension_numbers"].operand_batching_dims or 0 in step.outputs[0].shape:
        return _in_full(step, inputs)
    lookup, columns = Lookup.of(step.equation), step.inputs[1].shape[-1]
    may_fill = params["mode"] == jax.lax.GatherScatterMode.FILL_OR_DROP
    if not may_fill and all(window.column is None for window in lookup.that_matter(operand)):
        index = jnp.zeros((1,) * index.ndim, index.dtype)  # every row reads the same
    index = expand(index, (*index.shape[:-1], columns))
    return _as_it_is(step, [expand(operand, step.inputs[0].shape), index])


def _resized(shape: Shape, sizes: dict[int, int]) -> Shape:
    return tuple(sizes.get(axis, size) for axis, size in enumerate(shape))


_RULES: dict[str, Rule] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    **dict.fromkeys(REDUCTIONS, _reduce),
    **dict.fromkeys(["squeeze", "transpose", "rev"], _as_it_is),
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "slice": _slice,
    "concatenate": _concatenate,
    "gather": _gather,
}

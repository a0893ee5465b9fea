"""Run the steps that a Python loop has repeated as one vectorised step each.

XLA's time grows faster than the number of operations. Steps are of one kind if they do the same to
values of the same kinds, so those of a kind never depend on each other. Derivative rules are
dropped, so differentiate first.
"""

import collections
import dataclasses
import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, JaxprEqn

from jaxprob.core.arrays import is_traced, take
from jaxprob.tracing.jaxprs import bind, equations_in, interpret, touches_ref
from jaxprob.tracing.primitives import (
    BODIES,
    ELEMENTWISE,
    FACTORISATIONS,
    MOVES,
    REARRANGING,
    REDUCTIONS,
)

T = TypeVar("T")

_FEWEST = 8  # steps of a kind, or operands of one step, that are worth taking together
_ADDITIONS = ("add", "add_any")
# Another library's primitives may treat a batch as more than its rows, so they run one by one.
_SHARED = frozenset(
    [
        *(*ELEMENTWISE, *REDUCTIONS, *REARRANGING, *MOVES, *FACTORISATIONS, *BODIES),
        *("bitcast_convert_type", "cumlogsumexp", "cumsum", "dot_general", "iota", "scan"),
        *("optimization_barrier", "scatter-add", "sort"),
    ]
)


@dataclasses.dataclass(eq=False, slots=True)
class _Value:
    aval: jax.core.ShapedArray
    maker: "_Step | None" = None
    kind: Hashable = None
    array: Any = None
    row: int | None = None  # of the array, if that holds all the values of its kind


@dataclasses.dataclass(eq=False, slots=True)
class _Step:
    name: str
    equation: JaxprEqn
    inputs: list[_Value]
    outputs: list[_Value] = dataclasses.field(default_factory=list)


def vectorize_loops(f: Callable[..., T]) -> Callable[..., T]:
    def run(*args: Any) -> T:
        code, shapes = jax.make_jaxpr(lambda: f(*args), return_shape=True)()
        if any(map(touches_ref, code.eqns)):
            return f(*args)
        steps, outputs = _read(code)
        for alike in _by_kind(_with_long_sums(steps, outputs)):
            _run(alike)
        return jax.tree.unflatten(jax.tree.structure(shapes), map(_own_array, outputs))

    return run


def _read(code: ClosedJaxpr) -> tuple[list[_Step], list[_Value]]:
    """With calls opened up. A slice is told where it starts, so that all slices are alike."""
    steps: list[_Step] = []

    def given(array: Any) -> _Value:
        return _Value(aval := jax.typeof(array), kind=aval, array=array)

    def add(name: str, equation: JaxprEqn, inputs: list[_Value], outputs: Sequence[Any]) -> list:
        steps.append(step := _Step(name, equation, inputs))
        step.outputs += [_Value(v.aval, step) for v in outputs]
        return step.outputs

    def window(equation: JaxprEqn, whole: _Value, start: Sequence[int], output: Any) -> _Value:
        return add("window", equation, [whole, *(given(np.int32(i)) for i in start)], [output])[0]

    def apply(equation: JaxprEqn, inputs: list[_Value]) -> list[_Value]:
        name, params = equation.primitive.name, equation.params
        if name in BODIES:
            return interpret(params[BODIES[name]], inputs, apply, given)
        if name == "slice" and set(params["strides"] or ()) <= {1}:
            return [window(equation, inputs[0], params["start_indices"], equation.outvars[0])]
        if name == "split":
            along_axis = np.arange(inputs[0].aval.ndim) == params["axis"]
            starts = zip(np.cumsum([0, *params["sizes"]]), equation.outvars, strict=False)
            return [window(equation, inputs[0], start * along_axis, v) for start, v in starts]
        is_alike = all(x.aval.shape == inputs[0].aval.shape for x in inputs)
        name = "sum" if name in _ADDITIONS and is_alike else name
        return add(name, equation, inputs, equation.outvars)

    return steps, interpret(code, [], apply, given)


def _with_long_sums(steps: list[_Step], outputs: list[_Value]) -> list[_Step]:
    """A chain of additions becomes one step, and what nothing needs is left out."""
    uses, kept = collections.Counter(outputs), []
    for step in reversed(steps):
        if step.equation.effects or any(uses[x] for x in step.outputs):
            uses.update(step.inputs)
            kept.append(step)
    absorbed = set()
    for step in (step for step in kept if step.name == "sum" and step not in absorbed):
        pending, step.inputs = step.inputs[::-1], []
        while pending:
            x = pending.pop()
            if x.maker and x.maker.name == "sum" and uses[x] == 1:
                absorbed.add(x.maker)
                pending += x.maker.inputs[::-1]
            else:
                step.inputs.append(x)
    return [step for step in reversed(kept) if step not in absorbed]


def _by_kind(steps: list[_Step]) -> list[list[_Step]]:
    """In an order in which they can run."""
    numbers: dict[Hashable, int] = {}
    groups = collections.defaultdict(list)
    for step in steps:
        params = () if step.name == "window" else tuple(step.equation.params.items())
        key = step.name, params, *(x.kind for x in step.inputs), *(x.aval for x in step.outputs)
        try:
            number = numbers.setdefault(key if _can_share(step) else step, len(numbers))
        except TypeError:  # a parameter that has no hash
            number = numbers.setdefault(step, len(numbers))
        groups[number].append(step)
        for position, output in enumerate(step.outputs):
            output.kind = number, position
    return list(groups.values())


def _can_share(step: _Step) -> bool:
    """Keys cannot be stacked as numbers are, and `vmap` runs a branch that is not taken."""
    dtypes = (getattr(x.aval, "dtype", object) for x in (*step.inputs, *step.outputs))
    are_numbers = all(x == np.bool_ or jnp.issubdtype(x, np.number) for x in dtypes)
    inside = {equation.primitive.name for equation in equations_in([step.equation])}
    return are_numbers and inside <= _SHARED and not step.equation.effects


def _run(alike: list[_Step]) -> None:
    if len(alike) >= _FEWEST:
        operands = [_stacked(values) for values in zip(*(x.inputs for x in alike), strict=True)]
        arrays, axes = zip(*operands, strict=True) if operands else ((), ())
        each = functools.partial(_apply, alike[0])
        try:
            results = jax.vmap(each, (list(axes),))(list(arrays)) if 0 in axes else each(arrays)
        except NotImplementedError:  # a primitive with no rule for `vmap`
            pass
        else:
            for row, step in enumerate(alike):
                for output, result in zip(step.outputs, results, strict=True):
                    output.array, output.row = result, row if 0 in axes else None
            return
    for step in alike:
        for output, result in zip(step.outputs, _run_alone(step), strict=True):
            output.array = result


def _run_alone(step: _Step) -> list[Array]:
    shape = step.outputs[0].aval.shape if step.outputs else ()
    if len(step.inputs) >= _FEWEST and step.name == "sum":
        return [_joined(step.inputs).reshape(len(step.inputs), *shape).sum(0)]
    if len(step.inputs) >= _FEWEST and step.name == "concatenate" and len(shape) == 1:
        return [_joined(step.inputs)]
    return _apply(step, [_own_array(x) for x in step.inputs])


def _apply(step: _Step, arrays: Sequence[Any]) -> list[Array]:
    if step.name == "sum":
        return [functools.reduce(operator.add, map(jnp.asarray, arrays))]
    if step.name == "window":
        shape = step.outputs[0].aval.shape
        return [jax.lax.dynamic_slice(arrays[0], arrays[1:], shape, allow_negative_indices=False)]
    return bind(step.equation, arrays)


def _own_array(x: _Value) -> Any:
    return x.array if x.row is None else jax.lax.index_in_dim(x.array, x.row, keepdims=False)


def _stacked(values: Sequence[_Value]) -> tuple[Any, int | None]:
    """With the axis that runs over them, unless they are all the same."""
    first = values[0]
    if all(x.array is first.array and x.row == first.row for x in values):
        return _own_array(first), None
    if all(x.maker is None and not is_traced(x.array) for x in values):
        numbers = np.stack([np.asarray(x.array, first.aval.dtype) for x in values])
        is_one = numbers.tobytes() == numbers[0].tobytes() * len(values)
        return (first.array, None) if is_one else (numbers, 0)
    if all(x.array is first.array for x in values):
        return _take(first.array, np.array([x.row for x in values])), 0
    return _joined(values).reshape(len(values), *first.aval.shape), 0


def _joined(values: Sequence[_Value]) -> Array:
    """Their elements, one after the other."""
    arrays = {id(x.array): x.array for x in values}
    starts = dict(zip(arrays, np.cumsum([0, *map(np.size, arrays.values())]), strict=False))
    places = [
        starts[id(x.array)] + (x.row or 0) * x.aval.size + np.arange(x.aval.size) for x in values
    ]
    pool = jnp.concatenate([jnp.ravel(x) for x in arrays.values()], dtype=values[0].aval.dtype)
    return _take(pool, np.concatenate(places))


def _take(array: Array, rows: np.ndarray) -> Array:
    if len(rows) and (np.diff(rows) == 1).all():
        return array[rows[0] : rows[-1] + 1]
    return take(array, rows)

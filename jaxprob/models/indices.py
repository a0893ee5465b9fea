"""Refuse an index that is out of range, which JAX would silently clamp.

The indices are worked out from a trace of the model, in NumPy, so nothing is compiled. One that
depends on an unknown, on a loop's carry or on traced data is not known, and is not checked.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import JaxprEqn

from jaxprob.core.arrays import is_traced
from jaxprob.core.inputs import describe_first
from jaxprob.debug._labels import line_of
from jaxprob.tracing.jaxprs import BODIES, bind, interpret, split_scan

_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative},
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"eq": np.equal, "ne": np.not_equal, "min": np.minimum, "max": np.maximum},
    **dict.fromkeys(["convert_element_type", "copy", "device_put"], np.nan_to_num),
    "select_n": lambda which, *cases: np.choose(which.astype(int), cases),
}


class _Known(NamedTuple):
    """An array with one more leading axis for each scan around it, computed only if needed."""

    compute: Callable[[], np.ndarray]
    sources: tuple[str, ...] = ()


def check_indices(code: Any, names: Mapping[int, str]) -> None:
    """`names` has the model's arguments and observations, by the identity of their arrays."""

    def walk(jaxpr: Any, inputs: list[Any], depth: int) -> list[_Known | None]:
        def lift(x: Any) -> _Known | None:
            if is_traced(x) or not getattr(x, "is_fully_addressable", True):
                return None
            if jax.dtypes.issubdtype(getattr(x, "dtype", float), jax.dtypes.extended):
                return None
            sources = (names[id(x)],) if id(x) in names else ()
            return _Known(lambda: np.asarray(x)[(None,) * depth], sources)

        def apply(equation: JaxprEqn, inputs: list[Any]) -> list[Any]:
            name = equation.primitive.name
            if name in BODIES:
                return walk(equation.params[BODIES[name]], inputs, depth)
            if name == "scan":
                constants, carry, xs = split_scan(equation, inputs)
                constants = [x and _with_axis(x, depth) for x in constants]
                walk(equation.params["jaxpr"], [*constants, *[None] * len(carry), *xs], depth + 1)
            elif name in ("gather", "dynamic_slice"):
                _check(equation, inputs[1:])
            if name == "scan" or equation.effects or not all(inputs):
                return [None] * len(equation.outvars)
            outputs = functools.cache(lambda: _evaluate(equation, inputs, depth))
            sources = tuple({source: 0 for x in inputs for source in x.sources})
            return [
                _Known(lambda i=i: outputs()[i], sources)  # type: ignore[misc]
                for i in range(len(equation.outvars))
            ]

        return interpret(jaxpr, inputs, apply, lift)

    with np.errstate(all="ignore"):
        walk(code, [], 0)


def _with_axis(x: _Known, axis: int) -> _Known:
    return x._replace(compute=lambda: np.expand_dims(x.compute(), axis))


def _evaluate(equation: JaxprEqn, inputs: list[_Known], depth: int) -> list[np.ndarray]:
    name, arrays = equation.primitive.name, [x.compute() for x in inputs]
    output: Any = equation.outvars[0].aval
    steps = np.broadcast_shapes((1,) * depth, *(x.shape[:depth] for x in arrays))
    if name in _ELEMENTWISE:
        aligned = (x[(..., *[None] * (depth + output.ndim - x.ndim))] for x in arrays)
        return [np.asarray(_ELEMENTWISE[name](*aligned)).astype(output.dtype)]
    if name == "broadcast_in_dim":
        sizes = dict(zip(equation.params["broadcast_dimensions"], arrays[0].shape[depth:]))  # noqa: B905
        shape = tuple(sizes.get(axis, 1) for axis in range(output.ndim))
        return [np.broadcast_to(arrays[0].reshape(steps + shape), steps + output.shape)]
    if name == "iota" and output.ndim == 1:
        return [np.arange(output.size, dtype=output.dtype).reshape(steps + output.shape)]
    arrays = [np.broadcast_to(x, steps + x.shape[depth:]) for x in arrays]
    if name == "squeeze" or (name == "reshape" and equation.params["dimensions"] is None):
        return [arrays[0].reshape(steps + output.shape)]
    if name == "concatenate":
        return [np.concatenate(arrays, depth + equation.params["dimension"])]
    run: Callable[..., Any] = lambda *values: bind(equation, values)  # noqa: E731
    for size in reversed(steps):
        run = jax.vmap(run, axis_size=size)
    with jax.ensure_compile_time_eval():
        return [np.asarray(x) for x in run(*arrays)]


def _check(equation: JaxprEqn, indices: list[_Known | None]) -> None:
    """Only what `x[i]` makes: a `mode=`, or a slice of several elements, is clamped on purpose."""
    shape, params = equation.invars[0].aval.shape, equation.params  # type: ignore[attr-defined]
    if equation.primitive.name == "dynamic_slice":
        by_axis = [(axis, x, ...) for axis, x in enumerate(indices)]
    elif params["mode"] == jax.lax.GatherScatterMode.PROMISE_IN_BOUNDS or _is_mapped_slice(params):
        axes = params["dimension_numbers"].start_index_map
        by_axis = [(axis, indices[0], (..., column)) for column, axis in enumerate(axes)]  # type: ignore[misc]
    else:
        return
    for axis, known, part in by_axis:
        if known is None or params["slice_sizes"][axis] != 1:
            continue
        index, size = known.compute()[part], shape[axis]
        if (outside := (index < 0) | (index >= size)).any():
            # JAX has added the size to an index that was negative.
            found = describe_first(np.where(index < 0, index - size, index), outside)
            source = f" from {', '.join(map(repr, known.sources))}" if known.sources else ""
            place = f", at {line}" if (line := line_of(equation)) else ""
            raise ValueError(
                f"An index{source} is out of range for an axis of size {size}{place}: it is"
                f" {found}. JAX would silently use the nearest element. Number groups from 0 to"
                f" {size - 1}, or make the array longer. To clamp on purpose, use jnp.clip."
            )


def _is_mapped_slice(params: Mapping[str, Any]) -> bool:
    """Whether a gather is what `vmap` makes of a `dynamic_slice`."""
    clips = params["mode"] == jax.lax.GatherScatterMode.CLIP
    return clips and not params["dimension_numbers"].collapsed_slice_dims

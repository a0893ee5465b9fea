"""Common primitives in NumPy, so that a trace can be worked out with nothing compiled.

An array here has `depth` more leading axes than its variable, one for each scan around it.
"""

from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax.extend.core import JaxprEqn

from jaxprob.core.arrays import AnyArray, is_traced
from jaxprob.tracing.jaxprs import bind
from jaxprob.tracing.primitives import REARRANGING


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.dtype.kind == "f":
        return a / b
    return np.where(b == 0, np.array(-1).astype(a.dtype), (a - np.fmod(a, b)) // b)


def _remainder(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.fmod(a, b) if a.dtype.kind == "f" else np.where(b == 0, a, np.fmod(a, b))


def _shift_right(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Without the sign's extension."""
    unsigned = np.dtype(f"u{a.dtype.itemsize}")
    return (a.astype(unsigned) >> b.astype(unsigned)).astype(a.dtype)


ELEMENTWISE: dict[str, Callable[..., np.ndarray]] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": _divide, "rem": _remainder},
    **{"neg": np.negative, "abs": np.abs, "sign": np.sign, "square": np.square},
    **{"floor": np.floor, "ceil": np.ceil, "min": np.minimum, "max": np.maximum},
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"eq": np.equal, "ne": np.not_equal, "and": np.bitwise_and, "or": np.bitwise_or},
    **{"not": np.invert, "shift_right_logical": _shift_right},
    **dict.fromkeys(["convert_element_type", "copy", "device_put", "stop_gradient"], np.asarray),
    "select_n": lambda which, *cases: np.choose(which.astype(int), cases),
}
_REDUCING: dict[str, Callable[..., np.ndarray]] = {"reduce_sum": np.sum, "reduce_prod": np.prod}
_ACCUMULATING: dict[str, Callable[..., np.ndarray]] = {"cumsum": np.cumsum, "cumprod": np.cumprod}
_OTHERS = ("dot_general", "integer_pow", "iota")
_NAMES = frozenset([*ELEMENTWISE, *REARRANGING, *_REDUCING, *_ACCUMULATING, *_OTHERS])

# In these NumPy's arithmetic is JAX's. Half precision and complex numbers are left to JAX.
_SHARED_DTYPES = frozenset(map(np.dtype, "?bhilBHILfd"))


def is_readable(x: AnyArray) -> bool:
    """Whether NumPy can have its numbers now."""
    if not isinstance(x, jax.Array):
        return isinstance(x, int | float) or hasattr(x, "__array__")
    is_key = jax.dtypes.issubdtype(x.dtype, jax.dtypes.extended)
    return not (is_traced(x) or is_key) and x.is_fully_addressable


def has_rule(equation: JaxprEqn) -> bool:
    name, params = equation.primitive.name, equation.params
    is_unusual = params.get("reverse") or (name == "reshape" and params["dimensions"] is not None)
    is_shared = all(dtype in _SHARED_DTYPES for dtype in _dtypes_in(equation))
    return name in _NAMES and is_shared and not is_unusual and len(equation.outvars) == 1


def can_evaluate(equation: JaxprEqn) -> bool:
    """Whether NumPy can hold its operands and results, as it cannot a key, and it has no effect."""
    return not equation.effects and all(isinstance(x, np.dtype) for x in _dtypes_in(equation))


def _dtypes_in(equation: JaxprEqn) -> list[object]:
    return [getattr(v.aval, "dtype", None) for v in (*equation.invars, *equation.outvars)]


def evaluate(equation: JaxprEqn, arrays: Sequence[np.ndarray], depth: int) -> list[np.ndarray]:
    """The outputs, as JAX has them. A primitive with no rule is compiled."""
    if not has_rule(equation):
        return _in_jax(equation, arrays, depth)
    result, dtype = np.asarray(apply_rule(equation, arrays, depth)), output_of(equation).dtype
    if result.dtype.kind == "f" and dtype.kind in "iu":
        result = np.nan_to_num(result.astype(float)).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return [result.astype(dtype, copy=False)]


def apply_rule(equation: JaxprEqn, arrays: Sequence[np.ndarray], depth: int) -> np.ndarray:
    """In the type of `arrays`, which may be wider than the equation's own."""
    name, params, shape = equation.primitive.name, equation.params, output_of(equation).shape
    if name in ELEMENTWISE:
        return ELEMENTWISE[name](*aligned(arrays, depth + len(shape)))
    steps = _steps(arrays, depth)
    arrays = [np.broadcast_to(x, steps + x.shape[depth:]) for x in arrays]

    def own(axes: Sequence[int]) -> tuple[int, ...]:
        return tuple(depth + axis for axis in axes)

    match name:
        case "iota":
            counts = np.indices(shape, sparse=True)[params["dimension"]]
            return np.broadcast_to(counts, steps + shape)
        case "broadcast_in_dim":
            sizes = dict(zip(params["broadcast_dimensions"], arrays[0].shape[depth:], strict=True))
            padded = tuple(sizes.get(axis, 1) for axis in range(len(shape)))
            return np.broadcast_to(arrays[0].reshape(steps + padded), steps + shape)
        case "reshape" | "squeeze":
            return arrays[0].reshape(steps + shape)
        case "concatenate":
            return np.concatenate(arrays, depth + params["dimension"])
        case "slice":
            strides = params["strides"] or [1] * len(shape)
            cuts = map(slice, params["start_indices"], params["limit_indices"], strides)
            return arrays[0][(*[slice(None)] * depth, *cuts)]
        case "transpose":
            return arrays[0].transpose(*range(depth), *own(params["permutation"]))
        case "integer_pow":
            return arrays[0] ** params["y"]
        case "dot_general":
            return _dot(arrays[0], arrays[1], depth, *params["dimension_numbers"])
        case "cumsum" | "cumprod":
            return _ACCUMULATING[name](arrays[0], depth + params["axis"])
    return _REDUCING[name](arrays[0], own(params["axes"]))


def aligned(arrays: Sequence[np.ndarray], ndim: int) -> list[np.ndarray]:
    """The operands of an element-wise primitive, of which some may be scalars."""
    return [x[(..., *[None] * (ndim - x.ndim))] for x in arrays]


def output_of(equation: JaxprEqn) -> jax.core.ShapedArray:
    return equation.outvars[0].aval  # type: ignore[return-value]


def _steps(arrays: Sequence[np.ndarray], depth: int) -> tuple[int, ...]:
    return np.broadcast_shapes((1,) * depth, *(x.shape[:depth] for x in arrays))


def _dot(
    a: np.ndarray,
    b: np.ndarray,
    depth: int,
    summed: Sequence[Sequence[int]],
    batch: Sequence[Sequence[int]],
) -> np.ndarray:
    left = list(range(a.ndim - depth))
    right = [len(left) + axis for axis in range(b.ndim - depth)]
    for i, j in [*zip(*summed, strict=True), *zip(*batch, strict=True)]:
        right[j] = i
    free = [axis for axis in left + right if (axis in left) != (axis in right)]
    return np.einsum(a, [..., *left], b, [..., *right], [..., *batch[0], *free])


def _in_jax(equation: JaxprEqn, arrays: Sequence[np.ndarray], depth: int) -> list[np.ndarray]:
    steps = _steps(arrays, depth)
    run: Callable[..., list[jax.Array]] = lambda *values: bind(equation, values)  # noqa: E731
    for size in reversed(steps):
        run = jax.vmap(run, axis_size=size)
    with jax.ensure_compile_time_eval():
        outputs = run(*(np.broadcast_to(x, steps + x.shape[depth:]) for x in arrays))
    return [np.asarray(x) for x in outputs]

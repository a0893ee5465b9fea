"""Dtypes and devices."""

import contextlib
import numbers
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.errors import InconclusiveDimensionOperation

T = TypeVar("T")
Shape = tuple[int, ...]
DType = np.dtype[Any]
# Code that serves both the host and a trace takes either kind. Their stubs share too few methods
# and operators for a union to be checked.
AnyArray: TypeAlias = Any  # a NumPy or a JAX array
PyTree: TypeAlias = Any  # a structure that the user chose


def is_traced(*trees: PyTree) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def is_inside_trace() -> bool:
    """Whether operations on concrete arrays are being staged, as they are under `jit`."""
    return is_traced(jax.device_put(0))


def concretely(*operands: PyTree) -> contextlib.AbstractContextManager[None]:
    """A context in which results stay concrete under `jit`, if these operands are."""
    can_run = not is_traced(operands) and not _is_on_a_manual_mesh()
    return jax.ensure_compile_time_eval() if can_run else contextlib.nullcontext()


def _is_on_a_manual_mesh() -> bool:
    """Inside `shard_map` under `set_mesh`, new arrays lie on a mesh on which nothing can run."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return False
    with jax.ensure_compile_time_eval():
        return is_sharded(jax.device_put(0) + 1)


def broadcast_shapes(*shapes: Shape) -> Shape:
    """NumPy's is the quicker, but only JAX's knows the symbolic sizes of `jax.export`."""
    try:
        return np.broadcast_shapes(*shapes)
    except (TypeError, InconclusiveDimensionOperation):
        return jnp.broadcast_shapes(*shapes)


def is_below(size: Any, limit: float) -> bool:
    """Whether a size is known to be under a limit. A symbolic one, from `jax.export`, is not."""
    return isinstance(size, numbers.Integral) and int(size) < limit


def is_float(array: AnyArray) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.floating))


def has_gaps(array: AnyArray) -> bool:
    """Whether `array` is concrete and holds a NaN."""
    if is_traced(array) or not is_float(array):
        return False
    with jax.ensure_compile_time_eval():
        return bool((jnp.isnan(array) if is_split(array) else np.isnan(np.asarray(array))).any())


def is_sharded(x: object) -> bool:
    """Whether x is a concrete array on several devices."""
    return isinstance(x, jax.Array) and not is_traced(x) and len(x.sharding.device_set) > 1


def is_split(x: object) -> bool:
    """Whether no one device holds all of a concrete array, which is best checked where it lies."""
    return isinstance(x, jax.Array) and is_sharded(x) and not x.is_fully_replicated


def gathered(tree: T) -> T:
    """With every part of each array in this process. All processes must call it together."""

    def gather(x: AnyArray) -> AnyArray:
        if getattr(x, "is_fully_addressable", True) or x.is_fully_replicated:
            return x
        return jax.device_put(x, x.sharding.update(spec=jax.P()))

    return jax.tree.map(gather, tree)


def insists_on_dtype(value: Any) -> bool:
    """Whether `value` has a precision of its own. Python numbers, lists and integers have none."""
    dtype = getattr(value, "dtype", None)
    is_float_array = isinstance(dtype, np.dtype) and jnp.issubdtype(dtype, jnp.floating)
    return is_float_array and not getattr(value, "weak_type", False)


def float_dtype(*values: Any) -> DType:
    """The precision that `values` ask for together, or JAX's default if none does."""
    dtypes = (jax.dtypes.canonicalize_dtype(v.dtype) for v in values if insists_on_dtype(v))
    return jnp.result_type(float, *dtypes)


def working_dtype(dtype: DType) -> DType:
    """Half precision is for storage: formulas run in float32 or better."""
    return np.dtype(np.float32) if dtype.itemsize < 4 else dtype


def to_device(array: AnyArray, dtype: DType | None = None, ndim: int = 0) -> Array:
    """A JAX array of this dtype, padded with leading axes to `ndim`, concrete if `array` is."""
    shape = (1,) * (ndim - array.ndim) + array.shape
    if is_traced(array):
        return (array if dtype is None else array.astype(dtype)).reshape(shape)
    with concretely():
        if not isinstance(array, jax.Array):
            with np.errstate(over="ignore"):
                # A copy, since on CPU JAX may share the memory of the array that it is given.
                return jax.device_put(np.array(array, dtype).reshape(shape))
        if dtype is not None and (array.dtype != dtype or array.weak_type):
            array = array.astype(dtype)
        return array.reshape(shape)


def all_to_device(tree: T) -> T:
    """In one call, except in a trace: `vmap` has no rule for leaves with different batch axes."""
    return jax.tree.map(jnp.asarray, tree) if is_traced(tree) else jax.device_put(tree)


def take(array: Array, places: AnyArray) -> Array:
    """`array[places]`, for places that are known to lie in range."""
    return array.at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)

"""The one place where users' values become arrays, keys, shapes and counts.

Concrete values are handled in NumPy as far as possible, because each eager JAX operation compiles
a program, and because under `jit` it would turn a value that can be checked into a tracer.
"""

import numbers
import operator
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core import columns
from jaxprob.core.arrays import (
    AnyArray,
    Shape,
    concretely,
    float_dtype,
    gathered,
    insists_on_dtype,
    is_float,
    is_traced,
    to_device,
)


class NeedsValues(TypeError):
    """`subject` is traced, where more than its shape is needed. A model's caller can supply it."""

    def __init__(self, message: str, subject: object = None, detail: Any = None) -> None:
        super().__init__(message)
        self.subject, self.detail = subject, detail


def unwrap(value: Any) -> Any:
    """The array in a wrapper that has `__jax_array__`, as Flax's parameters do."""
    is_wrapper = not isinstance(value, jax.Array) and hasattr(type(value), "__jax_array__")
    return value.__jax_array__() if is_wrapper else value


def read(value: Any, name: str) -> AnyArray:
    """`value` as a NumPy or JAX array of real numbers, with any kind of gap as NaN."""
    value = unwrap(value)
    if isinstance(value, list | tuple) and is_traced(value):
        value = jnp.asarray(value)
    array = value if isinstance(value, jax.Array) else columns.to_numpy(value, name)
    if not (is_float(array) or jnp.issubdtype(array.dtype, jnp.integer) or array.dtype == bool):
        raise columns.not_numbers(value, name)
    return array


def as_floats(values: dict[str, Any], owner: str = "") -> dict[str, Array]:
    """JAX arrays of one float dtype. Plain scalars stay weakly typed if all of them are."""
    values = {name: unwrap(value) for name, value in values.items()}
    arrays = {name: read(value, owner + name) for name, value in values.items()}
    if any(map(insists_on_dtype, values.values())) or any(a.ndim for a in arrays.values()):
        dtype = float_dtype(*values.values())
        return {name: to_device(array, dtype) for name, array in arrays.items()}
    return {name: _weak_float(array) for name, array in arrays.items()}


def _weak_float(scalar: AnyArray) -> Array:
    if is_traced(scalar):
        return scalar if is_float(scalar) else scalar.astype(float)
    with concretely(), np.errstate(over="ignore"):
        return jax.device_put(float(scalar))


def as_exact_count(value: Any, name: str) -> Array:
    """Beside half precision, which cannot count past 256. Its weak type widens no result."""
    array = read(value, name)
    with concretely(array):
        if is_float(array) and (isinstance(array, Array) or np.any(array % 1 != 0)):
            return as_float(value, name)
        return to_device(array, jnp.result_type(int)) * 1.0


def as_float(value: Any, name: str) -> Array:
    return as_floats({name: value})[name]


def as_data(value: Any, name: str) -> Array:
    """A JAX array that keeps integers, for indexing, but in a type that cannot wrap around."""
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        return value
    array = read(value, name)
    if is_float(array):
        return as_float(value, name)
    if array.dtype == bool or (isinstance(array, jax.Array) and array.dtype.itemsize >= 4):
        return to_device(array)
    limits = np.iinfo(jnp.result_type(int))
    too_wide = isinstance(array, np.ndarray) and np.any((array < limits.min) | (array > limits.max))
    return to_device(array, jnp.result_type(float if too_wide else int))


def as_flags(value: Any, name: str) -> AnyArray:
    """A NumPy or JAX array of booleans, from booleans or from zeros and ones."""
    array = read(value, name)
    if is_traced(array):
        return array.astype(bool)
    array = np.asarray(array)
    if (neither := (array != 0) & (array != 1)).any():
        raise ValueError(f"{name} must be true or false, but is {describe_first(array, neither)}.")
    return array.astype(bool)


def as_key(key: Any) -> Array:
    """One typed random key, from a typed or a legacy one."""
    key = unwrap(key)
    if isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        if key.shape == ():
            return key
    elif isinstance(key, jax.Array | np.ndarray) and key.dtype == np.uint32 and key.ndim == 1:
        return jax.random.wrap_key_data(to_device(key))
    found = f"an array of shape {key.shape}" if getattr(key, "shape", ()) else repr(key)
    raise TypeError(f"key must be one random key, such as jax.random.key(0), but is {found}.")


def as_shape(shape: Any, name: str = "shape") -> Shape:
    """A tuple of sizes, from a sequence of them or a single one."""
    try:
        sizes = tuple(map(_as_size, shape if np.iterable(shape) else (shape,)))
    except TypeError as error:
        raise TypeError(f"{name} must be a tuple of Python ints, but is {shape!r}.") from error
    if any(size < 0 for size in sizes):
        raise ValueError(f"{name} must have no negative size, but is {sizes}.")
    return sizes


def _as_size(size: Any) -> Any:
    return size if jax.export.is_symbolic_dim(size) else operator.index(size)


def as_count(value: Any, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a Python int, but is {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, but is {value}.")
    return int(value)


def as_names(names: str | Iterable[str]) -> tuple[str, ...]:
    """A tuple of names, from several or a single one."""
    return (names,) if isinstance(names, str) else tuple(names)


def describe_first(values: Any, flagged: Any, event_ndim: int = 0) -> str:
    """The first flagged entry of concrete `values`, in words: "-1.0 at index 3 (and 2 more)"."""
    values, flagged = map(np.asarray, gathered((values, flagged)))
    values = np.broadcast_to(values, flagged.shape + values.shape[values.ndim - event_ndim :])
    first, *others = np.argwhere(flagged).tolist()
    words = " ".join(np.array2string(values[tuple(first)], threshold=16, separator=", ").split())
    words = words + "0" if words.endswith(".") else words
    if flagged.size > 1:
        words += f" at index {first[0] if len(first) == 1 else tuple(first)}"
    return f"{words} (and {len(others)} more)" if others else words

"""Run a model once for each index of the axes that come before its sites' own."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import Shape, as_data
from jaxprob._staging import call_traced

# Runs in one block are vectorised. The blocks take turns, which bounds the memory for temporaries.
_LARGEST_BLOCK = 64


def leading_shape(name: str, value: Array, shape: Shape) -> Shape:
    ndim = value.ndim - len(shape)
    if ndim < 0 or value.shape[ndim:] != shape:
        raise ValueError(
            f"The value of {name!r} has shape {value.shape}, but must end in the site's shape,"
            f" {shape}."
        )
    return value.shape[:ndim]


def map_over_values(
    f: Callable[..., Any], subject: Any, values: Mapping[str, Any], shapes: Mapping[str, Shape]
) -> Any:
    """`f(subject, one value for each site)`, over the values' leading axes, which broadcast."""
    arrays = {name: as_data(value, f"The value of {name!r}") for name, value in values.items()}
    leading = {name: leading_shape(name, array, shapes[name]) for name, array in arrays.items()}
    try:
        shape = np.broadcast_shapes(*leading.values())
    except ValueError:
        raise ValueError(
            f"The axes before the sites' own must broadcast together, but are {leading}."
        ) from None

    def mapped(subject: Any, arrays: dict[str, Array]) -> Any:
        full = {name: jnp.broadcast_to(x, shape + shapes[name]) for name, x in arrays.items()}
        return map_in_blocks(lambda one: f(subject, one), full, shape)

    return call_traced(mapped, subject, arrays)


def map_in_blocks(f: Callable[[Any], Any], inputs: Any, shape: Shape) -> Any:
    """Map `f` over the leading `shape` of every leaf of `inputs`."""
    if shape == ():
        return f(inputs)
    count = math.prod(shape)
    block = max(size for size in range(1, _LARGEST_BLOCK + 1) if count % size == 0)

    def reshape(tree: Any, ndim: int, new: Shape) -> Any:
        return jax.tree.map(lambda leaf: leaf.reshape(new + leaf.shape[ndim:]), tree)

    blocks = reshape(inputs, len(shape), (count // block, block))
    vectorised = jax.vmap(f, axis_size=block)
    _, outputs = jax.lax.scan(lambda _, x: (None, vectorised(x)), None, blocks, count // block)
    return reshape(outputs, 2, shape)

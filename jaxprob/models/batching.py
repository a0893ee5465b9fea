"""Run a model once for each index of the axes that come before its sites' own."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.core.arrays import Shape, broadcast_shapes
from jaxprob.core.inputs import as_data
from jaxprob.tracing.mapping import map_in_blocks
from jaxprob.tracing.staging import call_traced


def leading_shape(name: str, value: Array, shape: Shape) -> Shape:
    ndim = value.ndim - len(shape)
    if ndim < 0 or value.shape[ndim:] != shape:
        raise ValueError(
            f"The value of {name!r} has shape {value.shape}, but must end in the site's shape,"
            f" {shape}."
        )
    return value.shape[:ndim]


def map_over_values(
    f: Callable[..., Any],
    subject: Any,
    values: Mapping[str, Any],
    shapes: Mapping[str, Shape],
    key: Array | None = None,
    at_once: int | None = None,
) -> Any:
    """`f(subject, one value for each site)`, over the values' leading axes, which broadcast.

    With a key, `f` is given one of its own too.
    """
    arrays = {name: as_data(value, f"The value of {name!r}") for name, value in values.items()}
    leading = {name: leading_shape(name, array, shapes[name]) for name, array in arrays.items()}
    try:
        shape = broadcast_shapes(*leading.values())
    except ValueError:
        raise ValueError(
            f"The axes before the sites' own must broadcast together, but are {leading}."
        ) from None

    def mapped(subject: Any, arrays: dict[str, Array], key: Array | None) -> Any:
        full = {name: jnp.broadcast_to(x, shape + shapes[name]) for name, x in arrays.items()}
        inputs = (full,) if key is None else (full, jax.random.split(key, shape))
        return map_in_blocks(lambda one: f(subject, *one), inputs, shape, at_once)

    return call_traced(mapped, subject, arrays, key)

"""Reductions over a last axis that may be short, as one of classes often is.

XLA takes 8 times as long to reduce many short rows as to combine their columns one by one.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.core.arrays import is_below

SHORT, _MANY = 8, 1000


def _has_short_rows(x: Any) -> bool:
    return isinstance(x, Array) and is_below(x.shape[-1], SHORT + 1) and not is_below(x.size, _MANY)


def _by_columns(combine: Callable[[Array, Array], Array], x: Array) -> Array:
    return functools.reduce(combine, (x[..., i] for i in range(x.shape[-1])))


_add_columns = jax.custom_jvp(functools.partial(_by_columns, jnp.add))
_add_columns.defjvp(lambda primals, tangents: (_add_columns(*primals), tangents[0].sum(-1)))


def sum_last(x: Any) -> Any:
    return _add_columns(x) if _has_short_rows(x) else x.sum(-1)


def max_last(x: Array) -> Array:
    return _by_columns(jnp.maximum, x) if _has_short_rows(x) else x.max(-1)


def shift_to_zero(x: Array) -> Array:
    """x less its largest element, which counts as a constant."""
    return x - max_last(jax.lax.stop_gradient(x))[..., None]


def sum_after(x: Array) -> Array:
    """For each element, the sum of those after it."""
    later = jnp.cumsum(x[..., :0:-1], -1)[..., ::-1]
    return jnp.concatenate([later, jnp.zeros_like(x[..., :1])], -1)


def sum_of_others(x: Array) -> Array:
    """The total less each element, without that subtraction, which cancels for a dominant one."""
    return sum_after(x) + sum_after(x[..., ::-1])[..., ::-1]

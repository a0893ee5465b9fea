"""A value of the backward pass, and which of its elements the output reaches."""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxprob.tracing.jaxprs import is_inexact

# True and False stand for all and none of the elements, and cost nothing when the program runs.
# An array has the rank of its value, and size 1 on the axes along which it is known not to vary.
Mask = bool | Array


class Tracked(NamedTuple):
    """`value` is exactly zero wherever `reached` is false.

    `reached` is None for what is no cotangent: a slope, an index, a predicate.
    """

    value: Any
    reached: Mask | None = None

    @property
    def is_active(self) -> bool:
        """Whether this depends on the cotangent of the output."""
        return self.reached is not None and self.reached is not False

    @property
    def mask(self) -> Mask:
        """Where this contributes to a sum. Anything not known to be zero does everywhere."""
        return True if self.reached is None else self.reached

    @property
    def full_mask(self) -> Array:
        return jnp.broadcast_to(self.mask, np.shape(self.value))


def constant(value: Any) -> Tracked:
    """A literal zero is how a backward pass fills in what was discarded."""
    is_zero = not isinstance(value, Array) and np.ndim(value) == 0 and value == 0
    return Tracked(value, False if is_zero and is_inexact(np.asarray(value)) else None)


def with_rank(mask: Mask, ndim: int) -> Mask:
    return mask if isinstance(mask, bool) else jnp.array(mask, ndmin=ndim, copy=False)


def either(masks: Iterable[Mask]) -> Mask:
    masks = [mask for mask in masks if mask is not False]
    if not masks or any(mask is True for mask in masks):
        return bool(masks)
    return functools.reduce(jnp.logical_or, masks)


def both(masks: Iterable[Mask]) -> Mask:
    masks = [mask for mask in masks if mask is not True]
    if not masks or any(mask is False for mask in masks):
        return not masks
    return functools.reduce(jnp.logical_and, masks)


def any_along(mask: Mask, axes: Iterable[int]) -> Mask:
    """Whether anything is reached along these axes, which are kept with size 1."""
    if isinstance(mask, bool):
        return mask
    varying = tuple(axis for axis in axes if mask.shape[axis] != 1)
    return mask.any(varying, keepdims=True) if varying else mask


def move_axes(mask: Mask, targets: dict[int, int], ndim: int) -> Mask:
    """A mask of rank `ndim`, with axis `i` moved to `targets[i]` and any other merged away."""
    if isinstance(mask, bool):
        return mask
    merged = [axis for axis in range(mask.ndim) if axis not in targets]
    ordered = jnp.transpose(
        any_along(mask, merged), sorted(targets, key=targets.__getitem__) + merged
    )
    sizes = {target: mask.shape[axis] for axis, target in targets.items()}
    return ordered.reshape([sizes.get(axis, 1) for axis in range(ndim)])


def clear(value: Any, mask: Mask) -> Tracked:
    """`value`, set to zero where it is not reached."""
    mask = with_rank(mask, np.ndim(value))
    if mask is not True:
        value = lax.select(jnp.broadcast_to(mask, value.shape), value, lax.full_like(value, 0))
    return Tracked(value, mask)


def settle(value: Any, mask: Mask) -> Tracked:
    """Like `clear`, for an operation that may make something of a zero, as `exp` does."""
    if mask is True or not is_inexact(value):
        return Tracked(value, True)
    return clear(value, either([mask, jnp.abs(value) > 0]))

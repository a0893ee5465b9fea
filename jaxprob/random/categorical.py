"""Categorical variates, by descending a binary tree of summed weights.

It takes O(classes + draws log classes) time. Each sum is relatively accurate, so a rare class keeps
its probability, which a running total would round away.
"""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import Shape
from jaxprob.random.bits import Source, from_source, once


def categorical(key: Array, weights: Array, shape: Shape) -> Array:
    """`weights` has the classes on its last axis, and need not be normalised."""
    weights = jnp.array(jax.lax.stop_gradient(weights), ndmin=len(shape) + 1)
    node = jnp.zeros_like(Source.of(key, shape, weights[..., 0]).position)

    def descend(slot: Array | int, node: Array, level: Array, start: Array | int) -> Array:
        left, right = once([_child(level, start + 2 * node + side) for side in (0, 1)])
        u = from_source(lambda source: source.uniform(slot, level.dtype), key, shape)
        return 2 * node + ((u < jnp.minimum(left, right) / (left + right)) == (right < left))

    if levels := _levels_above(weights):
        starts = [0, *itertools.accumulate(level.shape[-1] for level in levels)]
        tree, starts_by_slot = jnp.concatenate(levels, -1), jnp.asarray(starts, np.int32)
        node = jax.lax.fori_loop(
            0, len(levels), lambda i, node: descend(i, node, tree, starts_by_slot[i]), node
        )
    return descend(len(levels), node, weights, 0).astype(int)


def _levels_above(weights: Array) -> list[Array]:
    """From the root's two children down to the parents of `weights`. Each has an even length."""
    if (size := weights.shape[-1]) <= 2:
        return []
    left, right = (_to_length(weights[..., side::2], 2 * math.ceil(size / 4)) for side in (0, 1))
    sums = left + right
    return [*_levels_above(sums), sums]


def _to_length(x: Array, length: int) -> Array:
    return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, length - x.shape[-1])])


def _child(level: Array, index: Array) -> Array:
    weight = jnp.take_along_axis(level, index[..., None], -1, "clip", wrap_negative_indices=False)
    return jnp.where(index < level.shape[-1], weight[..., 0], 0)

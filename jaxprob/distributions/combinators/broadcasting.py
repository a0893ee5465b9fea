"""Working with parts whose batch may be smaller than the whole's, without copying them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.core.arrays import Shape
from jaxprob.distributions.distribution import Distribution


def map_over_batch(f: Callable[..., Any], ndims: Any, *args: Any) -> Any:
    """`f` for each element of the batch to which the leaves of `args` broadcast.

    `ndims` is a prefix of `args`, and says how many last axes of each leaf are not batch axes.
    What the batch shares is passed once, so what follows from it alone is computed once.
    """
    leaves, tree = jax.tree.flatten(args)
    own = jax.tree.leaves(jax.tree.broadcast(ndims, args))
    rank = max(x.ndim - ndim for x, ndim in zip(leaves, own, strict=True))

    def over(rank: int, *leaves: Array) -> Any:
        if rank == 0:
            return f(*jax.tree.unflatten(tree, leaves))
        size = next((x.shape[0] for x in leaves if x.shape[0] != 1), 1)
        axes = [0 if x.shape[0] == size else None for x in leaves]
        leaves = tuple(x if x.shape[0] == size else x[0] for x in leaves)
        return jax.vmap(lambda *leaves: over(rank - 1, *leaves), axes)(*leaves)

    return over(rank, *(jnp.array(x, ndmin=rank + n) for x, n in zip(leaves, own, strict=True)))


def sample_batch(d: Distribution, key: Array, shape: Shape, batch: Shape) -> tuple[Array, Array]:
    """Independent draws and their log densities, as if `d` had been broadcast to `batch`.

    The missing axes are drawn as sample axes, so shared parameters are never copied.
    """
    own = (1,) * (len(batch) - len(d.batch_shape)) + d.batch_shape
    extra = [axis for axis, size in enumerate(own) if size == 1]
    kept = tuple(size for size in own if size != 1)
    leading = shape + tuple(batch[axis] for axis in extra)
    source = range(len(shape), len(leading))
    destination = [len(shape) + axis for axis in extra]
    x, log_prob = d.sample_and_log_prob(key, leading)
    return (
        jnp.moveaxis(x.reshape(leading + kept + d.event_shape), source, destination),
        jnp.moveaxis(log_prob.reshape(leading + kept), source, destination),
    )

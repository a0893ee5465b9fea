"""Draws from a part of a combinator, whose batch may be smaller than the whole's."""

import jax.numpy as jnp
from jax import Array

from jaxprob._arrays import Shape
from jaxprob.distributions.distribution import Distribution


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

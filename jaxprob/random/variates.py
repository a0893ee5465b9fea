"""Variates that are a formula of uniform numbers. Each is resolved far into both of its tails."""

import math

import jax.numpy as jnp
from jax import Array

from jaxprob.core.arrays import DType, Shape
from jaxprob.random.bits import from_source


def uniform(key: Array, shape: Shape, dtype: DType) -> Array:
    return from_source(lambda source: source.uniform(0, dtype), key, shape)


def normal(key: Array, shape: Shape, dtype: DType) -> Array:
    return from_source(lambda source: source.normal(0, dtype), key, shape)


def _half_uniform(key: Array, shape: Shape, dtype: DType) -> tuple[Array, Array]:
    signed = from_source(lambda source: source.from_either_end(0, dtype), key, shape)
    return jnp.abs(signed), signed > 0


def cauchy(key: Array, shape: Shape, dtype: DType) -> Array:
    edge, is_upper = _half_uniform(key, shape, dtype)
    return jnp.where(is_upper, 1, -1) * jnp.sin(math.pi * (0.5 - edge)) / jnp.sin(math.pi * edge)


def log_tail_area(key: Array, shape: Shape, dtype: DType) -> tuple[Array, Array]:
    """A uniform variate u, as log u and log(1 - u), neither of which loses the digits near 1."""
    edge, is_upper = _half_uniform(key, shape, dtype)
    near, far = jnp.log(edge), jnp.log1p(-edge)
    return jnp.where(is_upper, far, near), jnp.where(is_upper, near, far)


def exponential(key: Array, shape: Shape, dtype: DType) -> Array:
    return -log_tail_area(key, shape, dtype)[1]


def log_exponential(key: Array, shape: Shape, dtype: DType) -> Array:
    """Minus a Gumbel variate."""
    return jnp.log(exponential(key, shape, dtype))


def bernoulli(key: Array, heads: Array, tails: Array, shape: Shape) -> Array:
    """True with probability `heads`. It draws the rarer outcome, whose probability is accurate."""
    return (uniform(key, shape, heads.dtype) < jnp.minimum(heads, tails)) == (heads < tails)

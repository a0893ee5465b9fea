"""The randomness of a transition.

JAX's generator is slow to compile and to run inside a loop, so it is called outside, for the
momentum and one seed. The coin flips along the trajectory are hashes of that seed and a counter.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import DType, Shape


class Noise(NamedTuple):
    momentum: Any
    seed: Any

    @classmethod
    def draw(cls, key: Array, shape: Shape, size: int, dtype: DType) -> "Noise":
        """Noise for `shape` transitions in `size` dimensions."""
        momentum_key, seed_key = jax.random.split(key)
        momentum = jax.random.normal(momentum_key, (*shape, size), dtype)
        return cls(momentum, jax.random.bits(seed_key, shape, np.uint32))

    @classmethod
    def draw_on_host(cls, key: Array, index: int, shape: Shape, size: int, dtype: DType) -> "Noise":
        """The `index`-th of many like it, from NumPy, whose generator needs no compiling."""
        generator = np.random.default_rng([*np.asarray(jax.random.key_data(key)).tolist(), index])
        momentum = generator.standard_normal((*shape, size)).astype(dtype)
        return cls(momentum, generator.integers(2**32, size=shape, dtype=np.uint32))

    def uniform(self, counter: Any) -> Array:
        """A uniform number in (0, 1) for each counter: MurmurHash3's mixer on a Weyl sequence."""
        x = self.seed + jnp.asarray(counter).astype(np.uint32) * np.uint32(0x9E3779B9)
        x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
        x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
        return (((x ^ (x >> 16)) >> 9).astype(self.momentum.dtype) + 0.5) * 2.0**-23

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
    momentum: Array
    seed: Array

    @classmethod
    def draw(cls, key: Array, shape: Shape, size: int, dtype: DType) -> "Noise":
        """Noise for `shape` transitions in `size` dimensions."""
        info = jnp.finfo(dtype)
        bits = jax.random.bits(key, (*shape, size + 1), f"uint{info.bits}")
        # Midpoints of a grid on (-1, 1), so that the momentum is finite and exactly symmetric.
        cell = (bits[..., 1:] >> (info.bits - info.nmant)).astype(dtype)
        momentum = 2**0.5 * jax.lax.erf_inv((2 * cell + 1) * 2.0**-info.nmant - 1)
        return cls(momentum, bits[..., 0].astype(np.uint32))

    def uniform(self, counter: Any) -> Array:
        """A uniform number in (0, 1) for each counter: MurmurHash3's mixer on a Weyl sequence."""
        x = self.seed + jnp.asarray(counter).astype(np.uint32) * np.uint32(0x9E3779B9)
        x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
        x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
        return (((x ^ (x >> 16)) >> 9).astype(self.momentum.dtype) + 0.5) * 2.0**-23

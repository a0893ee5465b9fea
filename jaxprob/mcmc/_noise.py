"""The randomness of a transition: a momentum and one seed, which are drawn outside the loop.

The coin flips along the trajectory are hashes of that seed and a counter, which cost next to
nothing to compile or to run.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import AnyArray, DType, Shape
from jaxprob.random.bits import Source

_SEED_SLOT = 2  # the normals take those before it


class Noise(NamedTuple):
    momentum: AnyArray
    seed: AnyArray

    @classmethod
    def draw(cls, key: Array, shape: Shape, size: int, dtype: DType) -> "Noise":
        """Noise for `shape` transitions in `size` dimensions."""
        momentum = Source.of(key, (*shape, size)).normal(0, dtype)
        return cls(momentum, Source.of(key, shape).words(_SEED_SLOT)[0])

    @classmethod
    def draw_on_host(
        cls, words: list[int], shape: Shape, used: int, size: int, dtype: DType
    ) -> "Noise":
        """For `(chains, rows)` transitions, from NumPy, whose generator needs no compiling.

        Only the first `used` rows get a momentum, and it does not depend on how many those are.
        """
        generator, momentum = np.random.default_rng(words), np.zeros((*shape, size), dtype)
        seeds = generator.integers(2**32, size=shape, dtype=np.uint32)
        momentum[:, :used] = generator.standard_normal((used, shape[0], size), dtype).swapaxes(0, 1)
        return cls(momentum, seeds)


def uniform(seed: Array, counter: AnyArray, dtype: DType) -> Array:
    """A uniform number in (0, 1) for each counter: MurmurHash3's mixer on a Weyl sequence."""
    x = seed + jnp.asarray(counter).astype(np.uint32) * np.uint32(0x9E3779B9)
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return (((x ^ (x >> 16)) >> 9).astype(dtype) + 0.5) * 2.0**-23

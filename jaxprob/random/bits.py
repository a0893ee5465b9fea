"""Random numbers as a pure function of a key, an element's index and a count of attempts.

The generator is JAX's own, Threefry-2x32 (Salmon, Moraes, Dror and Shaw, 2011). On a CPU, JAX runs
its rounds as a loop over whole arrays. Written out, they fuse with the formula that uses them.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import DType, Shape
from jaxprob.special.quotients import polynomial

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
# XLA does not vectorise a loop that it cannot share out evenly among its threads.
EVEN = 480

_SLOTS = 32  # independent numbers for each attempt
_MOST_ELEMENTS = 2**31 - 2**26  # indices are 32-bit, and may run a little past the end


def threefry(key: tuple[Array, Array], x: Array, y: Array) -> tuple[Array, Array]:
    """Encrypt a pair of 32-bit words, in 20 rounds."""
    words = (*key, key[0] ^ key[1] ^ np.uint32(0x1BD11BDA))
    x, y = x + words[0], y + words[1]
    for group in range(1, 6):
        for turn in _ROTATIONS[(group - 1) % 2]:
            x += y
            y = x ^ ((y << turn) | (y >> (32 - turn)))
        x, y = x + words[group % 3], y + (words[(group + 1) % 3] + np.uint32(group))
    return x, y


class Source(NamedTuple):
    """Each slot gives an independent number for each index and attempt."""

    key: tuple[Array, Array]
    position: Array
    attempt: Any = 0

    @classmethod
    def of(cls, key: Array, shape: Shape, *parameters: Array) -> "Source":
        """Its indices lie on the devices that hold the parameters, which JAX's types track."""
        count = math.prod(shape)
        if not jax.export.is_symbolic_dim(count) and count > _MOST_ELEMENTS:
            raise ValueError(
                f"One call draws at most {_MOST_ELEMENTS:,} numbers, but the shape {shape} has"
                f" {count:,}. Split the key, and draw them in parts."
            )
        words = jax.random.key_data(key)
        if words.shape != (2,):  # a key of another generator
            words = jax.random.bits(key, (2,), np.uint32)
        zeros = (jnp.zeros_like(x, np.int32) for x in (words[0], *parameters))
        return cls(
            (words[0], words[1]), sum(zeros, jnp.arange(count, dtype=np.int32).reshape(shape))
        )

    def words(self, slot: Any) -> tuple[Array, Array]:
        # The top bit keeps these counters apart from those of `jax.random.split`.
        tag = jnp.asarray(self.attempt * _SLOTS + slot, np.uint32) | np.uint32(2**31)
        return threefry(self.key, tag, self.position.astype(np.uint32))

    def uniform(self, slot: Any, dtype: DType) -> Array:
        """In (0, 1). It has 64 bits, so it resolves small values in float32 too."""
        return once(_fraction(*self.words(slot), dtype))

    def from_either_end(self, slot: int, dtype: DType) -> Array:
        """A uniform number's distance from the nearer end of (0, 1), negative if that is 0."""
        high, low = self.words(slot)
        return once(_fraction(high, low, dtype) * jnp.where(low & 1 == 1, 0.5, -0.5))

    def normal(self, slot: int, dtype: DType) -> Array:
        """Box and Muller's method. It takes two slots."""
        if np.dtype(dtype).itemsize == 8:
            size, turn = self.uniform(slot, dtype), self.uniform(slot + 1, dtype)
        else:  # 40 bits for the radius, and 24 for the angle
            high, low = self.words(slot)
            size, turn = once(
                (_fraction(high, low << 24, dtype, 2**23), _fraction(low, low, dtype))
            )
        return jnp.sqrt(-2 * jnp.log(size)) * _sine(math.pi * (turn - 0.5))


def once(x: Any) -> Any:
    """XLA takes integer arithmetic for cheap, and would repeat it in every loop that uses x."""
    return jax.lax.optimization_barrier(x)


def from_source(f: Callable[[Source], Array], key: Array, shape: Shape) -> Array:
    """`f(Source.of(key, shape))`, for an element-wise f."""
    source, count = Source.of(key, shape), math.prod(shape)
    if jax.export.is_symbolic_dim(count) or count < 32 * EVEN:
        return f(source)
    padded = jnp.arange(-(-count // EVEN) * EVEN, dtype=np.int32)
    return f(source._replace(position=padded))[:count].reshape(shape)


def _fraction(high: Array, low: Array, dtype: DType, half: float = 0.5) -> Array:
    value = high.astype(dtype) * 2.0**-32 + (low.astype(dtype) + half) * 2.0**-64
    return jnp.minimum(value, 1 - jnp.finfo(dtype).epsneg)


def _sine(x: Array) -> Array:
    """For |x| <= pi / 2, where a short series is exact, and quicker than a general sine."""
    count = 11 if x.dtype.itemsize == 8 else 7
    return x * polynomial([(-1) ** k / math.factorial(2 * k + 1) for k in range(count)], x * x)

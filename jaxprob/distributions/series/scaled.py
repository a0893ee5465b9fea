"""Probabilities that neither underflow nor lose their derivative at zero.

A logarithm cannot underflow, but has no derivative at a probability of 0, where a likelihood has
one. So a number is held as weight * exp(scale). The weight is 1 or 0 and carries the derivative,
and the scale is a constant that says how large the number is, or would be but for its zero factors.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

_NEGLIGIBLE = 3  # a product of this many zeros has no first or second derivative


class Scaled(NamedTuple):
    weight: Array
    scale: Array
    zeros: Array  # how many of its factors are 0

    @classmethod
    def of_probs(cls, probs: Array) -> "Scaled":
        size = stop_gradient(jnp.where(probs == 0, 1, probs))
        return cls(probs / size, jnp.log(size), (probs == 0).astype(jnp.int8))

    @classmethod
    def of_logs(cls, logs: Array) -> "Scaled":
        never = logs == -jnp.inf
        logs = jnp.where(never, 0, logs)
        weight = jnp.where(never, 0, jnp.exp(logs - stop_gradient(logs)))
        return cls(weight, stop_gradient(logs), never.astype(jnp.int8) * _NEGLIGIBLE)

    def map(self, f: Any) -> "Scaled":
        return jax.tree.map(f, self)

    def expand(self, axis: int) -> "Scaled":
        return self.map(lambda x: jnp.expand_dims(x, axis))

    def times(self, other: "Scaled") -> "Scaled":
        zeros = jnp.minimum(self.zeros + other.zeros, _NEGLIGIBLE)
        return Scaled(self.weight * other.weight, self.scale + other.scale, zeros)

    def over(self, other: "Scaled") -> "Scaled":
        """The quotient. Dividing by zero divides by its scale alone."""
        weight = self.weight / jnp.where(other.zeros > 0, 1, other.weight)
        return Scaled(weight, self.scale - other.scale, self.zeros)

    def peak(self, axis: int = -1) -> Array:
        """The largest scale among the terms with the fewest zeros."""
        leading = self.zeros == self.zeros.min(axis, keepdims=True)
        return jnp.where(leading, self.scale, -jnp.inf).max(axis, keepdims=True)

    def total(self, axis: int = -1) -> "Scaled":
        zeros, peak = self.zeros.min(axis, keepdims=True), self.peak(axis)
        # Only a term with more zeros can exceed the peak. Twice this cap still does not overflow.
        sizes = jnp.exp(jnp.minimum(self.scale - peak, 0.4 * self._log_largest))
        sizes = jnp.where(self.zeros < _NEGLIGIBLE, sizes, self.zeros == zeros)
        norm = jnp.where(self.zeros == zeros, sizes, 0).sum(axis)
        weight = (self.weight * sizes).sum(axis) / norm
        return Scaled(weight, peak.squeeze(axis) + jnp.log(norm), zeros.squeeze(axis))

    def value(self) -> Array:
        """As a plain number, which stops growing while there is room left to add up many."""
        return self.weight * jnp.exp(jnp.minimum(self.scale, 0.8 * self._log_largest))

    def log(self) -> Array:
        """The logarithm, without a derivative."""
        return jnp.where(self.zeros > 0, -jnp.inf, self.scale)

    @property
    def _log_largest(self) -> float:
        return math.log(jnp.finfo(self.scale.dtype).max)

"""The network inside the built-in flows."""

import itertools
import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import DType, Shape
from jaxprob.core.host import product
from jaxprob.core.pytree import Pytree
from jaxprob.random import variates

_LARGEST_INPUT = 100.0  # in standard deviations. Beyond it the output stays level, and so finite.


class Perceptron(Pytree):
    """From columns of inputs to outputs of the shape (numbers per curve, elements, columns).

    If it `is_masked`, its first inputs are those elements, and each one's outputs depend only on
    the elements before it and on the other inputs (Germain, Gregor, Murray and Larochelle, 2015).
    """

    weights: tuple[Array, ...]
    biases: tuple[Array, ...]
    is_masked: bool

    @classmethod
    def new(
        cls, key: Array, count: int, sizes: Shape, output: Shape, is_masked: bool, dtype: DType
    ) -> Self:
        """`count` networks, stacked, whose outputs are 0. `sizes` are of all other layers."""
        shapes = [(count, after, before + 1) for before, after in itertools.pairwise(sizes)]
        ends = np.cumsum([0, *map(math.prod, shapes)])
        noise = 2 * variates.uniform(key, (int(ends[-1]),), dtype) - 1  # one program for all
        blocks = [
            noise[start:stop].reshape(shape) * math.sqrt(3 / shape[-1])
            for shape, (start, stop) in zip(shapes, itertools.pairwise(ends), strict=True)
        ]
        blocks.append(jnp.zeros((count, *output, sizes[-1] + 1), dtype))
        return cls(tuple(x[..., 1:] for x in blocks), tuple(x[..., 0] for x in blocks), is_masked)

    def outputs(self, inputs: Array, element: Array | None = None) -> Array:
        """For all elements, or for this one alone."""
        *inner, last = self._masked_weights() if self.is_masked else self.weights
        hidden, bias = jnp.clip(inputs, -_LARGEST_INPUT, _LARGEST_INPUT), self.biases[-1]
        for weight, own in zip(inner, self.biases, strict=False):
            hidden = jax.nn.silu(product(weight, hidden) + own[:, None])
        if element is not None:
            last, bias = last[:, element], bias[:, element]
        flat = product(last.reshape(bias.size, len(hidden)), hidden)
        return flat.reshape(*bias.shape, hidden.shape[-1]) + bias[..., None]

    def _masked_weights(self) -> list[Array]:
        """A unit of degree k sees the first k elements."""
        size, inputs = self.biases[-1].shape[-1], self.weights[0].shape[-1]
        least = int(inputs == size > 1)  # with no context, degree 0 would see nothing
        degrees = [np.pad(np.arange(size) + 1, (0, inputs - size))]
        for bias in self.biases[:-1]:
            degrees.append(least + np.arange(len(bias)) * (size - least) // len(bias))
        pairs = itertools.pairwise([*degrees, np.arange(size)])
        return [
            jnp.where(after[:, None] >= before, weight, 0)
            for weight, (before, after) in zip(self.weights, pairs, strict=True)
        ]

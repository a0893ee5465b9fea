"""Bijectors that only move elements, so that their log determinant is 0."""

import math
from typing import Any

import numpy as np
from jax import Array

from jaxprob.bijectors._bijector import Bijector
from jaxprob.core.arrays import Shape
from jaxprob.core.inputs import as_shape
from jaxprob.core.pytree import static


class Permute(Bijector):
    """y = x[..., permutation]. The permutation is fixed, and is no leaf.

    >>> print(jp.bijectors.Permute([2, 0, 1]).forward([10, 20, 30]))
    [30. 10. 20.]
    """

    permutation: Any = static()

    event_ndim = 1
    _is_affine = True

    def __post_init__(self) -> None:
        order = as_shape(self.permutation, "Permute's permutation")
        if sorted(order) != list(range(len(order))):
            raise ValueError(f"Permute's permutation must hold each of 0, 1, ... once: {order}.")
        vars(self)["permutation"] = order

    def forward_and_log_det(self, x: Any) -> tuple[Array, Any]:
        _require_ending(x.shape, (len(self.permutation),), "Permute")
        return x[..., np.array(self.permutation)], 0

    def inverse(self, y: Any) -> Array:
        _require_ending(y.shape, (len(self.permutation),), "Permute")
        return y[..., np.argsort(self.permutation)]


class Reshape(Bijector):
    """From events of `inverse_shape` to events of `forward_shape`, in row-major order.

    >>> jp.bijectors.Reshape((2, 3), inverse_shape=(6,)).forward(jnp.zeros((5, 6))).shape
    (5, 2, 3)
    """

    forward_shape: Any = static()
    inverse_shape: Any = static()

    _is_affine = True

    def __post_init__(self) -> None:
        for name in "forward_shape", "inverse_shape":
            vars(self)[name] = as_shape(vars(self)[name], f"Reshape's {name}")
        if math.prod(self.forward_shape) != math.prod(self.inverse_shape):
            raise ValueError(
                f"Reshape's shapes must have one size: {self.forward_shape}, {self.inverse_shape}."
            )

    @property
    def event_ndim(self) -> int:
        return len(self.inverse_shape)

    def forward_and_log_det(self, x: Any) -> tuple[Array, Any]:
        return x.reshape(self._forward_shape(x.shape)), 0

    def inverse(self, y: Any) -> Array:
        return y.reshape(self._inverse_shape(y.shape))

    @property
    def _event_ndims(self) -> tuple[int, int]:
        return len(self.inverse_shape), len(self.forward_shape)

    def _forward_shape(self, shape: Shape) -> Shape:
        return _require_ending(shape, self.inverse_shape, "Reshape") + self.forward_shape

    def _inverse_shape(self, shape: Shape) -> Shape:
        return _require_ending(shape, self.forward_shape, "Reshape") + self.inverse_shape


def _require_ending(shape: Shape, ending: Shape, name: str) -> Shape:
    """What comes before that ending."""
    leading = shape[: max(len(shape) - len(ending), 0)]
    if leading + ending != shape:
        raise ValueError(f"{name}'s argument must have a shape that ends in {ending}, not {shape}.")
    return leading

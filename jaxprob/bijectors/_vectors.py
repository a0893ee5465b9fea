"""Bijectors onto sets of vectors."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.bijectors._bijector import Bijector
from jaxprob.constraints import Constraint
from jaxprob.constraints._vectors import ZeroSums, log_simplex
from jaxprob.core.arrays import Shape


class ToOrdered(Bijector):
    """Each element adds exp(x_i) to the one before. The first is exp(x_1) if `positive`, or x_1."""

    positive: bool

    event_ndim = 1

    @property
    def codomain(self) -> Constraint:
        return constraints.positive_ordered if self.positive else constraints.ordered

    def forward_and_log_det(self, x: Any) -> tuple[Array, Array]:
        free, log_steps = jnp.split(x, [0 if self.positive else 1], -1)
        return jnp.cumsum(jnp.concatenate([free, jnp.exp(log_steps)], -1), -1), log_steps.sum(-1)

    def inverse(self, y: Any) -> Array:
        free, steps = jnp.split(jnp.diff(y, prepend=0), [0 if self.positive else 1], -1)
        return jnp.concatenate([free, jnp.log(steps)], -1)


class _OneLonger(Bijector):
    event_ndim = 1

    def _forward_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] + 1)

    def _inverse_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)


class ToSumToZero(_OneLonger):
    """n - 1 numbers to n that sum to 0, by the reflection that swaps e_n and the diagonal.

    It preserves lengths, so its log determinant, for the volume within that plane, is 0.
    """

    codomain = constraints.sum_to_zero

    def forward_and_log_det(self, x: Any) -> tuple[Array, Array]:
        root = math.sqrt(x.shape[-1] + 1)
        last = -x.sum(-1, keepdims=True) / root
        return jnp.concatenate([x + last / (root + 1), last], -1), jnp.zeros((), x.dtype)

    def inverse(self, y: Any) -> Array:
        return y[..., :-1] - y[..., -1:] / (math.sqrt(y.shape[-1]) + 1)


class ToZeroSums(Bijector):
    """`ToSumToZero` along each of the last `ndim` axes."""

    ndim: int

    @property
    def event_ndim(self) -> int:
        return self.ndim

    @property
    def codomain(self) -> constraints.Constraint:
        return ZeroSums(self.ndim)

    def forward_and_log_det(self, x: Any) -> tuple[Array, Any]:
        for _ in range(self.ndim):
            x = jnp.moveaxis(ToSumToZero().forward(x), -1, -self.ndim)
        return x, 0

    def inverse(self, y: Any) -> Array:
        for _ in range(self.ndim):
            y = jnp.moveaxis(ToSumToZero().inverse(y), -1, -self.ndim)
        return y

    def _forward_shape(self, shape: Shape) -> Shape:
        return shape[: -self.ndim] + tuple(size + 1 for size in shape[-self.ndim :])

    def _inverse_shape(self, shape: Shape) -> Shape:
        return shape[: -self.ndim] + tuple(size - 1 for size in shape[-self.ndim :])


class ToSimplex(_OneLonger):
    """The softmax of a vector that sums to 0, which treats all n classes alike.

    For the volume of any n - 1 coordinates, the determinant is sqrt(n) y_1 ... y_n. It is summed
    in log space, and so stays accurate in the corners.
    """

    codomain = constraints.simplex

    def forward_and_log_det(self, x: Any) -> tuple[Array, Array]:
        log_y = self.log_forward(x)
        return jnp.exp(log_y), log_y.sum(-1) + math.log(log_y.shape[-1]) / 2

    def log_forward(self, x: Array) -> Array:
        return jax.nn.log_softmax(ToSumToZero().forward(x))

    def inverse(self, y: Any) -> Array:
        log_y = jnp.log(y)
        return ToSumToZero().inverse(log_y - log_y.mean(-1, keepdims=True))


class ToLogSimplex(_OneLonger):
    """The logarithm of `ToSimplex`, for the volume of the n - 1 differences from one element."""

    codomain = log_simplex

    def forward_and_log_det(self, x: Any) -> tuple[Array, Any]:
        return ToSimplex().log_forward(x), math.log(x.shape[-1] + 1) / 2

    def inverse(self, y: Any) -> Array:
        return ToSumToZero().inverse(y - y.mean(-1, keepdims=True))

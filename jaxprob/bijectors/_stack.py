"""Many layers of one kind, which compile as one."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.bijectors._curves import numbers_per_curve
from jaxprob.bijectors._layers import Conditioned, Coupling, Layer, MaskedAutoregressive
from jaxprob.bijectors._perceptron import Perceptron
from jaxprob.core.arrays import AnyArray, DType, Shape
from jaxprob.core.pytree import static

KINDS = "coupling", "autoregressive"
_BOUND = 5.0


class Architecture(NamedTuple):
    size: int
    context_size: int
    kind: str
    layers: int
    hidden: Shape
    bins: int

    def new_layers(self, key: Array, dtype: DType, split: int) -> Layer:
        """With a first axis on each leaf, for the layers. `split` is for a coupling."""
        is_masked = self.kind == "autoregressive"
        inputs, changed = (self.size, self.size) if is_masked else (split, self.size - split)
        sizes = inputs + self.context_size, *self.hidden
        output = numbers_per_curve(self.bins), changed
        networks = Perceptron.new(key, self.layers, sizes, output, is_masked, dtype)
        fields = {"conditioner": networks, "bins": self.bins, "bound": _BOUND, "context": None}
        if is_masked:
            return MaskedAutoregressive._unchecked(**fields)
        return Coupling._unchecked(split=split, **fields)


class Stack(Conditioned):
    """The layers in turn. Each sees the elements in an order of its own, and puts them back."""

    layer: Layer
    orders: tuple[Shape, ...] = static()

    @classmethod
    def new(cls, key: Array, architecture: Architecture, dtype: DType) -> Self:
        """The identity. Every other layer reverses the order, so each pair moves every element."""
        size, orders = architecture.size, []
        shuffler = np.random.RandomState(0)  # one structure for all keys, and so one program
        for number in range(0, architecture.layers, 2):
            order = tuple(shuffler.permutation(size).tolist() if number else range(size))
            orders += [order, order[::-1]]
        layer = architecture.new_layers(key, dtype, split=size // 2)
        return cls._unchecked(
            layer=layer, orders=tuple(orders[: architecture.layers]), context=None
        )

    def _on_columns(self, x: Array, context: Array, backwards: bool) -> tuple[Array, Array]:
        def step(x: Array, own: tuple[Layer, AnyArray, AnyArray]) -> tuple[Array, Array]:
            layer, order, back = own
            y, log_det = layer._on_columns(_reordered(x, order), context, backwards)
            return _reordered(y, back), log_det

        orders = np.array(self.orders, np.int32)
        each = self.layer, orders, orders.argsort(-1).astype(np.int32)
        y, log_dets = jax.lax.scan(step, x, each, reverse=backwards)
        return y, log_dets.sum(0)


def _reordered(x: Array, order: AnyArray) -> Array:
    rows = jnp.asarray(x).at[order]
    return rows.get(mode="promise_in_bounds", unique_indices=True, wrap_negative_indices=False)

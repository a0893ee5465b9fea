"""A loss as the few compiled programs with which the host explores it.

Each call is short, so Ctrl-C is heard between two of them and leaves nothing running. Under `jit`
or `vmap` the same calls are traced.
"""

import functools
from collections.abc import Callable
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.core import host
from jaxprob.core.arrays import AnyArray, PyTree
from jaxprob.fitting.minimizing.curvature import Curvature, Loss, curvature_of
from jaxprob.targets.packing import Packing
from jaxprob.tracing.staging import traced_once

P = ParamSpec("P")
T = TypeVar("T")
Params = dict[str, AnyArray]

STEPS_PER_CALL = 50


class Moves(NamedTuple):
    """Each goes some share of a common way, and then a step along one axis."""

    share: AnyArray
    axis: AnyArray
    step: AnyArray


class Landscape:
    """`loss(data, params)` over one flat vector, on which a loss that is undefined is inf."""

    def __init__(self, loss: Callable[[PyTree, Params], Array], data: PyTree, starts: Params):
        """`starts` are stacked on a first axis."""
        names = tuple(sorted(starts))
        shapes = tuple(starts[name].shape[1:] for name in names)
        self.packing = Packing(names, shapes, tuple(starts[name].dtype for name in names))
        self.data = data

        @jax.jit  # so that it is traced once, for all the programs
        def flat_loss(data: PyTree, x: Array) -> Array:
            value = loss(data, self.packing.unpack(x)).astype(x.dtype)
            return jnp.where(jnp.isnan(value), jnp.inf, value)

        self._flat_loss = flat_loss
        self._survey = self._stage(_survey)
        self.curvature: Callable[[AnyArray], Curvature] = self.compile(curvature_of)
        self.along_axes: Callable[[AnyArray, AnyArray], AnyArray] = self.compile(_along_axes)

    def compile(self, f: Callable[Concatenate[Loss, P], T]) -> Callable[P, T]:
        """`f`, with the loss as its first argument. Outside a trace it returns NumPy arrays."""
        return functools.partial(self._stage(f), self.data)

    def survey(self, x: AnyArray, way: AnyArray, moves: Moves, data: PyTree = None) -> AnyArray:
        """The loss after each move from x, on the landscape's own data unless others are given."""
        return self._survey(self.data if data is None else data, x, way, moves)

    def flatten(self, params: Params, *leading: int) -> AnyArray:
        """One vector for each index of the `leading` axes."""
        params = host.on_host(params)
        sizes = zip(self.packing.names, self.packing.sizes, strict=True)
        parts = [params[name].reshape(*leading, size) for name, size in sizes]
        return host.array_module(params).concatenate(parts, -1)

    def _stage(self, f: Callable[..., T]) -> Callable[..., T]:
        staged = traced_once(lambda data, *args: f(functools.partial(self._flat_loss, data), *args))
        return lambda *args: host.on_host(staged(*args))


def rounding_error(value: AnyArray) -> AnyArray:
    """A change of the loss that rounding could explain."""
    return 4 * jnp.finfo(value.dtype).eps * (1 + abs(value))


def slack(value: AnyArray) -> AnyArray:
    """A change of the loss that is too small to matter."""
    return 1e-6 + 25 * rounding_error(value)


def _along_axes(loss: Loss, x: Array, steps: Array) -> Array:
    """The loss after each coordinate's own step."""
    return _survey(loss, x, x, Moves(jnp.zeros_like(x), jnp.arange(x.size), steps))


def _survey(loss: Loss, x: Array, way: Array, moves: Moves) -> Array:
    def after(move: Moves) -> Array:
        along_way = jnp.where(move.share == 0, 0, move.share * way)
        along_axis = jnp.where(jnp.arange(x.size, dtype=move.axis.dtype) == move.axis, move.step, 0)
        return loss(x + along_way + along_axis)

    return jax.lax.map(after, moves)

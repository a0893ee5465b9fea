"""From a function of pytrees, which may close over anything, to one of flat arrays."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax

from jaxprob.core.arrays import is_traced
from jaxprob.safe._exclude.call import call, open_jaxpr
from jaxprob.safe._exclude.entry import call_jaxpr
from jaxprob.tracing.jaxprs import NEEDS_VALUES, pick, replace

P = ParamSpec("P")
T = TypeVar("T")


def exclude_unused(f: Callable[P, T]) -> Callable[P, T]:
    """`f`, with derivatives to which an element that does not reach the output adds exactly 0.

    The values are those of `f`, bit for bit. An element is discarded by structure: by indexing,
    `where`, a masked or NaN-skipping reduction, sorting, `max`, or an untaken branch. It is never
    discarded for being multiplied by zero, so a singularity that matters stays NaN or infinite.

    Arguments and results may be any pytrees. The discarding has to happen inside `f`.

    >>> def loss(x):
    ...     return jnp.sqrt(x)[1]
    >>> x = jnp.array([0.0, 1.0])
    >>> jax.grad(loss)(x).tolist()
    [nan, 0.5]
    >>> jax.grad(jp.safe.exclude_unused(loss))(x).tolist()
    [0.0, 0.5]
    """
    if not callable(f):
        raise TypeError(f"exclude_unused takes a function, but got {f!r:.80}.")

    @functools.wraps(f, updated=())
    def excluding(*args: P.args, **kwargs: P.kwargs) -> T:
        flat = _Flattened(f, (args, kwargs))
        try:
            jaxpr, consts = open_jaxpr(flat, flat.tracers)
        except NEEDS_VALUES:
            outputs = _call_on_values(flat)
        else:
            outputs = call_jaxpr(jaxpr, [*flat.tracers, *consts])
        return flat.result(outputs)

    return excluding


class _Flattened:
    """A call as a function from its traced arguments to its JAX arrays. The rest pass by."""

    def __init__(self, f: Callable[..., Any], arguments: Any) -> None:
        leaves, self._arguments = jax.tree.flatten(arguments)
        self._f, self._traced = f, [is_traced(leaf) for leaf in leaves]
        self.tracers = pick(self._traced, leaves)
        self._leaves = replace(self._traced, leaves, [None] * len(leaves))

    def __call__(self, *values: Any) -> list[Any]:
        args, kwargs = jax.tree.unflatten(
            self._arguments, replace(self._traced, self._leaves, values)
        )
        leaves, self._result = jax.tree.flatten(self._f(*args, **kwargs))
        self._arrays = [isinstance(leaf, jax.Array) for leaf in leaves]
        self._others = replace(self._arrays, leaves, [None] * len(leaves))
        return pick(self._arrays, leaves)

    def result(self, arrays: list[Any]) -> Any:
        return jax.tree.unflatten(self._result, replace(self._arrays, self._others, arrays))


def _call_on_values(flat: _Flattened) -> list[Any]:
    """For a boolean index or a Python `if`, which plain `jax.grad` allows outside `jit`."""
    try:
        return call(flat.__call__, flat.tracers, None)
    except jax.errors.UnexpectedTracerError as error:
        raise TypeError(
            "This function needs the values of its arrays, for a boolean index or a Python `if`, "
            "so exclude_unused cannot find the traced values that it closes over. Pass everything "
            "that is differentiated or mapped over as an argument."
        ) from error

"""Let our own formulas run under JAX's strict modes.

Those modes are there to catch slips in a user's code. The formulas here broadcast, mix counts with
floats and discard NaN on purpose, after their arguments have been checked. So a mode that is on is
suspended while one of them runs, and holds again as soon as it returns.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

import jax
from jax import Array

P = ParamSpec("P")
T = TypeVar("T")

_LENIENT = (
    (jax.numpy_rank_promotion, "allow"),
    (jax.numpy_dtype_promotion, "standard"),
    (jax.debug_nans, False),
    (jax.transfer_guard_host_to_device, "allow"),
    (jax.transfer_guard_device_to_device, "allow"),
    (jax.transfer_guard_device_to_host, "allow"),
)


@contextlib.contextmanager
def leniently() -> Iterator[None]:
    """Only what is on is changed, since JAX's caches are keyed by these settings."""
    with contextlib.ExitStack() as stack:
        for option, value in _LENIENT:
            if option.value not in (None, value):
                stack.enter_context(option(value))
        yield


def lenient(f: Callable[P, T]) -> Callable[P, T]:
    """`f`, run `leniently`."""

    @functools.wraps(f)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if all(option.value in (None, value) for option, value in _LENIENT):
            return f(*args, **kwargs)
        with leniently():
            return f(*args, **kwargs)

    return call


def lenient_inside(f: Callable[P, T]) -> Callable[P, T]:
    """`lenient`, for a function that returns arrays: `debug_nans` still sees a NaN in those."""
    relaxed = lenient(f)

    @functools.wraps(f)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        result = relaxed(*args, **kwargs)
        return jax.tree.map(_touch, result) if jax.debug_nans.value else result

    return call


def _touch(x: object) -> object:
    """`debug_nans` checks what an operation returns."""
    return x.copy() if isinstance(x, Array) else x

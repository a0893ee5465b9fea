"""Let our own formulas run under JAX's strict modes.

Those modes are there to catch slips in a user's code. The formulas here broadcast, mix counts with
floats and discard NaN on purpose, after their arguments have been checked. So a mode that is on is
suspended while one of them runs, and holds again as soon as it returns.
"""

import contextlib
import functools
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar

import jax
from jax import Array

P = ParamSpec("P")
T = TypeVar("T")

_MODES: tuple[tuple[Any, object], ...] = (
    (jax.numpy_rank_promotion, "allow"),
    (jax.numpy_dtype_promotion, "standard"),
    (jax.debug_nans, False),
    (jax.transfer_guard_host_to_device, "allow"),
    (jax.transfer_guard_device_to_device, "allow"),
    (jax.transfer_guard_device_to_host, "allow"),
)


def lenient(f: Callable[P, T]) -> Callable[P, T]:
    """`f`, with the modes off. Only those that are on are set, since they key JAX's caches."""

    @functools.wraps(f)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        strict = [(option, off) for option, off in _MODES if option.value not in (None, off)]
        if not strict:
            return f(*args, **kwargs)
        with contextlib.ExitStack() as stack:
            for option, off in strict:
                stack.enter_context(option(off))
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


class LenientThreads(ThreadPoolExecutor):
    """A mode that is set for the whole process has to be suspended in each thread."""

    def submit(self, f: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        return super().submit(lenient(f), *args, **kwargs)


def _touch(x: object) -> object:
    """`debug_nans` checks what an operation returns."""
    return x.copy() if isinstance(x, Array) else x

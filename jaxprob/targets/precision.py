"""The same target in float64, for a density that float32 cannot resolve."""

import contextlib
import gc
from collections.abc import Iterator
from typing import TypeVar

import jax
import numpy as np

from jaxprob.core.arrays import AnyArray
from jaxprob.core.precision import default_platform
from jaxprob.targets.analysis import Analysis
from jaxprob.targets.target import Target

T = TypeVar("T")


def has_float64() -> bool:
    return default_platform() in ("cpu", "gpu")


@contextlib.contextmanager
def in_float64(wanted: bool = True) -> Iterator[None]:
    """Inside, the numbers that a model's function writes are float64 too."""
    if not wanted:
        yield
        return
    # A trace that is garbage still fixes the precision of the arrays that it holds: see `detached`.
    gc.collect()
    try:
        with jax.enable_x64(True):
            yield
    finally:
        gc.collect()


def analysed_in_float64(target: Target) -> Analysis | None:
    """None if the device has no float64, or the model insists on float32, as a scan's carry may."""
    if target.dtype != np.float32 or not has_float64():
        return None
    with in_float64(), contextlib.suppress(TypeError, ValueError):
        return Analysis.of(widened(target))
    return None


def widened(tree: T) -> T:
    """With float64 for float32. Use it, and analyse a target anew, inside `in_float64`."""

    def widen(x: AnyArray) -> AnyArray:
        return np.asarray(x, np.float64) if getattr(x, "dtype", None) == np.float32 else x

    return jax.tree.map(widen, tree)


def narrowed(tree: T) -> T:
    """With 32 bits for 64, in NumPy."""

    def narrow(x: AnyArray) -> AnyArray:
        if x.dtype == np.float64:  # what is finite stays so
            largest = np.where(np.isinf(x), np.inf, np.finfo(np.float32).max)
            return np.clip(np.asarray(x), -largest, largest).astype(np.float32)
        return np.asarray(x, np.int32) if x.dtype == np.int64 else x

    return jax.tree.map(narrow, tree)

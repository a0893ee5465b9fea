"""The same target in float64, for a density that float32 cannot resolve."""

import contextlib
import gc
from collections.abc import Iterator
from typing import TypeVar

import jax
import numpy as np
from jax.extend.core import jaxpr_as_fun

from jaxprob.core.arrays import AnyArray
from jaxprob.core.precision import default_platform
from jaxprob.targets.analysis import Analysis
from jaxprob.targets.target import Target

T = TypeVar("T")

_INSISTS = "insists on float32"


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


def analysed_in_float64(analysis: Analysis) -> Analysis | None:
    """None if the device has no float64, or the model insists on float32, as a scan's carry may."""
    if analysis.target.dtype != np.float32 or not has_float64() or _INSISTS in analysis.plans:
        return None
    with in_float64(), contextlib.suppress(TypeError, ValueError):
        return analyse_widened(analysis.target)
    analysis.plans[_INSISTS] = True
    return None


def analyse_widened(target: Target) -> Analysis:
    """Call it inside `in_float64`."""
    try:
        return _well_typed(Analysis.of(widened(target)))
    except (TypeError, ValueError):
        # A jitted function may hold an array that the model closes over: see `detached`.
        jax.clear_caches()
    gc.collect()
    return _well_typed(Analysis.of(widened(target)))


def _well_typed(analysis: Analysis) -> Analysis:
    """An array in the wrong precision passes a trace, and fails only when that is lowered."""

    def lower() -> None:
        jax.jit(jaxpr_as_fun(analysis.outline.code)).lower()

    analysis.plan("well typed", lower)
    return analysis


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

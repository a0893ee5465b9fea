"""Refuse a run whose draws could not be held, before it starts."""

import contextlib
import math
import os
import pathlib

import jax

from jaxprob.core.arrays import PyTree

_STATISTICS = 8  # numbers for each draw
_COPIES = 2  # the pieces and the whole, or the host's and the device's


def require_room(positions: jax.ShapeDtypeStruct, values: PyTree = ()) -> None:
    """Both are trees of shapes and dtypes. Arrays start with (chain, draw)."""
    chains, draws, _ = positions.shape
    needed = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves((positions, values)))
    needed += chains * draws * _STATISTICS * positions.dtype.itemsize
    if _COPIES * needed > (limit := _memory()):
        fitting = max(int(draws * limit / (2 * _COPIES * needed)), 1)
        raise ValueError(
            f"{chains} chains of {draws:,} draws take at least {needed / 1e9:,.1f} GB, and twice"
            f" that while they are gathered, but the memory holds {limit / 1e9:,.1f} GB. Keep"
            f" fewer: num_draws={fitting} with thin={-(-draws // fitting)} runs the chains as long."
        )


def _memory() -> float:
    """The least of the machine's, the container's and the device's, as far as they are known."""
    limits = [(jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", math.inf)]
    with contextlib.suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with contextlib.suppress(OSError, ValueError):
        limits.append(int(pathlib.Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)

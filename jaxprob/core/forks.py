"""A forked process inherits JAX's runtime without its threads, and would wait for them for ever."""

import contextlib
import multiprocessing
import os
import pathlib

import jax

_THREADS = pathlib.Path("/proc/self/task")
_IMPORTED_IN = os.getpid()


def require_own_runtime() -> None:
    """A process that was forked before JAX did any work starts a runtime of its own, and passes."""
    is_worker = multiprocessing.parent_process() is not None
    is_forked = is_worker and multiprocessing.get_start_method(allow_none=True) == "fork"
    if (is_forked or os.getpid() != _IMPORTED_IN) and _THREADS.exists() and not _has_runtime():
        raise RuntimeError(
            "This process was forked from one that had already used JAX, whose threads do not"
            ' survive a fork. Start workers with multiprocessing.get_context("spawn").'
        )


def _has_runtime() -> bool:
    jax.devices()
    for thread in _THREADS.iterdir():
        with contextlib.suppress(OSError):  # it has just ended
            if "XLA" in (thread / "comm").read_text():
                return True
    return False

"""Data whose variation lies in digits that float32 does not have, as that of timestamps does."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxprob.core.display import warn
from jaxprob.core.inputs import read

_MOST_NUMBERS, _FEWEST_ROWS = 50_000, 16  # that are looked at
_FEW_NUMBERS = 1000
_LARGE = 2**13  # from which float32 has lost thousandths


def warn_if_rounded(value: Any, array: Array, name: str) -> Array:
    """`array`, which was made from the user's `value`."""
    if is_rounded(value, array):
        warn(rounding_message(name))
    return array


def in_64_bits(value: Any, array: Array) -> np.ndarray | None:
    """The user's numbers, if `array` lacks digits of theirs that arithmetic could bring out."""
    if isinstance(value, jax.Array) or array.dtype != np.float32:
        return None
    original = read(value, "")
    if not isinstance(original, np.ndarray) or original.itemsize < 8:
        return None
    # A few rows may be new ones, whose offset shows only beside those of a fit.
    is_kept = original.size <= _FEW_NUMBERS or has_an_offset(original)
    return original.astype(float) if is_kept else None


def has_an_offset(x: np.ndarray) -> bool:
    """Whether differences of its numbers would lose more than rounding does."""
    size = np.abs(x).max(where=np.isfinite(x), initial=0)
    return bool(size > _LARGE) or loses_digits(x, share=1e-5)


def is_rounded(value: Any, array: Array) -> bool:
    if isinstance(value, jax.Array) or array.dtype != np.float32 or array.ndim == 0:
        return False
    original = read(value, "")
    return isinstance(original, np.ndarray) and loses_digits(original)


def rounding_message(name: str) -> str:
    return (
        f"{name} loses its variation when it is rounded to float32, which keeps 7 digits. Subtract"
        " an offset or change the unit beforehand, as in t - t[0], or enable float64."
    )


def loses_digits(x: np.ndarray, share: float = 1 / 400) -> bool:
    """In any column: beside a share of its range, or the steps from one row to the next."""
    if x.size < 2 or x.dtype == np.float32:
        return False
    table = x.reshape(len(x), -1) if len(x) >= _FEWEST_ROWS else x.reshape(-1, 1)
    rows = max(_MOST_NUMBERS // table.shape[1], _FEWEST_ROWS)
    sample, head = table[:: max(len(table) // rows, 1)].astype(float), table[:rows].astype(float)
    with np.errstate(all="ignore"):
        finite = np.isfinite(sample)
        error = abs(sample.astype(np.float32) - sample).max(0, where=finite, initial=0)
        highest = sample.max(0, where=finite, initial=-np.inf)
        lowest = sample.min(0, where=finite, initial=np.inf)
        size, extent = np.maximum(highest, -lowest), highest - lowest
        varies = extent > 1e-13 * size  # by more than the rounding of float64
        steps = abs(np.diff(head, axis=0))
        blurred_steps = ((steps > 0) & (steps < 20 * error)).sum(0) > (steps > 0).sum(0) / 2
        # A fine grid near 0 has blurred steps too, but no offset to take away.
        blurred_steps &= ~(abs(head) < 2**20).any(0)
    return bool((varies & ((error > extent * share) | blurred_steps)).any())

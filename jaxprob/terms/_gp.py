"""A Gaussian process, through the sine waves of a box around the data.

The weights of those waves are independent, with the kernel's spectral density as their variance
(Solin and Särkkä, 2020; Riutort-Mayol, Bürkner, Andersen, Solin and Vehtari, 2023). All lengths
here are shares of a column's fitted range, so the basis does not depend on the data's units.
"""

import itertools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxprob as jp
from jaxprob.terms._columns import numbers_of, onto_unit_interval, require_count


class _Kernel(NamedTuple):
    smoothness: float  # Matérn's nu
    reach: float  # in lengths, at which the correlation has fallen to about 0.02
    frequency: float  # times the length, beyond which its spectrum hardly matters
    finer: float  # times as many waves, in one dimension, where they are cheap and data is dense


_KERNELS = {
    "squared_exponential": _Kernel(math.inf, 2.8, 3.0, 1.3),
    "matern52": _Kernel(2.5, 3.2, 4.2, 1.8),
    "matern32": _Kernel(1.5, 3.4, 5.4, 2.2),
    "matern12": _Kernel(0.5, 3.9, 7.0, 3.0),
}
# By the number of columns. Short lengths need many waves, most of all in three dimensions.
_LENGTHS = {1: (3.0, 0.45), 2: (8.0, 2.0), 3: (16.0, 6.0)}
_MOST_WAVES = 20_000


def gp(
    site: jp.Site,
    name: str,
    x: Any,
    *,
    kernel: str = "squared_exponential",
    scale: float = 1.0,
    size: int | None = None,
    length: jp.Distribution | None = None,
    spread: jp.Distribution | None = None,
) -> Array:
    """f(x) for f ~ GP(0, s^2 k(|x - x'| / length)), of shape `(rows,)`.

    x is one column, or a frame or a matrix of up to three. Each has its own length: `name.length`
    in its units, and `name.relative_length` as a share of its fitted range. s is `name.scale`. A
    new point too far outside that range is an error. If the fitted length is shorter than the basis
    can resolve, the fit warns, and gives the size to use.

    Args:
        kernel: "squared_exponential", "matern52", "matern32" or "matern12".
        scale: By default s is HalfStudentT(3, 2.5 scale).
        size: The waves along each axis. By default enough for the prior's 5% quantile of the
            length.
        length: Another prior for the relative length, whose parameters are fixed numbers. The
            default is an inverse gamma with 90% between 0.07 and 0.55 for one column, 0.15 and 0.5
            for two, and 0.26 and 0.6 for three.
        spread: Another prior for s.

    >>> @jp.model
    ... def field(site, x):
    ...     site("y", jp.Normal(jp.terms.gp(site, "f", x, kernel="matern52", size=30), 1))
    >>> field([1.0, 2.0, 5.0]).event_shape
    {'f.scale': (), 'f.relative_length': (), 'f.weights': (30,), 'y': (3,)}
    """
    if kernel not in _KERNELS:
        raise ValueError(f"The kernel of {name!r} must be one of {list(_KERNELS)}, not {kernel!r}.")
    site, columns = site.scope(name), _columns_of(x, name)
    places, widths = zip(
        *(onto_unit_interval(site, numbers_of(site, x, what), what) for what, x in columns.items()),
        strict=True,
    )
    found, shape = _KERNELS[kernel], (len(places),) if len(places) > 1 else ()
    length = jp.InverseGamma(*_LENGTHS[len(places)]) if length is None else length
    with jax.ensure_compile_time_eval():
        shortest, longest = (float(np.mean(length.icdf(q))) for q in (0.05, 0.95))

    # The waves vanish at the box's walls, which must lie beyond the reach of the longest length.
    margin = max(found.reach * longest / 2, 0.1)
    box = 1 + 2 * margin
    waves_by_length = found.frequency * (found.finer if not shape else 1) * box / math.pi
    size = math.ceil(waves_by_length / shortest) if size is None else size
    orders = _orders(size, len(places), name)
    for what, place in zip(columns, places, strict=True):
        site.require(
            abs(place - 0.5) <= 0.5 + margin / 2,
            f"{what} has a point beyond the basis's reach, which is {margin / 2:.0%} of the fitted"
            " range on either side. Fit with rows out there, whose outcomes are jp.missing.",
        )
    frequencies = (np.pi * orders / box).astype(np.float32)
    waves = (
        jnp.sin((place + margin)[:, None] * own)
        for place, own in zip(places, frequencies.T, strict=True)
    )
    basis = math.prod(waves) * (2 / box) ** (len(places) / 2)

    height = site("scale", jp.HalfStudentT(3, 2.5 * scale) if spread is None else spread)
    lengths = site("relative_length", length.broadcast_to(shape))
    site.record("length", lengths * jnp.stack(widths).reshape(shape))
    site.warn_above(
        "size_needed",
        waves_by_length / lengths.min(),
        size,
        f"The basis of the term {name!r} is too coarse for its fitted length, so the fit is too"
        " smooth. Give it size={:.0f} or more.",
    )
    deviations = height * jnp.exp(_log_spectrum(found.smoothness, frequencies, lengths) / 2)
    return site.record(
        "value", basis @ (deviations * site("weights", jp.Normal(), shape=len(orders)))
    )


def _columns_of(x: Any, name: str) -> dict[str, Any]:
    """By how a message is to name them."""
    if hasattr(type(x), "columns"):
        columns = {f"The column {c!r} of the term {name!r}": x[c] for c in x.columns}
    elif np.ndim(x) == 2:
        columns = {f"Column {i} of the term {name!r}": x[:, i] for i in range(x.shape[1])}
    else:
        columns = {f"The column of the term {name!r}": x}
    if len(columns) not in _LENGTHS:
        raise ValueError(f"The term {name!r} takes one to three columns, but has {len(columns)}.")
    return columns


def _orders(size: int, dimensions: int, name: str) -> np.ndarray:
    """Of each wave along each axis. The corners of that grid have the least of the spectrum."""
    require_count(size, 1, f"The size of the term {name!r}")
    if size**dimensions > _MOST_WAVES:
        raise ValueError(
            f"The term {name!r} would need {size**dimensions:,} waves, and may have"
            f" {_MOST_WAVES:,}. Give it a smaller size=, or a prior on longer lengths."
        )
    grid = np.array(list(itertools.product(range(1, size + 1), repeat=dimensions)))
    return grid[((grid - 1) ** 2).sum(1) < size**2]


def _log_spectrum(smoothness: float, frequencies: np.ndarray, lengths: Array) -> Array:
    """Of a kernel of height 1, at frequencies of shape (waves, dimensions)."""
    half = frequencies.shape[1] / 2
    squares = ((frequencies * lengths) ** 2).sum(1)
    volume = half * math.log(2 * math.pi) + jnp.log(lengths).sum()
    if smoothness == math.inf:
        return volume - jnp.minimum(squares / 2, 60)  # so that no deviation is 0 in float32
    peak = math.lgamma(smoothness + half) - math.lgamma(smoothness) - half * math.log(smoothness)
    return volume + peak - (smoothness + half) * jnp.log1p(squares / (2 * smoothness))

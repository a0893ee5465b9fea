"""The increasing curve that a flow's layer puts each element through, from a network's output.

Rows of data lie along the last axis, and the numbers that shape one curve along the first, so that
every operation runs over contiguous rows. Each number is squashed, so no output, however large,
gives an empty bin or a slope of 0.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.bijectors._spline import Bin
from jaxprob.core.arrays import AnyArray
from jaxprob.core.derivatives import as_if
from jaxprob.core.precision import every_digit

_LARGEST_LOG_SLOPE, _LARGEST_LOG_WIDTH = 5.0, 3.5


def numbers_per_curve(bins: int) -> int:
    return 3 * bins - 1 if bins else 2


def follow(numbers: Array, x: Array, bound: float, backwards: bool) -> tuple[Array, Array]:
    """The curve or its inverse at x, and the log slope of that. Zeros give the identity."""
    if len(numbers) > numbers_per_curve(0):
        return _spline(numbers, x, bound, backwards)
    shift, log_scale = numbers[0], _squashed(numbers[1], _LARGEST_LOG_SLOPE)
    if backwards:
        return (x - shift) * jnp.exp(-log_scale), -log_scale
    return shift + x * jnp.exp(log_scale), log_scale


def _squashed(x: Array, limit: float) -> Array:
    return x / (1 + jnp.abs(x) / limit)


def _spline(numbers: Array, x: Array, bound: float, backwards: bool) -> tuple[Array, Array]:
    is_inside = jnp.abs(x) < bound
    place = jnp.where(is_inside, x, 0) / (2 * bound) + 0.5
    at = _bin_of(numbers, place, backwards)
    start, length = (at.y, at.height) if backwards else (at.x, at.width)
    share = (place - start) / length
    share = as_if(share, jnp.clip(share, 0, 1))  # at a knot, rounding may have put it outside
    if backwards:
        t = at.solve(share)
        moved, log_slope = at.x + at.width * t, -at.log_slope(t)
    else:
        moved, log_slope = at.value(share), at.log_slope(share)
    return jnp.where(is_inside, bound * (2 * moved - 1), x), jnp.where(is_inside, log_slope, 0)


def _bin_of(numbers: Array, place: Array, backwards: bool) -> Bin:
    """On the unit square. Only the bin that holds the place is normalised."""
    bins = (len(numbers) + 1) // 3
    widths, heights, bends = jnp.split(numbers, [bins, 2 * bins])
    widths, heights = (jnp.exp(_squashed(x, _LARGEST_LOG_WIDTH)) for x in (widths, heights))
    searched = jax.lax.stop_gradient(heights if backwards else widths)
    ends = jnp.tensordot(np.tri(bins, dtype=place.dtype), searched, 1, precision=every_digit())
    chosen = (ends[:-1] <= place * ends[-1]).sum(0)
    each = np.arange(bins).reshape(-1, *[1] * place.ndim)

    def total(values: Array, which: AnyArray) -> Array:
        return jnp.where(which, values, 0).sum(0)

    x, width = (total(widths, which) / widths.sum(0) for which in (each < chosen, each == chosen))
    y, height = (total(heights, own) / heights.sum(0) for own in (each < chosen, each == chosen))
    first, last = (
        jnp.exp(_squashed(total(bends, knots == chosen), _LARGEST_LOG_SLOPE)) * width / height
        for knots in (each[1:], each[:-1])
    )
    return Bin(x, y, width, height, first, last)

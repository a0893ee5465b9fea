"""Sums over the values of a count."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtr

from jaxprob.core import loops
from jaxprob.distributions.distribution import Distribution
from jaxprob.special.logs import LOG_SQRT_2PI, expected_log, log_add, log_weighted_sum_exp

_BLOCK = 64
_NEAR, _POINTS = 80, 1024  # values summed at each end, and nodes of the integral between them

LogMass = Callable[[Array], Array]
D = TypeVar("D", bound=Distribution)


def entropy_by_moments(d: D, log_mass: Callable[[D, Array], Array]) -> Array:
    """For a Poisson, binomial or negative binomial count, whose cumulants follow from two.

    A wide count's slope is a small difference of large sums. There, the Edgeworth series takes
    over: its next term is of the order of `departure` cubed.
    """
    mean, variance = d.mean(), d.variance()
    is_wide = (variance > 1) & (variance < jnp.inf)
    variance = jnp.where(is_wide, variance, 1)
    dispersion = variance / jnp.where(is_wide, mean, 1)
    skew_squared = (2 * dispersion - 1) ** 2 / variance
    kurtosis = (1 - 6 * dispersion * (1 - dispersion)) / variance
    second_order = (kurtosis**2 + 7 * skew_squared**2 - 6 * skew_squared * kurtosis) / 48
    series = jnp.log(variance) / 2 + (LOG_SQRT_2PI + 0.5) - skew_squared / 12 - second_order
    departure = skew_squared + jnp.abs(kurtosis)
    is_normal = is_wide & (departure < jnp.finfo(mean.dtype).eps ** (1 / 3))
    d = frozen_where(is_normal, d)
    return jnp.where(is_normal, series, cross_entropy(d, functools.partial(log_mass, d)))


def frozen_where(flags: Array, d: D) -> D:
    """A sum over the widest counts is NaN, which must not reach a slope where it is not used."""
    return jax.tree.map(lambda x: jnp.where(flags, jax.lax.stop_gradient(x), x), d)


def cross_entropy(d: Distribution, log_mass: LogMass, other: LogMass | None = None) -> Array:
    """-E[other(X)] for a count X, or its entropy. Both formulas must allow any real x >= 10."""
    k, weights = _nodes(*jax.lax.stop_gradient((d.mean(), d.variance(), d.support._bounds()[1])))
    logs = log_mass(k)
    weights *= jnp.exp(logs)
    return -expected_log(weights, logs if other is None else other(k)).sum(0) / weights.sum(0)


def _nodes(mean: Array, variance: Array, most: Any) -> tuple[Array, Array]:
    """Points and weights that sum a function of a count, at a cost that does not grow with it.

    A smooth window splits the function. The part near the ends is summed. The rest is so smooth
    that its sum equals its integral, which the trapezoidal rule takes over logit(k / most).
    """
    most = jnp.broadcast_to(most, mean.shape).astype(mean.dtype)
    steps = jnp.arange(_POINTS, dtype=mean.dtype).reshape(-1, *[1] * mean.ndim)

    def window(k: Array) -> Array:
        return ndtr((k - _NEAR / 2) / 3.5) * ndtr((most - k - _NEAR / 2) / 3.5)

    ends = jnp.concatenate([steps[:_NEAR] + 0 * mean, most - steps[:_NEAR]])
    is_first = steps[: 2 * _NEAR] < _NEAR
    is_new = jnp.where(is_first, ends <= most, (ends >= _NEAR) & (ends < jnp.inf))

    reach = 12 * jnp.sqrt(variance) + 45 * variance / jnp.maximum(jnp.minimum(mean, most - mean), 1)
    reach = jnp.maximum(reach, jnp.where(mean < 1, 45 * variance / (mean + 1e-30), 0)) + 30
    top = jnp.maximum(most, 20)
    low, high = (jnp.clip(mean + side * reach, 10, top - 10) for side in (-1, 1))
    start, span = 1 / low - 1 / top, jnp.log(high / low) + jnp.log1p((high - low) / (top - high))
    inner = 1 / (start * jnp.exp(-span * (steps + 0.5) / _POINTS) + 1 / top)
    widths = span / _POINTS * inner * (1 - inner / top) * window(inner)
    return (
        jnp.concatenate([jnp.where(is_new, ends, 0), jnp.where(most > 20, inner, 0)]),
        jnp.concatenate([jnp.where(is_new, 1 - window(ends), 0), widths]),
    )


def apportion(total: Array, start: Array, gain: Callable[[Array], Array]) -> Array:
    """Raise counts to their total where `gain` is largest, by at most one for each class."""

    def add_one(_: int, counts: Array) -> Array:
        best = jax.nn.one_hot(gain(counts).argmax(-1), counts.shape[-1], dtype=counts.dtype)
        return counts + best * (counts.sum(-1) < total)[..., None]

    return loops.fori_loop(start.shape[-1], add_one, start)


def log_sum_between(log_mass: LogMass, low: Array, high: Array) -> Array:
    """The sum from `low` to `high`, in time proportional to their distance. Forward mode only."""
    steps = jnp.arange(_BLOCK, dtype=low.dtype).reshape(-1, *[1] * low.ndim)

    def add_block(state: tuple[Array, Array]) -> tuple[Array, Array]:
        count, total = state
        offsets = count * _BLOCK + steps
        logs = jnp.where(
            offsets <= high - low, log_mass(jnp.minimum(low + offsets, high)), -jnp.inf
        )
        return count + 1, log_add(total, log_weighted_sum_exp(jnp.moveaxis(logs, 0, -1)))

    length = jnp.where(jnp.isfinite(high - low), high - low, 0).clip(0)
    start = jnp.zeros((), int), jnp.full_like(low, -jnp.inf)
    return loops.while_any(lambda s: s[0] <= length // _BLOCK, add_block, start)[1]

"""Poisson, binomial and multinomial variates, at a cost that does not grow with the count."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.core import loops
from jaxprob.core.arrays import Shape
from jaxprob.random.bits import Source
from jaxprob.random.rejection import first_accepted
from jaxprob.special.gamma_ratios import log_factorial_excess
from jaxprob.special.logs import LOG_SQRT_2PI
from jaxprob.special.quotients import log1p_remainder

_LARGE = 10.0  # the least mean for which the hat below covers the mass
_TERMS = 8  # of an inversion, for each turn of its loop

Proposal = tuple[Array, Array]


def poisson(key: Array, rate: Array, shape: Shape) -> Array:
    """A count, or -1 if it might not fit the integer type."""
    fits = _fits(rate)
    return jnp.where(
        fits, first_accepted(_propose_poisson, key, shape, int, jnp.where(fits, rate, 0)), -1
    )


def binomial(key: Array, count: Array, heads: Array, tails: Array, shape: Shape) -> Array:
    """It counts the rarer outcome, whose probability is accurate. `count` may be an integer."""
    fits, chance = _fits(count), jnp.minimum(heads, tails)
    trials = jnp.where(fits, count, 0).astype(chance.dtype)
    rare = first_accepted(_propose_binomial, key, shape, int, trials, chance)
    return jnp.where(fits, jnp.where(heads < tails, rare, count.astype(int) - rare), -1)


def multinomial(key: Array, count: Array, probs: Array, shape: Shape) -> Array:
    """Each class takes a binomial share of what the earlier ones have left."""
    later = jnp.cumsum(jnp.pad(probs[..., :0:-1], [(0, 0)] * (probs.ndim - 1) + [(1, 0)]), -1)

    def take(left: Array, inputs: tuple[Array, ...]) -> tuple[Array, Array]:
        key, own, rest = inputs
        total = jnp.where(own + rest == 0, 1, own + rest)
        taken = binomial(key, left, own / total, rest / total, shape)
        return left - taken, taken

    by_class = (jnp.moveaxis(x, -1, 0) for x in (probs, later[..., ::-1]))
    keys, start = jax.random.split(key, probs.shape[-1]), jnp.where(_fits(count), count, 0)
    start = start.astype(int) + 0 * Source.of(key, shape, probs[..., 0]).position
    counts = jnp.moveaxis(jax.lax.scan(take, start, (keys, *by_class))[1], 0, -1)
    return jnp.where(_fits(count)[..., None], counts, -1)


def _fits(count: Array) -> Array:
    return count < 0.999 * jnp.iinfo(jnp.result_type(int)).max


def _propose_poisson(source: Source, rate: Array) -> Proposal:
    return _either(
        rate < _LARGE,
        lambda: _invert(source, -rate, lambda k: rate, rate < _LARGE),
        lambda: _under_the_hat(source, rate, jnp.zeros_like(rate), _log_poisson),
    )


def _propose_binomial(source: Source, n: Array, p: Array) -> Proposal:
    mean, odds = n * p, p / (1 - p)

    def log_mass(k: Array, gap: Array) -> Array:
        return _log_poisson(k, gap) + _log_poisson(n - k, -gap) + log_factorial_excess(n)

    return _either(
        mean < _LARGE,
        lambda: _invert(source, n * jnp.log1p(-p), lambda k: (n - k) * odds, mean < _LARGE),
        lambda: _under_the_hat(source, mean, p, log_mass),
    )


def _either(
    is_small: Array, small: Callable[[], Proposal], large: Callable[[], Proposal]
) -> Proposal:
    """The inversion's loop ends at once if no mean is small. The hat is skipped if all are."""
    few = small()

    def both() -> Proposal:
        counts, rejected = (jnp.where(is_small, *pair) for pair in zip(few, large(), strict=True))
        return counts, rejected

    return jax.lax.cond(is_small.all(), lambda: few, both)


def _invert(
    source: Source, log_zero: Array, gain: Callable[[Array], Array], wanted: Array
) -> Proposal:
    """Search the upper tail, where p(k + 1) = p(k) gain(k) / (k + 1). It resolves a tiny mean."""
    above_zero = -jnp.expm1(log_zero)
    negligible = above_zero * (1e-3 * jnp.finfo(log_zero.dtype).eps)

    def search(state: tuple[Array, ...]) -> tuple[Array, ...]:
        k, counts, mass, rest = state
        for _ in range(_TERMS):
            counts += rest > 0
            k, mass = k + 1, mass * gain(k) * (1 / (k + 1))
            mass = jnp.where(mass > negligible, mass, 0)
            rest -= mass
        return k, counts, mass, rest

    rest = jnp.where(wanted, above_zero, 0) - source.uniform(0, log_zero.dtype)
    zeros = jnp.zeros_like(rest)
    start: Any = jnp.zeros((), rest.dtype), zeros, zeros + jnp.exp(log_zero), rest
    _, counts, _, rest = loops.while_loop(lambda s: ((s[2] > 0) & (s[3] > 0)).any(), search, start)
    return counts.astype(int), rest > 0  # which only rounding can leave


def _under_the_hat(
    source: Source, mean: Array, p: Array, log_mass: Callable[..., Array]
) -> Proposal:
    """Hörmann's (1993) transformed rejection for a binomial, whose limit at p = 0 is Poisson's."""
    edge, whole = source.from_either_end(0, mean.dtype), jnp.floor(mean)
    spread, log_height = hat(mean, p, jnp.abs(edge))
    # The offset is kept apart from the mean, whose float has no digits left for it.
    offset = jnp.floor(jnp.where(edge > 0, spread, -spread) + (mean - whole) + 0.5)
    log_ratio = log_mass(whole + offset, (mean - whole) - offset) - log_height
    accepted = (jnp.log(source.uniform(1, mean.dtype)) <= log_ratio) & _fits(whole + offset)
    return whole.astype(int) + offset.astype(int), ~accepted & jnp.isfinite(mean)


def hat(mean: Array, p: Array, edge: Array) -> tuple[Array, Array]:
    """For a uniform `edge` in (0, 1/2): a distance from the centre, and the log height there."""
    variance = mean * (1 - p)
    b = 1.15 + 2.53 * jnp.sqrt(variance)
    a = 0.0248 * b + 0.01 * p - 0.0873
    # The mass at the mode is at most exp(1 / (20 variance)) / sqrt(2 pi variance).
    log_height = jnp.log((2.83 + 5.1 / b) / (a / edge**2 + b)) + 0.05 / variance - LOG_SQRT_2PI
    return (2 * a / edge + b) * (0.5 - edge), log_height


def _log_poisson(k: Array, gap: Array) -> Array:
    """The mass of k at the rate k + gap, with the digits of the gap where k has been rounded."""
    deviance = jnp.where(k == 0, gap, -k * log1p_remainder(gap / k, 1))
    return jnp.where(k < 0, -jnp.inf, -deviance - log_factorial_excess(k))

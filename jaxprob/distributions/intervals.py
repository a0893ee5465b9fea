"""The mass of an interval, and the least and the greatest value that have any."""

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.distributions.edges import over_batch
from jaxprob.special.log_concave import legendre_rule
from jaxprob.special.logs import log, log_sub, log_weighted_sum_exp

if TYPE_CHECKING:
    from jaxprob.distributions.distribution import Distribution

SHORT = 1 / 32  # the share of its tail below which an interval's mass loses too many digits
_POINTS = 8


def log_prob_between(d: "Distribution", low: Array, high: Array) -> Array:
    """A difference within the smaller tail, or the sum of the density where that would cancel."""
    low, high = over_batch(d, low), over_batch(d, high)
    ends = jnp.stack([low, high])
    (below_low, below_high), (above_low, above_high) = d.log_cdf(ends), d.log_sf(ends)
    from_below = below_high < above_low
    outer = jnp.where(from_below, below_high, above_low)
    inner = jnp.where(from_below, below_low, above_high)
    result = log_sub(outer, inner)
    if d._defines("log_prob") and (d.support.is_discrete or not d._has_atoms):
        is_short = (inner - outer > -SHORT) & (low < high) & jnp.isfinite(high - low)
        summed = _log_sum_of_density(d, low, high, is_short)
        result = jnp.where(is_short & _agree(summed, result, outer), summed, result)
    return jnp.where(high <= low, -jnp.inf, result)


def _agree(summed: Array, subtracted: Array, outer: Array) -> Array:
    """Whether rounding explains their gap. If not, the density is too uneven for so few points."""
    rounding = 64 * jnp.finfo(outer.dtype).eps * (1 - outer)
    return jnp.abs(jnp.exp(summed - outer) - jnp.exp(subtracted - outer)) <= rounding


def _log_sum_of_density(d: "Distribution", low: Array, high: Array, wanted: Array) -> Array:
    """By Gauss's rule. A few whole numbers are summed one by one, and more through that rule."""
    member = jax.lax.stop_gradient(d.support)._some_member(low)
    low, high = jnp.where(wanted, low, member), jnp.where(wanted, high, member)
    nodes, weights = (x.astype(low.dtype) for x in legendre_rule(_POINTS))
    if d.support.is_discrete:
        low, high = jnp.floor(low), jnp.floor(high)
    start, width = low[..., None], (high - low)[..., None]
    x, log_weights = start + width * nodes, log(width) + np.log(weights)
    if d.support.is_discrete:
        steps = np.arange(1, _POINTS + 1, dtype=low.dtype)
        x = start + jnp.where(width <= _POINTS, steps, jnp.floor(width * nodes) + 1)
        once_each = jnp.where(steps <= width, 0, -jnp.inf)
        log_weights = jnp.where(width <= _POINTS, once_each, log_weights)
    log_probs = jnp.moveaxis(d.log_prob(jnp.moveaxis(x, -1, 0)), 0, -1)
    return log_weighted_sum_exp(log_probs + log_weights)


class Extremes(NamedTuple):
    """The least and the greatest value that can occur. If none can, they are inf and -inf."""

    least: Array
    most: Array

    def within(self, low: Array | float, high: Array | float) -> "Extremes":
        least = jnp.where(low > self.least, low, self.least)
        most = jnp.where(high < self.most, high, self.most)
        return Extremes(least, most).only_where(least <= most)

    def only_where(self, occurs: Array) -> "Extremes":
        return Extremes(
            jnp.where(occurs, self.least, jnp.inf), jnp.where(occurs, self.most, -jnp.inf)
        )

    def over_last(self) -> "Extremes":
        return Extremes(self.least.min(-1), self.most.max(-1))


def extremes(d: "Distribution", low: Array | float, high: Array | float) -> Extremes:
    """The ends of the support, unless a count's parameters put all of its mass on one of them."""
    least, most = d.support._bounds()
    if d.support.is_discrete and d._defines("log_prob"):
        least, most = (over_batch(d, jnp.asarray(end, d._dtype)) for end in (least, most))
        points = jnp.stack([least, least + 1, most - 1, most])
        first, second, last_but_one, last = jax.lax.stop_gradient(d).log_prob(points)
        all_first, all_last = (
            (first == 0) & (second == -jnp.inf),
            (last == 0) & (last_but_one == -jnp.inf),
        )
        least, most = jnp.where(all_last, most, least), jnp.where(all_first, least, most)
    return Extremes(least, most).within(low, high)

"""Roughly where a family's values lie on unconstrained space, and how widely they spread.

A frame only shapes a change of variables, so a poor one costs time and never exactness. Each
function takes the family for which `ROUGH_FRAMES` lists it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.distributions.edges import with_event_axes


class LocationScale(NamedTuple):
    """Both broadcast to the unconstrained values. A correlated scale has one more axis."""

    loc: Array
    scale: Array


def _of_log_gamma(concentration: Array) -> LocationScale:
    """The mode, and a variance that is within a quarter of the trigamma function."""
    return LocationScale(jnp.log(concentration), jnp.sqrt(concentration + 1) / concentration)


def _of_gamma(d: Any) -> LocationScale:
    loc, scale = _of_log_gamma(d.concentration)
    return LocationScale(loc - jnp.log(d.rate), scale)


def _of_inverse_gamma(d: Any) -> LocationScale:
    loc, scale = _of_gamma(d)
    return LocationScale(-loc, scale)


def _of_beta(d: Any) -> LocationScale:
    ones, zeros = _of_log_gamma(d.concentration1), _of_log_gamma(d.concentration0)
    return LocationScale(ones.loc - zeros.loc, jnp.sqrt(ones.scale**2 + zeros.scale**2))


def _of_dirichlet(d: Any) -> LocationScale:
    """Each free coordinate mixes the logarithms of all the classes."""
    mean = d.concentration / d.concentration.sum(-1, keepdims=True)
    scale = _of_log_gamma(d.concentration.mean(-1, keepdims=True)).scale
    return LocationScale(constraints.simplex.bijector().inverse(mean), scale)


def _of_zero_sum(d: Any) -> LocationScale:
    return LocationScale(
        jnp.zeros_like(d.scale, shape=()), with_event_axes(d.scale, len(d.event_shape))
    )


def between(base: LocationScale, low: Array, high: Array) -> LocationScale:
    """Of log(x - low) - log(high - x), in which an infinite bound has no term."""
    has_low, has_high = ~jnp.isinf(low), ~jnp.isinf(high)
    above = _of_log_gap(base.loc - jnp.where(has_low, low, 0), base.scale)
    below = _of_log_gap(jnp.where(has_high, high, 0) - base.loc, base.scale)
    log_width = jnp.log(jnp.where(has_low & has_high, high - low, 1))  # which no gap exceeds
    log_odds = jnp.minimum(above.loc, log_width) - jnp.minimum(below.loc, log_width)
    both = LocationScale(log_odds, above.scale + below.scale)
    only_high = LocationScale(-below.loc, below.scale)
    cases = [has_low & has_high, has_low, has_high]
    parts = zip(both, above, only_high, base, strict=True)
    return LocationScale(*(jnp.select(cases, choices, otherwise) for *choices, otherwise in parts))


def _of_log_gap(distance: Array, scale: Array) -> LocationScale:
    """From a bound, to a value whose location is so far inside it. That may be negative.

    Well inside the gap is the distance. Well outside it is exponential, of mean scale^2 / distance.
    """
    log_ratio = jnp.arcsinh(distance / (2 * scale))
    # It levels off at 1.28, the spread of an exponential's logarithm, and is within 40% elsewhere.
    spread = jnp.exp(-jnp.logaddexp(-1, 4 * log_ratio - 4 / 3) / 4)
    return LocationScale(jnp.log(scale) + log_ratio - spread**2 / 2, spread)


# By name, so that a program imports only the families that it uses.
ROUGH_FRAMES: dict[str, Callable[[Any], LocationScale]] = {
    "Beta": _of_beta,
    "BetaProportion": lambda d: _of_beta(d._general),
    "CAR": lambda d: LocationScale(d.loc, d.conditional_precision[..., None] ** -0.5),
    "Dirichlet": _of_dirichlet,
    "Gamma": _of_gamma,
    "ICAR": _of_zero_sum,
    "InverseGamma": _of_inverse_gamma,
    "ZeroSumNormal": _of_zero_sum,
}

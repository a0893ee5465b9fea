"""A flow's last step towards its noise, which learns how heavy each element's tails are.

A spline is the identity beyond its bound, so the layers alone would leave a normal's tails, under
which one outlier costs more than all other rows gain. Here z = r sinh(p asinh(u / r)) / p, after
Jones and Pewsey (2009): about u within the radius r, and like a power p of it beyond.
"""

import jax.numpy as jnp
from jax import Array

from jaxprob.special.logs import log_cosh

_RADIUS = 1.5
_PACE = 10.0  # so that steps which suit a network's weights cross the whole range in time


def thin(heaviness: Array, u: Array) -> tuple[Array, Array]:
    """z, and the log determinant. A heaviness of 0 gives the identity, and its sign is ignored."""
    power, angle = _power(heaviness), jnp.arcsinh(u / _RADIUS)
    return _RADIUS * jnp.sinh(power * angle) / power, _log_det(power, angle)


def thicken(heaviness: Array, z: Array) -> tuple[Array, Array]:
    """The inverse of `thin`, and its log determinant."""
    power = _power(heaviness)
    angle = jnp.arcsinh(power * z / _RADIUS) / power
    return _RADIUS * jnp.sinh(angle), -_log_det(power, angle)


def _power(heaviness: Array) -> Array:
    return 1 / (1 + _PACE * jnp.where(heaviness < 0, -heaviness, heaviness))  # with a slope at 0


def _log_det(power: Array, angle: Array) -> Array:
    return (log_cosh(power * angle) - log_cosh(angle)).sum(-1)

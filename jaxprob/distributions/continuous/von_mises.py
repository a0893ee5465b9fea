"""The von Mises distribution."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob import constraints
from jaxprob.constraints._intervals import circle
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions import tails
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.tails import WithLogTail
from jaxprob.random.von_mises import von_mises
from jaxprob.special.bessel import log_i0e
from jaxprob.special.elementwise import elementwise
from jaxprob.special.log_concave import legendre_rule
from jaxprob.special.logistic import log_sigmoid
from jaxprob.special.logs import LOG_SQRT_2PI


class VonMises(WithLogTail, Distribution):
    """An angle: p(x) = exp(c cos(x - loc)) / (2 pi I0(c)) on [-pi, pi], for the concentration c.

    The parameters broadcast to the batch shape. The cdf starts at -pi. `mean` is the mean
    direction, and `variance` the circular one, 1 - E[cos(X - loc)]. The gradient of a draw with
    respect to `loc` is right for periodic functions of it. What is built on it, such as a mixture,
    has the ordinary moments of a number from -pi to pi.

    >>> print(f"{jp.VonMises(loc=0, concentration=2).cdf(0):.2f}")
    0.50
    """

    loc: Parameter = parameter(constraints.real)
    concentration: Parameter = parameter(constraints.nonnegative)

    @property
    def support(self) -> constraints.Constraint:
        return circle

    def log_prob(self, x: Any) -> Array:
        return _exponent(self.concentration, x - self.loc) - self._log_normaliser

    def sample(self, key: Any, shape: Any = ()) -> Array:
        centred = self._with(loc=jnp.zeros_like(self.loc))
        turn = von_mises(key, self.concentration, self._draw_shape(shape))
        return _wrap(self.loc + tails.reparameterize(centred, turn))

    def mean(self) -> Array:
        return _wrap(self.loc)

    def variance(self) -> Array:
        c = self.concentration
        return -jax.jvp(log_i0e, (c,), (jnp.ones_like(c),))[1]

    def mode(self) -> Array:
        return self.mean()

    def entropy(self) -> Array:
        return self._log_normaliser + self.concentration * self.variance()

    @property
    def _log_normaliser(self) -> Array:
        return 2 * LOG_SQRT_2PI + log_i0e(self.concentration)

    def _on_the_line(self) -> Distribution:
        return _Unrolled._unchecked(**vars(self))

    def _log_tail(self, x: Array, upper: Any) -> Array:
        def area(start: Any, stop: Any) -> Array:
            return _log_arc(self.concentration, _wrap(start - self.loc), stop - start)

        below, above = area(jnp.full_like(x, -math.pi), x), area(x, math.pi)
        return log_sigmoid(jnp.where(upper, above - below, below - above))


class _Unrolled(VonMises):
    """With the mean and the variance of the number from -pi to pi that stands for the angle."""

    def mean(self) -> Array:
        weights, offsets = self._offsets()
        return _wrap(self.loc) + (weights * offsets).sum((0, 1))

    def variance(self) -> Array:
        weights, offsets = self._offsets()
        return (weights * (offsets - (weights * offsets).sum((0, 1))) ** 2).sum((0, 1))

    def _offsets(self) -> tuple[Array, Array]:
        """Weights and distances from `loc`: behind it, ahead up to the seam, and past the seam."""
        loc, c = jnp.broadcast_arrays(_wrap(self.loc), self.concentration)
        way = jnp.where(loc < 0, -1, 1)
        # Only as far as the density is within exp(-40) of its peak.
        reach = jax.lax.stop_gradient(2 * jnp.arcsin(jnp.sqrt(jnp.minimum(20 / c, 1))))
        seam = jnp.where(math.pi - way * loc <= reach, math.pi - way * loc, reach)
        starts = jnp.stack([-reach, jnp.zeros_like(reach), seam])
        widths = jnp.stack([reach, seam, reach - seam])
        nodes, weights = (
            x.astype(c.dtype).reshape(-1, 1, *[1] * c.ndim) for x in legendre_rule(40)
        )
        turns = starts + widths * nodes
        masses = weights * widths * jnp.exp(_exponent(c, turns) - self._log_normaliser)
        laps = np.array([0, 0, 2 * math.pi], c.dtype).reshape(-1, *[1] * c.ndim)
        return masses, way * (turns - laps)


def _wrap(angle: Array) -> Array:
    return angle - 2 * math.pi * jnp.round(angle / (2 * math.pi))


def _exponent(c: Array, turn: Array) -> Array:
    """c (cos(turn) - 1)."""
    return -2 * c * jnp.sin(turn / 2) ** 2


@elementwise
def _log_arc(c: Array, start: Array, length: Array) -> Array:
    """The integral from `start`, in the three or fewer pieces between a peak and a trough."""
    nodes, weights = (x.astype(c.dtype).reshape(-1, 1, *[1] * c.ndim) for x in legendre_rule(40))
    first = jnp.floor(start / math.pi) + np.arange(3, dtype=c.dtype).reshape(-1, *[1] * c.ndim)
    begin = jnp.where(first * math.pi > start, first * math.pi - start, 0)
    end = jnp.where((first + 1) * math.pi - start < length, (first + 1) * math.pi - start, length)
    way = jnp.where(first % 2 == 0, 1, -1)
    top, width = start + jnp.where(way > 0, begin, end), end - begin
    # Only as far from its higher end as the density is within exp(-40) of that.
    sine = jnp.abs(jnp.sin(top / 2))
    reach = 2 * (jnp.arcsin(jnp.sqrt(jnp.minimum(sine**2 + 20 / c, 1))) - jnp.arcsin(sine))
    width = jnp.where((sine**2 + 20 / c < 1) & (reach < width), jax.lax.stop_gradient(reach), width)
    t = way * width * nodes
    area = (weights * jnp.exp(-2 * c * jnp.sin(top + t / 2) * jnp.sin(t / 2))).sum(0) * width
    logs = jnp.where(width >= 0, _exponent(c, top), -jnp.inf)
    peak = jax.lax.stop_gradient(logs.max(0))
    return peak + jnp.log(jnp.where(width >= 0, jnp.exp(logs - peak) * area, 0).sum(0))

"""The monotone rational-quadratic spline of neural spline flows."""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.bijectors._bijector import Bijector
from jaxprob.core.inputs import as_float
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.core.strictness import lenient

_FLOOR = 1e-3  # the least share of an even bin, and the least slope, from unconstrained numbers


class Bin(NamedTuple):
    x: Array
    y: Array
    width: Array
    height: Array
    first: Array  # the slopes at its ends, relative to height / width
    last: Array

    def value(self, t: Array) -> Array:
        """At the share t of its width."""
        return self.y + self.height * t * (t + self.first * (1 - t)) / self.divisor(t)

    def solve(self, s: Array) -> Array:
        """The t at which it has risen by the share s of its height."""
        # The odds r = t / (1 - t) solve (1 - s) r^2 + b r - s = 0. Neither branch cancels.
        b = self.first * (1 - s) - self.last * s
        far = jnp.abs(b) + jnp.sqrt(b**2 + 4 * s * (1 - s))
        return jnp.where(b >= 0, 2 * s / (2 * s + far), far / (far + 2 * (1 - s)))

    def log_slope(self, t: Array) -> Array:
        top = self.last * t**2 + 2 * t * (1 - t) + self.first * (1 - t) ** 2
        return jnp.log(self.height / self.width * top / self.divisor(t) ** 2)

    def divisor(self, t: Array) -> Array:
        return t**2 + (1 - t) ** 2 + (self.first + self.last) * t * (1 - t)


class RationalQuadraticSpline(Bijector):
    """A smooth increasing curve through the knots, with the given slopes, and straight beyond them.

    Each argument has the shape `(..., bins + 1)`, and the rest of that shape broadcasts against x.
    Durkan, Bekasov, Murray and Papamakarios (2019).

    >>> spline = jp.bijectors.RationalQuadraticSpline([0, 1, 2], [0, 3, 4], slopes=[1, 2, 1])
    >>> print(spline.forward([1, 5]))
    [3. 7.]
    """

    x_knots: Parameter = parameter(constraints.ordered)
    y_knots: Parameter = parameter(constraints.ordered)
    slopes: Parameter = parameter(constraints.positive, event_ndim=1)

    @classmethod
    @lenient
    def from_unconstrained(cls, values: Any, *, bound: float = 5.0) -> Self:
        """From a network's output of shape `(..., 3 bins - 1)`. It is the identity beyond the
        bound, and everywhere if the values are 0.
        """
        values = as_float(values, "values")
        bins, spare = divmod(values.shape[-1] + 1 if values.ndim else 1, 3)
        if spare:
            raise ValueError(f"values must have a last axis of 3 bins - 1, not {values.shape}.")
        widths, heights, bends = jnp.split(values, [bins, 2 * bins], -1)
        edges = [(0, 0)] * (values.ndim - 1)

        def knots(scores: Array) -> Array:
            shares = (1 - _FLOOR) * jax.nn.softmax(scores) + _FLOOR / bins
            inner = jnp.pad(
                jnp.cumsum(shares[..., :-1], -1), [*edges, (1, 1)], constant_values=(0, 1)
            )
            return bound * (2 * inner - 1)

        slopes = _FLOOR + (1 - _FLOOR) * jax.nn.softplus(
            jnp.pad(bends, [*edges, (1, 1)])
        ) / math.log(2)
        return cls(knots(widths), knots(heights), slopes)

    def forward_and_log_det(self, x: Any) -> tuple[Array, Array]:
        inside, beyond, at = self._locate(x, self.x_knots)
        t = (inside - at.x) / at.width
        return at.value(t) + beyond * jnp.exp(at.log_slope(t)), at.log_slope(t)

    def inverse_and_log_det(self, y: Any) -> tuple[Array, Array]:
        inside, beyond, at = self._locate(y, self.y_knots)
        t = at.solve((inside - at.y) / at.height)
        return at.x + at.width * t + beyond * jnp.exp(-at.log_slope(t)), -at.log_slope(t)

    def _locate(self, value: Array, knots: Array) -> tuple[Array, Array, Bin]:
        """The nearest point between the knots, how far beyond it the value is, and its bin."""
        low, high = knots[..., 0], knots[..., -1]
        inside = jnp.where(value < low, low, jnp.where(value > high, high, value))
        chosen = (inside[..., None] >= knots[..., 1:-1]).sum(-1, keepdims=True)

        def ends(array: Array) -> tuple[Array, Array]:
            places = jnp.arange(array.shape[-1]) - chosen
            return jnp.where(places == 0, array, 0).sum(-1), jnp.where(places == 1, array, 0).sum(
                -1
            )

        (x, next_x), (y, next_y), slopes = map(ends, (self.x_knots, self.y_knots, self.slopes))
        first, last = (slope * (next_x - x) / (next_y - y) for slope in slopes)
        return inside, value - inside, Bin(x, y, next_x - x, next_y - y, first, last)

    def _check_structure(self) -> None:
        super()._check_structure()
        sizes = [array.shape[-1] for array in (self.x_knots, self.y_knots, self.slopes)]
        if len(set(sizes)) > 1 or sizes[0] < 2:
            raise ValueError(
                f"x_knots, y_knots and slopes must have one length, of 2 or more, not {sizes}."
            )

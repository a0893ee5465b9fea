"""Bijectors that act on each number by itself."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.bijectors._bijector import Bijector
from jaxprob.constraints._intervals import nonzero, open_signed_unit_interval, open_unit_interval
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.special.logistic import log_sigmoid, log_sigmoid_slope, sigmoid
from jaxprob.special.logs import LOG_2, log1mexp


class Identity(Bijector):
    """y = x.

    >>> print(jp.bijectors.Identity().forward(2))
    2.0
    """

    _is_affine = True

    def forward_and_log_det(self, x: Any) -> tuple[Array, Array]:
        return x, jnp.zeros_like(x)

    def inverse(self, y: Any) -> Array:
        return y


class Affine(Bijector):
    """y = loc + scale * x, for any scale but 0. Both broadcast against x.

    >>> print(jp.bijectors.Affine(1, [2, -2]).forward(3))
    [ 7. -5.]
    """

    loc: Parameter = parameter(constraints.real, default=0.0)
    scale: Parameter = parameter(nonzero, default=1.0)

    _is_affine = True

    def forward_and_log_det(self, x: Any) -> tuple[Array, Array]:
        return self.loc + self.scale * x, jnp.log(jnp.abs(self.scale))

    def inverse(self, y: Any) -> Array:
        return (y - self.loc) / self.scale


class Exp(Bijector):
    """y = exp(x), onto the positive numbers.

    >>> print(*jp.bijectors.Exp().forward_and_log_det(0.0))
    1.0 0.0
    """

    codomain = constraints.positive

    def forward_and_log_det(self, x: Any) -> tuple[Array, Array]:
        return jnp.exp(x), x

    def inverse(self, y: Any) -> Array:
        return jnp.log(y)


class Softplus(Bijector):
    """y = log(1 + exp(x)), onto the positive numbers.

    >>> print(jp.bijectors.Softplus().inverse(1000.0))
    1000.0
    """

    codomain = constraints.positive

    def forward_and_log_det(self, x: Any) -> tuple[Array, Array]:
        return -log_sigmoid(-x), log_sigmoid(x)

    def inverse(self, y: Any) -> Array:
        return y + log1mexp(-y)


class Sigmoid(Bijector):
    """y = 1 / (1 + exp(-x)), onto (0, 1).

    >>> print(jp.bijectors.Sigmoid().forward(0.0))
    0.5
    """

    codomain = open_unit_interval

    def forward_and_log_det(self, x: Any) -> tuple[Array, Array]:
        return sigmoid(x), log_sigmoid_slope(x)

    def inverse(self, y: Any) -> Array:
        return jnp.log(y) - jnp.log1p(-y)


class Tanh(Bijector):
    """y = tanh(x), onto (-1, 1). Its log determinant stays accurate where y rounds to 1.

    >>> print(f"{jp.bijectors.Tanh().forward_and_log_det(50.0)[1]:.3f}")
    -98.614
    """

    codomain = open_signed_unit_interval

    def forward_and_log_det(self, x: Any) -> tuple[Array, Array]:
        return jnp.tanh(x), 2 * LOG_2 + log_sigmoid_slope(2 * x)

    def inverse(self, y: Any) -> Array:
        return (jnp.log1p(y) - jnp.log1p(-y)) / 2


class Power(Bijector):
    """y = x^exponent on the positive numbers, for any exponent but 0. It broadcasts against x.

    >>> print(jp.bijectors.Power(2).forward(3))
    9.0
    """

    exponent: Parameter = parameter(nonzero)
    domain = codomain = constraints.positive

    def forward_and_log_det(self, x: Any) -> tuple[Array, Array]:
        return x**self.exponent, jnp.log(jnp.abs(self.exponent)) + (self.exponent - 1) * jnp.log(x)

    def inverse(self, y: Any) -> Array:
        return y ** (1 / self.exponent)

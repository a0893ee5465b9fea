"""The inverse Gaussian distribution."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions import tails
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.tails import WithLogTail
from jaxprob.random import variates
from jaxprob.special.elementwise import elementwise
from jaxprob.special.log_concave import invert_tail, log_integral, log_tail
from jaxprob.special.logistic import sigmoid
from jaxprob.special.logs import LOG_SQRT_2PI, log_ratio


class InverseGaussian(WithLogTail, Distribution):
    """A first passage time: p(x) = sqrt(c / (2 pi x^3)) exp(-c (x - loc)^2 / (2 loc^2 x)), x > 0.

    `loc` is the mean, and c the concentration. They broadcast to the batch shape.

    >>> print(jp.InverseGaussian(loc=2, concentration=4).variance())
    2.0
    """

    loc: Parameter = parameter(constraints.positive)
    concentration: Parameter = parameter(constraints.positive)
    support = constraints.positive

    def log_prob(self, x: Any) -> Array:
        return _log_kernel(self._shape, log_ratio(x, self.loc)) - jnp.log(x)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        """Michael, Schucany and Haas (1976). It picks a root, so the tail gives the slope."""
        normal_key, choice_key = jax.random.split(key)
        fixed, shape = jax.lax.stop_gradient(self), self._draw_shape(shape)
        white = variates.normal(normal_key, shape, self._dtype)
        size = 2 * jnp.arcsinh(jnp.abs(white) / (2 * jnp.sqrt(fixed._shape)))
        is_large = variates.bernoulli(choice_key, sigmoid(-size), sigmoid(size), shape)
        return tails.reparameterize(self, fixed.loc * jnp.exp(jnp.where(is_large, size, -size)))

    def mean(self) -> Array:
        return self.loc

    def variance(self) -> Array:
        return self.loc**2 / self._shape

    def mode(self) -> Array:
        return self.loc * jnp.exp(-jnp.arcsinh(1.5 / self._shape))

    def entropy(self) -> Array:
        mean_log = jnp.log(self.loc) - _scaled_exponential_integral(2 * self._shape)
        return 0.5 + LOG_SQRT_2PI - jnp.log(self.concentration) / 2 + 1.5 * mean_log

    @property
    def _shape(self) -> Array:
        return self.concentration / self.loc

    def _log_tail(self, x: Array, upper: Any) -> Array:
        return _log_tail(self._shape, log_ratio(x, self.loc), upper)

    def _solve_tail(self, log_q: Array, upper: Array) -> Array:
        def evaluate(u: Array) -> tuple[Array, Array]:
            return _log_tail(self._shape, u, upper), _log_kernel(self._shape, u)

        return self.loc * jnp.exp(invert_tail(evaluate, log_q, upper, _peak(self._shape)))


def _log_kernel(shape: Array, u: Array) -> Array:
    """The density of u = log(x / loc), which is log-concave."""
    return (jnp.log(shape) - u) / 2 - LOG_SQRT_2PI - 2 * shape * jnp.sinh(u / 2) ** 2


def _peak(shape: Array) -> Array:
    return -jnp.arcsinh(0.5 / shape)


@elementwise
def _log_tail(shape: Array, u: Array, upper: Any) -> Array:
    def exponent(t: Array) -> Array:
        return -t / 2 - 2 * shape * jnp.sinh(u + t / 2) * jnp.sinh(t / 2)

    return log_tail(_log_kernel(shape, u), exponent, u > _peak(shape), upper)


@elementwise
def _scaled_exponential_integral(x: Array) -> Array:
    """exp(x) E1(x)."""
    return jnp.exp(log_integral(lambda t: -x * jnp.expm1(t), jnp.ones_like(x)))

"""The inverse gamma distribution."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy import special

from jaxprob import constraints
from jaxprob.core.derivatives import as_if
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.continuous.by_hazard import bounded_exp
from jaxprob.distributions.continuous.moments import if_finite
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.tails import WithLogTail
from jaxprob.random.gamma import gamma
from jaxprob.special.gamma_ratios import gamma_entropy
from jaxprob.special.incomplete import invert_gamma_tail, log_gamma_tail
from jaxprob.special.kernels import log_gamma_kernel
from jaxprob.special.logs import log_ratio


class InverseGamma(WithLogTail, Distribution):
    """1 / X for X ~ Gamma(a, rate): p(x) = rate^a x^(-a - 1) exp(-rate / x) / Gamma(a), for x > 0.

    a is the concentration. The parameters broadcast to the batch shape, and a value is a scalar.

    >>> print(jp.InverseGamma(concentration=3, rate=4).mean())
    2.0
    """

    concentration: Parameter = parameter(constraints.positive)
    rate: Parameter = parameter(constraints.positive, default=1.0)
    support = constraints.positive

    def log_prob(self, x: Any) -> Array:
        return log_gamma_kernel(self.concentration, *self._unit(x)) - jnp.log(x)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return gamma(key, self.concentration, self._draw_shape(shape)).to_the_power(-1, self.rate)

    def mean(self) -> Array:
        return if_finite(self.concentration, 1, lambda a: self.rate / (a - 1))

    def variance(self) -> Array:
        return if_finite(self.concentration, 2, lambda a: (self.rate / (a - 1)) ** 2 / (a - 2))

    def mode(self) -> Array:
        return self.rate / (self.concentration + 1)

    def entropy(self) -> Array:
        a = self.concentration
        return gamma_entropy(a) + jnp.log(self.rate) - 2 * special.digamma(a)

    def _unit(self, x: Array) -> tuple[Array, Array]:
        """rate / x and its logarithm. Its slope goes through the latter, so as not to square x."""
        log_unit = log_ratio(self.rate, x)
        return as_if(bounded_exp(log_unit), self.rate / x), log_unit

    def _log_tail(self, x: Array, upper: Any) -> Array:
        return log_gamma_tail(self.concentration, *self._unit(x), jnp.logical_not(upper))

    def _solve_tail(self, log_q: Array, upper: Array) -> Array:
        return jnp.exp(jnp.log(self.rate) - invert_gamma_tail(self.concentration, log_q, ~upper))

"""The gamma distribution."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.tails import WithLogTail
from jaxprob.random.gamma import gamma
from jaxprob.special.gamma_ratios import gamma_entropy
from jaxprob.special.incomplete import invert_gamma_tail, log_gamma_tail
from jaxprob.special.kernels import log_gamma_density, log_gamma_kernel


class Gamma(WithLogTail, Distribution):
    """p(x) = rate^a x^(a - 1) exp(-rate x) / Gamma(a), for x >= 0, where a is the concentration.

    The parameters broadcast to the batch shape, and a value is a scalar.

    >>> print(jp.Gamma(concentration=2, rate=[1, 4]).mean())
    [2.  0.5]
    """

    concentration: Parameter = parameter(constraints.positive)
    rate: Parameter = parameter(constraints.positive, default=1.0)
    support = constraints.nonnegative

    def log_prob(self, x: Any) -> Array:
        return log_gamma_density(self.concentration, self.rate, x)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return self.sample_and_log_prob(key, shape)[0]

    def sample_and_log_prob(self, key: Any, shape: Any = ()) -> tuple[Array, Array]:
        unit = gamma(key, self.concentration, self._draw_shape(shape))
        kernel = log_gamma_kernel(self.concentration, unit.over(1), unit.log())
        return unit.over(self.rate), kernel - unit.log() + jnp.log(self.rate)

    def mean(self) -> Array:
        return self.concentration / self.rate

    def variance(self) -> Array:
        return self.concentration / self.rate**2

    def stddev(self) -> Array:
        return jnp.sqrt(self.concentration) / self.rate

    def mode(self) -> Array:
        return jnp.maximum(self.concentration - 1, 0) / self.rate

    def entropy(self) -> Array:
        a = self.concentration
        return gamma_entropy(a) - jnp.log(self.rate)

    def _log_tail(self, x: Array, upper: Any) -> Array:
        log_x = jnp.log(x) + jnp.log(self.rate)
        return log_gamma_tail(self.concentration, self.rate * x, log_x, upper)

    def _solve_tail(self, log_q: Array, upper: Array) -> Array:
        return jnp.exp(invert_gamma_tail(self.concentration, log_q, upper) - jnp.log(self.rate))

    def _log_prob_of_unconstrained(self, z: Array) -> Array:
        unit = z + jnp.log(self.rate)
        return log_gamma_kernel(self.concentration, jnp.exp(unit), unit) - z

"""The Weibull distribution."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special

from jaxprob import constraints
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.continuous.by_hazard import ByHazard, bounded_exp
from jaxprob.special.gamma_ratios import log_gamma_moments
from jaxprob.special.logs import log_ratio, xlogy


class Weibull(ByHazard):
    """A lifetime with P[X > x] = exp(-(x / scale)^k) for x >= 0, where k is the concentration.

    The parameters broadcast to the batch shape, and a value is a scalar.

    >>> print(f"{jp.Weibull(scale=2, concentration=3).log_sf(4):.2f}")
    -8.00
    """

    scale: Parameter = parameter(constraints.positive)
    concentration: Parameter = parameter(constraints.positive)
    support = constraints.nonnegative

    def log_prob(self, x: Any) -> Array:
        k, log_z = self.concentration, log_ratio(jnp.where(x == 0, 1, x), self.scale)
        at_zero = xlogy(jax.lax.stop_gradient(k) - 1, jnp.zeros_like(k)) - x / self.scale
        inside = (k - 1) * log_z - bounded_exp(k * log_z)
        return jnp.where(x == 0, at_zero, inside) + (jnp.log(k) - jnp.log(self.scale))

    def mean(self) -> Array:
        return self.scale * jnp.exp(special.gammaln(1 + 1 / self.concentration))

    def variance(self) -> Array:
        _, spread = log_gamma_moments(-1 / self.concentration)
        return self.mean() ** 2 * jnp.expm1(spread / self.concentration**2)

    def mode(self) -> Array:
        k = jnp.where(self.concentration > 1, self.concentration, 2)
        return jnp.where(self.concentration > 1, self.scale * (1 - 1 / k) ** (1 / k), 0)

    def entropy(self) -> Array:
        k = self.concentration
        return np.euler_gamma * (1 - 1 / k) + log_ratio(self.scale, k) + 1

    def _log_hazard(self, x: Array) -> Array:
        return self.concentration * log_ratio(x, self.scale)

    def _at(self, log_hazard: Array) -> Array:
        return jnp.exp(log_hazard / self.concentration + jnp.log(self.scale))

    def _log_prob_of_unconstrained(self, z: Array) -> Array:
        log_hazard = self.concentration * (z - jnp.log(self.scale))
        return jnp.log(self.concentration) + log_hazard - bounded_exp(log_hazard) - z

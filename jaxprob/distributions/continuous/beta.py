"""The beta distribution."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy import special

from jaxprob import constraints
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.tails import WithLogTail
from jaxprob.random.gamma import beta_logit
from jaxprob.special.gamma_ratios import gamma_entropy
from jaxprob.special.incomplete import invert_beta_tail, log_beta_tail
from jaxprob.special.kernels import log_beta_kernel, shares_of
from jaxprob.special.logistic import log_sigmoid_slope, sigmoid
from jaxprob.special.logs import log_ratio


class Beta(WithLogTail, Distribution):
    """p(x) = x^(a - 1) (1 - x)^(b - 1) / B(a, b) on [0, 1].

    a is `concentration1` and b is `concentration0`. They broadcast to the batch shape, and a value
    is a scalar.

    >>> print(jp.Beta(concentration1=1, concentration0=3).mean())
    0.25
    """

    concentration1: Parameter = parameter(constraints.positive)
    concentration0: Parameter = parameter(constraints.positive)
    support = constraints.unit_interval

    def log_prob(self, x: Any) -> Array:
        a, b = self.concentration1, self.concentration0
        at_edge = (x == 0) | (x == 1)
        p = jnp.where(at_edge, 0.5, x)
        log_p, log_q = jnp.log(p), jnp.log1p(-p)
        inside = log_beta_kernel(a, b, p, 1 - p, log_p, log_q) - log_p - log_q
        near, far = jnp.where(x == 0, a, b), jnp.where(x == 0, b, a)
        gap = jnp.where(at_edge, jnp.where(x == 0, x, 1 - x), 0.5)
        edge = jnp.where(
            near == 1, jnp.log(far) + (1 - far) * gap, jnp.where(near > 1, -jnp.inf, jnp.inf)
        )
        return jnp.where(at_edge, edge, inside)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return self.sample_and_log_prob(key, shape)[0]

    def sample_and_log_prob(self, key: Any, shape: Any = ()) -> tuple[Array, Array]:
        a, b = self.concentration1, self.concentration0
        logit = beta_logit(key, a, b, self._draw_shape(shape))
        return sigmoid(logit), self._log_prob_of_unconstrained(logit)

    def mean(self) -> Array:
        return self.concentration1 / (self.concentration1 + self.concentration0)

    def variance(self) -> Array:
        total = self.concentration1 + self.concentration0
        return self.mean() * (self.concentration0 / total) / (total + 1)

    def mode(self) -> Array:
        """The mode, which is NaN if the density is flat or has a peak at both ends."""
        a, b = self.concentration1, self.concentration0
        interior = (a > 1) & (b > 1)
        at_edge = jnp.where((jnp.maximum(a, b) < 1) | (a == b), jnp.nan, a > b)
        return jnp.where(interior, (a - 1) / jnp.where(interior, a + b - 2, 1), at_edge)

    def entropy(self) -> Array:
        a, b = self.concentration1, self.concentration0
        parts = [gamma_entropy(c) for c in (a, b, a + b)]
        return parts[0] + parts[1] - parts[2] - special.digamma(a + b)

    def _log_tail(self, x: Array, upper: Any) -> Array:
        logit = log_ratio(x, 1 - x)
        return log_beta_tail(self.concentration1, self.concentration0, logit, upper)

    def _solve_tail(self, log_q: Array, upper: Array) -> Array:
        return sigmoid(invert_beta_tail(self.concentration1, self.concentration0, log_q, upper))

    def _log_prob_of_unconstrained(self, z: Array) -> Array:
        a, b = self.concentration1, self.concentration0
        return log_beta_kernel(a, b, *shares_of(z)) - log_sigmoid_slope(z)

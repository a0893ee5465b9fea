"""The beta-binomial distribution."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.constraints._discrete import WholeBetween
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.discrete.sums import cross_entropy, log_sum_between
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.tails import WithLogTail
from jaxprob.random.counts import binomial
from jaxprob.random.gamma import beta_logit
from jaxprob.special.elementwise import elementwise
from jaxprob.special.kernels import log_beta_kernel, log_binomial, shares_of
from jaxprob.special.logistic import log_sigmoid
from jaxprob.special.logs import log_ratio


class BetaBinomial(WithLogTail, Distribution):
    """A binomial with a Beta(a, b) chance: P[X = k] = C(n, k) B(k + a, n - k + b) / B(a, b).

    a is `concentration1`, b is `concentration0` and n is `total_count`. They broadcast to the batch
    shape. The tails are sums, which take time in proportion to n.

    >>> print(f"{jp.BetaBinomial(1, 1, total_count=9).cdf(2):.2f}")
    0.30
    """

    concentration1: Parameter = parameter(constraints.positive)
    concentration0: Parameter = parameter(constraints.positive)
    total_count: Parameter = parameter(constraints.nonnegative_integer, default=1)

    @property
    def support(self) -> constraints.Constraint:
        return WholeBetween.of(0, self.total_count)

    def log_prob(self, x: Any) -> Array:
        return self._log_mass(x)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        chance_key, count_key = jax.random.split(key)
        a, b = self.concentration1, self.concentration0
        shape = self._draw_shape(shape)
        heads, tails, *_ = shares_of(beta_logit(chance_key, a, b, shape))
        return binomial(count_key, self.total_count, heads, tails, shape)

    def mean(self) -> Array:
        return self.total_count * self.concentration1 / (self.concentration1 + self.concentration0)

    def variance(self) -> Array:
        total = self.concentration1 + self.concentration0
        return self.mean() * self.concentration0 / total * (total + self.total_count) / (total + 1)

    def mode(self) -> Array:
        a, b, n = self.concentration1, self.concentration0, self.total_count
        peak = jnp.floor((n + 1) * (a - 1) / (a + b - 2))
        return jnp.where((a > 1) & (b > 1), jnp.minimum(peak, n), jnp.where(a > b, n, 0))

    def entropy(self) -> Array:
        return cross_entropy(self, self._log_mass)

    def _log_mass(self, x: Array) -> Array:
        k, n = jax.lax.stop_gradient((x, self.total_count))
        return _log_mass(self.concentration1, self.concentration0, n, k)

    def _log_tail(self, x: Array, upper: Any) -> Array:
        k, n = jax.lax.stop_gradient((x, self.total_count))
        odds = _log_odds_below(self.concentration1, self.concentration0, n, k)
        return log_sigmoid(jnp.where(upper, -odds, odds))


def _log_mass(a: Array, b: Array, n: Array, k: Array) -> Array:
    """By Bayes' rule it is likelihood * prior / posterior at any chance, so take a likely one."""
    shares = shares_of(jax.lax.stop_gradient(log_ratio(a + k, b + (n - k))))
    update = log_beta_kernel(a, b, *shares) - log_beta_kernel(a + k, b + (n - k), *shares)
    return log_binomial(k, n - k, *shares) + update


@elementwise
def _log_odds_below(a: Array, b: Array, n: Array, k: Array) -> Array:
    lows, highs = jnp.stack([0 * k, jnp.minimum(k + 1, n)]), jnp.stack([k, n])
    below, above = log_sum_between(functools.partial(_log_mass, a, b, n), lows, highs)
    return below - above

"""The negative binomial distribution, by trials."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.discrete.probs_or_logits import WithChance
from jaxprob.distributions.discrete.sums import entropy_by_moments
from jaxprob.distributions.tails import WithLogTail
from jaxprob.random.counts import poisson
from jaxprob.random.gamma import gamma
from jaxprob.special.incomplete import log_beta_tail
from jaxprob.special.kernels import log_negative_binomial


class NegativeBinomial(WithLogTail, WithChance):
    """The successes before failure number r: P[X = k] = C(k + r - 1, k) p^k (1 - p)^r.

    r is `total_count`, and need not be whole. p is the chance of a success, as in PyTorch and
    NumPyro, and 1 - p in SciPy. Give exactly one of `probs` and `logits`, which broadcasts with r.

    >>> print(jp.NegativeBinomial(total_count=3, probs=0.75).mean())
    9.0
    """

    total_count: Parameter = parameter(constraints.positive)
    support = constraints.nonnegative_integer

    def log_prob(self, x: Any) -> Array:
        return self._log_mass(x)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        rate_key, count_key = jax.random.split(key)
        fixed, shape = jax.lax.stop_gradient(self), self._draw_shape(shape)
        unit = gamma(rate_key, fixed.total_count, shape)
        return poisson(count_key, unit.body * jnp.exp(unit.shrink + fixed.logits), shape)

    def mean(self) -> Array:
        return self.total_count * jnp.divide(*self._chances())

    def variance(self) -> Array:
        return self.mean() / self._chances()[1]

    def mode(self) -> Array:
        return jnp.floor(jnp.maximum(self.total_count - 1, 0) * jnp.divide(*self._chances()))

    def entropy(self) -> Array:
        return entropy_by_moments(self, NegativeBinomial._log_mass)

    def _log_mass(self, x: Array) -> Array:
        return log_negative_binomial(jax.lax.stop_gradient(x), self.total_count, *self._shares())

    def _log_tail(self, x: Array, upper: Any) -> Array:
        k = jax.lax.stop_gradient(x)
        return log_beta_tail(k + 1, self.total_count, self.logits, jnp.logical_not(upper))

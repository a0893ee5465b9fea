"""The F distribution."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy import special

from jaxprob import constraints
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.continuous.beta import Beta
from jaxprob.distributions.continuous.moments import if_finite
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.tails import WithLogTail
from jaxprob.random.gamma import beta_logit
from jaxprob.special.incomplete import invert_beta_tail, log_beta_tail
from jaxprob.special.kernels import log_beta_kernel, shares_of
from jaxprob.special.logs import log_ratio


class FisherSnedecor(WithLogTail, Distribution):
    """The F distribution: (U / df1) / (V / df2) for independent chi-squared U and V.

    The parameters broadcast to the batch shape, and a value is a positive scalar.

    >>> print(f"{jp.FisherSnedecor(df1=5, df2=10).isf(0.05):.3f}")
    3.326
    """

    df1: Parameter = parameter(constraints.positive)
    df2: Parameter = parameter(constraints.positive)
    support = constraints.positive

    def log_prob(self, x: Any) -> Array:
        return self._log_prob_of_unconstrained(jnp.log(x))

    def sample(self, key: Any, shape: Any = ()) -> Array:
        logit = beta_logit(key, self.df1 / 2, self.df2 / 2, self._draw_shape(shape))
        return jnp.exp(logit - self._log_odds)

    def mean(self) -> Array:
        return if_finite(self.df2, 2, lambda n: n / (n - 2))

    def variance(self) -> Array:
        def moment(n: Array) -> Array:
            return 2 * (n / (n - 2)) ** 2 * (self.df1 + n - 2) / (self.df1 * (n - 4))

        return if_finite(self.df2, 4, moment)

    def mode(self) -> Array:
        return jnp.maximum(1 - 2 / self.df1, 0) * self.df2 / (self.df2 + 2)

    def entropy(self) -> Array:
        a, b = self.df1 / 2, self.df2 / 2
        stretch = 2 * (special.digamma(a + b) - special.digamma(b)) - self._log_odds
        return Beta(a, b).entropy() + stretch

    @property
    def _log_odds(self) -> Array:
        return log_ratio(self.df1, self.df2)

    def _log_prob_of_unconstrained(self, z: Array) -> Array:
        return log_beta_kernel(self.df1 / 2, self.df2 / 2, *shares_of(z + self._log_odds)) - z

    def _log_tail(self, x: Array, upper: Any) -> Array:
        return log_beta_tail(self.df1 / 2, self.df2 / 2, jnp.log(x) + self._log_odds, upper)

    def _solve_tail(self, log_q: Array, upper: Array) -> Array:
        return jnp.exp(invert_beta_tail(self.df1 / 2, self.df2 / 2, log_q, upper) - self._log_odds)

"""Student's t distribution."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.tails import WithLogTail
from jaxprob.random import variates
from jaxprob.random.gamma import gamma
from jaxprob.special.gamma_ratios import digamma_rise
from jaxprob.special.logs import LOG_2, log1mexp
from jaxprob.special.student_tail import invert_folded_tail, student_log_cdf, student_log_density


class StudentT(WithLogTail, Distribution):
    """A normal with heavy tails: p(x) is proportional to (1 + z^2 / df)^(-(df + 1) / 2).

    Here z = (x - loc) / scale. The parameters broadcast to the batch shape, and a value is a real
    scalar. The mean exists for df > 1, and the variance is finite for df > 2.

    >>> print(f"{jp.StudentT(df=10).icdf(0.975):.3f}")
    2.228
    """

    df: Parameter = parameter(constraints.positive)
    loc: Parameter = parameter(constraints.real, default=0.0)
    scale: Parameter = parameter(constraints.positive, default=1.0)
    support = constraints.real

    def log_prob(self, x: Any) -> Array:
        return student_log_density(self.df, x - self.loc, self.scale)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        normal_key, gamma_key = jax.random.split(key)
        shape, half = self._draw_shape(shape), self.df / 2
        spread = gamma(gamma_key, half, shape).to_the_power(-0.5, half)
        return self.loc + self.scale * spread * variates.normal(normal_key, shape, self._dtype)

    def mean(self) -> Array:
        return jnp.where(self.df > 1, self.loc, jnp.nan)

    def variance(self) -> Array:
        finite = self.scale**2 * self.df / jnp.where(self.df > 2, self.df - 2, 1)
        return jnp.where(self.df > 2, finite, jnp.where(self.df > 1, jnp.inf, jnp.nan))

    def mode(self) -> Array:
        return self.loc

    def entropy(self) -> Array:
        half = self.df / 2
        return (half + 0.5) * digamma_rise(half, jnp.full_like(half, 0.5)) - self.log_prob(self.loc)

    def _log_tail(self, x: Array, upper: Any) -> Array:
        return student_log_cdf(self.df, jnp.where(upper, self.loc - x, x - self.loc), self.scale)

    def _solve_tail(self, log_q: Array, upper: Array) -> Array:
        is_far = log_q < -LOG_2
        folded = LOG_2 + jnp.where(is_far, log_q, log1mexp(log_q))
        central = folded > -LOG_2  # there the inner part of |T| has the more digits
        inner = jnp.where(central, log1mexp(jnp.minimum(folded, 0)), folded)
        size = jnp.exp(invert_folded_tail(self.df, inner, ~central) + jnp.log(self.scale))
        return self.loc + jnp.where(folded >= 0, 0, jnp.where(is_far == upper, size, -size))

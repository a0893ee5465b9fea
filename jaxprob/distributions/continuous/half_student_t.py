"""The half-t distribution."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.continuous.moments import if_finite
from jaxprob.distributions.continuous.student_t import StudentT
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.tails import WithLogTail
from jaxprob.special.logs import LOG_2
from jaxprob.special.student_tail import invert_folded_tail, log_folded_tail, student_log_density


class HalfStudentT(WithLogTail, Distribution):
    """|X| for a centred Student's t: p(x) is proportional to (1 + z^2 / df)^(-(df + 1) / 2).

    Here z = x / scale >= 0. The parameters broadcast to the batch shape, and a value is a scalar.

    >>> print(f"{jp.HalfStudentT(df=10, scale=1).isf(0.05):.3f}")
    2.228
    """

    df: Parameter = parameter(constraints.positive)
    scale: Parameter = parameter(constraints.positive, default=1.0)
    support = constraints.nonnegative

    def log_prob(self, x: Any) -> Array:
        return student_log_density(self.df, x, self.scale) + LOG_2

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return jnp.abs(StudentT(self.df, 0, self.scale).sample(key, shape))

    def mean(self) -> Array:
        def moment(df: Array) -> Array:
            return jnp.exp(student_log_density(df, 0 * df)) * 2 * df / (df - 1) * self.scale

        return if_finite(self.df, 1, moment)

    def variance(self) -> Array:
        def moment(df: Array) -> Array:
            return self.scale**2 * df / (df - 2) - self._with(df=df).mean() ** 2

        return if_finite(self.df, 2, moment)

    def mode(self) -> Array:
        return jnp.zeros_like(self.scale)

    def entropy(self) -> Array:
        return StudentT(self.df, 0, self.scale).entropy() - LOG_2

    def _log_tail(self, x: Array, upper: Any) -> Array:
        return log_folded_tail(self.df, x, self.scale, upper)

    def _solve_tail(self, log_q: Array, upper: Array) -> Array:
        return jnp.exp(invert_folded_tail(self.df, log_q, upper) + jnp.log(self.scale))

"""The chi-squared distribution."""

from jax import Array

from jaxprob import constraints
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.continuous.gamma import Gamma
from jaxprob.distributions.special_case import SpecialCase


class Chi2(SpecialCase):
    """A sum of `df` squared standard normals: Gamma(df / 2, rate 1 / 2).

    The batch shape is that of `df`, and a value is a scalar.

    >>> print(f"{jp.Chi2(df=1).isf(0.05):.3f}")
    3.841
    """

    df: Parameter = parameter(constraints.positive)
    support = constraints.nonnegative

    @property
    def _general(self) -> Gamma:
        return Gamma(self.df / 2, 0.5)

    def _log_prob_of_unconstrained(self, z: Array) -> Array:
        return self._general._log_prob_of_unconstrained(z)

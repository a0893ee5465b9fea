"""The beta distribution, by its mean."""

from typing import Any

from jax import Array

from jaxprob import constraints
from jaxprob.constraints._intervals import open_unit_interval
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.continuous.beta import Beta
from jaxprob.distributions.special_case import SpecialCase, WithMean


class BetaProportion(SpecialCase, WithMean):
    """Beta(mean * concentration, (1 - mean) * concentration). `mean` is stored as `loc`.

    The parameters broadcast to the batch shape, and a value is a scalar.

    >>> print(jp.BetaProportion(mean=0.5, concentration=3).variance())
    0.0625
    """

    loc: Parameter = parameter(open_unit_interval)
    concentration: Parameter = parameter(constraints.positive)
    support = constraints.unit_interval

    def __init__(self, mean: Any = None, concentration: Any = None, *, loc: Any = None) -> None:
        self._store(mean, concentration, loc)

    @property
    def _general(self) -> Beta:
        return Beta(self.loc * self.concentration, (1 - self.loc) * self.concentration)

    def _log_prob_of_unconstrained(self, z: Array) -> Array:
        return self._general._log_prob_of_unconstrained(z)

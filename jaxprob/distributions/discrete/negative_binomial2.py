"""The negative binomial distribution, by its mean."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.discrete.negative_binomial import NegativeBinomial
from jaxprob.distributions.special_case import SpecialCase, WithMean
from jaxprob.special.kernels import log_negative_binomial
from jaxprob.special.logistic import log_sigmoid
from jaxprob.special.logs import log_ratio


class NegativeBinomial2(SpecialCase, WithMean):
    """An overdispersed count, with the variance mean + mean^2 / concentration.

    It is Poisson in the limit of a large concentration. `mean` is stored as `loc`, and may be 0.
    The parameters broadcast to the batch shape.

    >>> print(jp.NegativeBinomial2(mean=4, concentration=2).variance())
    12.0
    """

    loc: Parameter = parameter(constraints.nonnegative)
    concentration: Parameter = parameter(constraints.positive)
    support = constraints.nonnegative_integer

    def __init__(self, mean: Any = None, concentration: Any = None, *, loc: Any = None) -> None:
        self._store(mean, concentration, loc)

    def log_prob(self, x: Any) -> Array:
        mean, size = self.loc, self.concentration
        logit = self._general.logits
        shares = mean / (mean + size), size / (mean + size), log_sigmoid(logit), log_sigmoid(-logit)
        return log_negative_binomial(jax.lax.stop_gradient(x), size, *shares)

    def mean(self) -> Array:
        return self.loc

    def variance(self) -> Array:
        return self.loc + self.loc**2 / self.concentration

    @property
    def _general(self) -> NegativeBinomial:
        logits = log_ratio(jnp.where(self.loc == 0, 1, self.loc), self.concentration)
        return NegativeBinomial(
            self.concentration, logits=jnp.where(self.loc == 0, -jnp.inf, logits)
        )

"""A continuous stand-in for a Bernoulli draw."""

from typing import Any

from jax import Array

from jaxprob import constraints
from jaxprob.constraints._intervals import open_unit_interval
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.continuous.logistic import Logistic
from jaxprob.distributions.discrete.probs_or_logits import WithChance
from jaxprob.distributions.tails import WithLogTail
from jaxprob.special.logistic import log_sigmoid_slope, sigmoid
from jaxprob.special.logs import log_ratio


class RelaxedBernoulli(WithLogTail, WithChance):
    """sigmoid((logits + L) / temperature) for a standard logistic L, on (0, 1).

    It tends to `Bernoulli` as the temperature falls. Give exactly one of `probs` and `logits`,
    which broadcasts with the temperature. Maddison, Mnih and Teh (2017).

    >>> print(f"{jp.RelaxedBernoulli(temperature=0.5, probs=0.3).sf(0.5):.2f}")
    0.30
    """

    temperature: Parameter = parameter(constraints.positive)
    support = open_unit_interval

    def log_prob(self, x: Any) -> Array:
        return self._log_prob_of_unconstrained(log_ratio(x, 1 - x))

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return self.sample_and_log_prob(key, shape)[0]

    def sample_and_log_prob(self, key: Any, shape: Any = ()) -> tuple[Array, Array]:
        logit = self._of_logit.sample(key, shape)
        return sigmoid(logit), self._log_prob_of_unconstrained(logit)

    def icdf(self, q: Any) -> Array:
        return sigmoid(self._of_logit.icdf(q))

    def isf(self, q: Any) -> Array:
        return sigmoid(self._of_logit.isf(q))

    @property
    def _of_logit(self) -> Logistic:
        return Logistic(self.logits / self.temperature, 1 / self.temperature)

    def _log_prob_of_unconstrained(self, z: Array) -> Array:
        return self._of_logit.log_prob(z) - log_sigmoid_slope(z)

    def _log_tail(self, x: Array, upper: Any) -> Array:
        return self._of_logit._log_tail(log_ratio(x, 1 - x), upper)

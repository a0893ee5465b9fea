"""`probs=` or `logits=`, for every family that takes them."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.constraints._intervals import extended_real
from jaxprob.constraints._vectors import log_weights, weights
from jaxprob.core.arrays import working_dtype
from jaxprob.core.parameters import Parameter, alternative
from jaxprob.distributions.distribution import Distribution
from jaxprob.special.logistic import log_sigmoid, sigmoid
from jaxprob.special.logs import expected_log, log, log1m, log_weighted_sum_exp
from jaxprob.special.sums import shift_to_zero, sum_last, sum_of_others


def _probs(**given: Array) -> Array:
    return given["probs"] if "probs" in given else sigmoid(given["logits"])


def _logits(**given: Array) -> Array:
    return given["logits"] if "logits" in given else log(given["probs"]) - log1m(given["probs"])


class WithChance(Distribution):
    """A family with a probability of success p, given as p or as log(p / (1 - p))."""

    probs: Parameter = alternative(constraints.unit_interval, _probs, default=None, kw_only=True)
    logits: Parameter = alternative(extended_real, _logits, default=None, kw_only=True)

    def _chances(self) -> tuple[Array, Array]:
        """p and 1 - p, each as accurate as what was given allows."""
        return self.probs, 1 - self.probs if "probs" in self._given() else sigmoid(-self.logits)

    def _shares(self) -> tuple[Array, Array, Array, Array]:
        """p, 1 - p and their logarithms."""
        return *self._chances(), self._log_chance(True), self._log_chance(False)

    def _log_chance(self, success: Any) -> Array:
        """log p where `success` is true, and log(1 - p) elsewhere."""
        if "probs" in self._given():
            return jnp.where(success, log(self.probs), log1m(self.probs))
        return log_sigmoid(jnp.where(success, self.logits, -self.logits))


def _class_weights(**given: Array) -> Array:
    return given["probs"] if "probs" in given else jnp.exp(shift_to_zero(given["logits"]))


def _class_probs(**given: Array) -> Array:
    weights = _class_weights(**given)
    return weights / sum_last(weights)[..., None]


def _class_logits(**given: Array) -> Array:
    if "logits" in given:
        shifted = shift_to_zero(given["logits"])
        return shifted - jnp.log(sum_last(jnp.exp(shifted)))[..., None]
    return log(_class_probs(**given))


def _in_working_precision(derive: Callable[..., Array]) -> Callable[..., Array]:
    """A sum over many classes would overflow half precision."""

    def widened(**given: Array) -> Array:
        ((name, value),) = given.items()
        return derive(**{name: value.astype(working_dtype(value.dtype))}).astype(value.dtype)

    return widened


class WithClasses(Distribution):
    """A family with a probability for each class on the last axis. Both forms read normalised."""

    probs: Parameter = alternative(
        weights, _in_working_precision(_class_probs), default=None, kw_only=True
    )
    logits: Parameter = alternative(
        log_weights, _in_working_precision(_class_logits), default=None, kw_only=True
    )

    def entropy(self) -> Array:
        # The logarithm of a class that has nearly everything comes from what the others have.
        is_most = self.probs > 0.75
        of_most = jnp.log1p(-jnp.where(is_most, sum_of_others(self.probs), 0))
        return -expected_log(self.probs, jnp.where(is_most, of_most, self.logits)).sum(-1)

    @property
    def _weights(self) -> Array:
        """The probabilities, up to a common factor."""
        return _class_weights(**self._given())

    @property
    def _num_classes(self) -> int:
        (given,) = self._given().values()
        return given.shape[-1]

    def _log_average(self, log_values: Array) -> Array:
        """log(sum(p * exp(log_values))) over the classes."""
        if "probs" in self._given():
            return log_weighted_sum_exp(log_values, self.probs)
        return log_weighted_sum_exp(log_values + self.logits)

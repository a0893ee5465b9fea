"""Families that are another family under other parameters."""

from typing import Any

from jax import Array

from jaxprob.distributions.distribution import Distribution


class SpecialCase(Distribution):
    """Every method is that of `_general`, which is built from this family's own parameters."""

    @property
    def _general(self) -> Distribution:
        raise self._lacks("_general")

    def log_prob(self, x: Any) -> Array:
        return self._general.log_prob(x)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return self._general.sample(key, shape)

    def sample_and_log_prob(self, key: Any, shape: Any = ()) -> tuple[Array, Array]:
        return self._general.sample_and_log_prob(key, shape)

    def log_cdf(self, x: Any) -> Array:
        return self._general.log_cdf(x)

    def log_sf(self, x: Any) -> Array:
        return self._general.log_sf(x)

    def log_prob_between(self, low: Any, high: Any) -> Array:
        return self._general.log_prob_between(low, high)

    def mean(self) -> Array:
        return self._general.mean()

    def variance(self) -> Array:
        return self._general.variance()

    def stddev(self) -> Array:
        return self._general.stddev()

    def mode(self) -> Array:
        return self._general.mode()

    def entropy(self) -> Array:
        return self._general.entropy()

    def _either_tail(self, x: Array, upper: Array) -> Array:
        return self._general._either_tail(x, upper)

    def _solve_tail(self, log_q: Array, upper: Array) -> Array:
        return self._general._solve_tail(log_q, upper)


class WithMean(Distribution):
    """A family whose first argument is `mean`. It is stored as `loc`, since `mean` is a method."""

    def _store(self, mean: Any, concentration: Any, loc: Any) -> None:
        if (mean is None) == (loc is None) or concentration is None:
            raise TypeError(f"{type(self).__name__} needs a mean and a concentration.")
        vars(self).update(loc=loc if mean is None else mean, concentration=concentration)
        self.__post_init__()

    def replace(self, **changes: Any) -> Any:
        """A copy with some arguments changed, checked like a new object."""
        return super().replace(**({"loc": None} if "mean" in changes else {}) | changes)

"""What `Truncated` and `Censored` share: a scalar base between two bounds."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob import constraints
from jaxprob.constraints._discrete import WholeBetween
from jaxprob.constraints._intervals import Interval, extended_real
from jaxprob.core.arrays import concretely, is_traced
from jaxprob.core.inputs import describe_first
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions import atoms
from jaxprob.distributions.distribution import Distribution, require_scalar_distribution


class WithBounds(Distribution):
    """The bounds are inclusive, broadcast with the base's batch shape, and may be infinite."""

    base: Distribution
    low: Parameter = parameter(extended_real, default=None)
    high: Parameter = parameter(extended_real, default=None)

    _never_fitted = ("low", "high")

    @property
    def reparameterized(self) -> bool:
        return self.base.reparameterized

    def _ends(self) -> tuple[Any, Any]:
        """The least and the greatest value: the bounds, or the base's where those are tighter."""
        low, high = self.base.support._bounds()
        if self.low is not None:
            with concretely(self.low, low):
                bound = jnp.ceil(self.low) if self.base.support.is_discrete else self.low
                low = jnp.where(bound > low, bound, low)
        if self.high is not None:
            with concretely(self.high, high):
                bound = jnp.floor(self.high) if self.base.support.is_discrete else self.high
                high = jnp.where(bound < high, bound, high)
        return low, high

    def _support_as(self, interval: type[Interval]) -> constraints.Constraint:
        make = WholeBetween.of if self.base.support.is_discrete else interval.closed_between
        return make(*self._ends())

    def _just_below(self, bound: Any) -> Any:
        """The x for which P[X > x] is P[X >= bound]."""
        return atoms.just_below(self.base, bound)

    def _has_room(self) -> Any:
        low, high = self._ends()
        with concretely(low, high):
            return jnp.asarray(low <= high if self.base.support.is_discrete else low < high)

    def _is_valid(self) -> Array:
        return super()._is_valid() & self._has_room()

    def _check_structure(self) -> None:
        require_scalar_distribution(self.base, f"{type(self).__name__}'s base")

    def _check_values(self) -> None:
        super()._check_values()
        if not is_traced(room := self._has_room()) and (empty := ~np.asarray(room)).any():
            low, high = (describe_first(end, empty) for end in self._ends())
            raise ValueError(
                f"{type(self).__name__}'s low and high must be in order, and overlap the base's"
                f" support, but together they leave from {low} to {high}."
            )

"""Sets of whole numbers. A float counts as a member if it is whole."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.constraints._constraint import Constraint
from jaxprob.constraints._intervals import Interval, as_bounds
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.core.pytree import static
from jaxprob.special.sums import sum_last


class IntegerInterval(Constraint):
    low: float = static()
    high: float = static()

    is_discrete = True

    def __str__(self) -> str:
        upper = "up" if self.high == np.inf else f"to {self.high}"
        return f"a whole number from {self.low} {upper}"

    def _contains(self, x: Any, xp: Any) -> Any:
        return (x >= self.low) & (x <= float(self.high)) & (x == xp.floor(x)) & xp.isfinite(x)

    def _some_member(self, like: Array) -> Array:
        return jnp.asarray(min(max(0, self.low), self.high), like.dtype)

    def _bounds(self) -> tuple[Any, Any]:
        return self.low, self.high


class WholeBetween(Constraint):
    """Whole numbers between bounds that are arrays."""

    low: Parameter = parameter(None)
    high: Parameter = parameter(None)

    is_discrete = True

    @classmethod
    def of(cls, low: Any, high: Any) -> "WholeBetween":
        return cls._unchecked(**as_bounds(low, high))

    def __str__(self) -> str:
        return f"a whole number {Interval._unchecked(closed=True, low=self.low, high=self.high)}"

    def _contains(self, x: Any, xp: Any) -> Any:
        return (x >= self.low) & (x <= self.high) & (x == xp.floor(x)) & xp.isfinite(x)

    def _some_member(self, like: Array) -> Array:
        return jnp.clip(0, self.low, self.high)

    def _bounds(self) -> tuple[Any, Any]:
        return self.low, self.high


class Counts(Constraint):
    """Vectors of counts with a given sum."""

    total: Parameter = parameter(None)

    event_ndim = 1
    is_discrete = True

    def __str__(self) -> str:
        return "a vector of counts that sum to total_count"

    def _contains(self, x: Any, xp: Any) -> Any:
        return ((x >= 0) & (x == xp.floor(x))).all(-1) & (sum_last(x) == self.total)

    def _some_member(self, like: Array) -> Array:
        return jnp.where(jnp.arange(like.shape[-1]) == 0, self.total[..., None], 0)


class _OneHot(Constraint):
    event_ndim = 1
    is_discrete = True

    def __str__(self) -> str:
        return "a vector of zeros with a single 1"

    def _contains(self, x: Any, xp: Any) -> Any:
        return ((x == 0) | (x == 1)).all(-1) & ((x == 1).sum(-1) == 1)

    def _some_member(self, like: Array) -> Array:
        return (jnp.arange(like.shape[-1]) == 0).astype(like.dtype)


boolean = IntegerInterval(0, 1)
nonnegative_integer = IntegerInterval(0, np.inf)
one_hot = _OneHot()


def integer_interval(low: float, high: float) -> Constraint:
    """The whole numbers with low <= x <= high. The bounds are Python ints, or infinite.

    >>> print(jp.constraints.integer_interval(1, 6).contains([0, 2.5, 6]))
    [False False  True]
    """
    whole = all(np.ndim(bound) == 0 and bound == np.floor(bound) for bound in (low, high))
    if not (whole and low <= high):
        raise ValueError(f"low and high must be whole numbers in order, but are {low} and {high}.")
    return IntegerInterval(*(float(b) if np.isinf(b) else int(b) for b in (low, high)))

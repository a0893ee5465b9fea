"""Intervals of the real line."""

from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.constraints._constraint import Constraint
from jaxprob.core.arrays import is_traced, to_device
from jaxprob.core.inputs import as_floats, describe_first
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.core.pytree import static

if TYPE_CHECKING:
    from jaxprob.bijectors import Bijector


class _Range(Constraint):
    """The finite numbers between `_bounds()`."""

    closed: bool

    def _contains(self, x: Any, xp: Any) -> Any:
        low, high = self._bounds()
        between = (x >= low) & (x <= high) if self.closed else (x > low) & (x < high)
        return between & xp.isfinite(x) if self.closed else between

    def _some_member(self, like: Array) -> Array:
        low, high = (jnp.asarray(bound, like.dtype) for bound in self._bounds())
        above = jnp.where(jnp.isinf(high), low + 1 + jnp.abs(low), low / 2 + high / 2)
        below = jnp.where(jnp.isinf(high), 0, high - 1 - jnp.abs(high))
        return jnp.where(jnp.isinf(low), below, above)


class FixedInterval(_Range):
    """An interval without leaves, so that it can be made at import, before JAX is configured."""

    low: float = static()
    high: float = static()
    words: str

    def bijector(self) -> "Bijector":
        from jaxprob import bijectors

        if self.low == -self.high and 1 < self.high < np.inf:
            return Interval.closed_between(self.low, self.high).bijector()
        return {
            (-np.inf, np.inf): bijectors.Identity,
            (0.0, np.inf): bijectors.Exp,
            (0.0, 1.0): bijectors.Sigmoid,
            (-1.0, 1.0): bijectors.Tanh,
        }[self.low, self.high]()

    def __str__(self) -> str:
        return self.words

    def _bounds(self) -> tuple[Any, Any]:
        return self.low, self.high


class Interval(_Range):
    """An interval whose bounds are arrays. They broadcast, and may be infinite."""

    low: Parameter = parameter(None)
    high: Parameter = parameter(None)

    @classmethod
    def closed_between(cls, low: Any, high: Any) -> "Interval":
        """For a family's support. One of the bounds may be a plain number."""
        return cls._unchecked(closed=True, **as_bounds(low, high))

    def bijector(self) -> "Bijector":
        from jaxprob.bijectors._interval import ToInterval

        return ToInterval._unchecked(low=self.low, high=self.high)

    def __str__(self) -> str:
        if is_traced(self) or not isinstance(self.low, Array | np.ndarray):
            return "between its bounds"
        low, high = np.asarray(self.low), np.asarray(self.high)
        lower, upper = (np.array2string(b.squeeze(), threshold=6) for b in (low, high))
        if self.closed or (np.isfinite(low).any() and np.isfinite(high).any()):
            return f"between {lower} and {upper}"
        return f"less than {upper}" if np.isfinite(high).any() else f"greater than {lower}"

    def _bounds(self) -> tuple[Any, Any]:
        return self.low, self.high

    def _check_values(self) -> None:
        if is_traced(self):
            return
        low, high = np.asarray(self.low), np.asarray(self.high)
        if (empty := ~(low < high)).any():
            raise ValueError(
                f"An interval's low must be less than its high, but low is"
                f" {describe_first(low, empty)} and high is {describe_first(high, empty)}."
            )


class IntervalWithAtoms(Interval):
    """An interval in which some points carry mass, so a draw on an edge is meant to be there."""

    _has_atoms = True

    def _keep_inside(self, x: Array) -> Array:
        return x


def as_bounds(low: Any, high: Any) -> dict[str, Array]:
    """Arrays of one rank and dtype, which are concrete where they can be."""
    arrays = as_floats({"low": low, "high": high})
    ndim = max(array.ndim for array in arrays.values())
    return {name: to_device(array, ndim=ndim) for name, array in arrays.items()}


class _NearlyReal(Constraint):
    """The real line, give or take a point or two."""

    def bijector(self) -> "Bijector":
        return real.bijector()

    def _some_member(self, like: Array) -> Array:
        return jnp.ones((), like.dtype)


class _ExtendedReal(_NearlyReal):
    def __str__(self) -> str:
        return "a number or an infinity"

    def _contains(self, x: Any, xp: Any) -> Any:
        return ~xp.isnan(x)


class _LogNonnegative(_NearlyReal):
    def __str__(self) -> str:
        return "finite or -inf"

    def _contains(self, x: Any, xp: Any) -> Any:
        return x < xp.inf


class _Nonzero(_NearlyReal):
    def __str__(self) -> str:
        return "finite and not 0"

    def _contains(self, x: Any, xp: Any) -> Any:
        return xp.isfinite(x) & (x != 0)


real: Constraint = FixedInterval(False, -np.inf, np.inf, "finite")
positive = FixedInterval(False, 0.0, np.inf, "positive and finite")
nonnegative = FixedInterval(True, 0.0, np.inf, "non-negative and finite")
unit_interval = FixedInterval(True, 0.0, 1.0, "between 0 and 1")
open_unit_interval = FixedInterval(False, 0.0, 1.0, "strictly between 0 and 1")
open_signed_unit_interval = FixedInterval(False, -1.0, 1.0, "strictly between -1 and 1")
circle = FixedInterval(True, -np.pi, np.pi, "an angle from -pi to pi")
extended_real = _ExtendedReal()
log_nonnegative = _LogNonnegative()
nonzero = _Nonzero()


def interval(low: Any, high: Any) -> Constraint:
    """The numbers with low <= x <= high. The bounds broadcast, and may be infinite.

    >>> print(jp.constraints.interval(0, [1, 2]).contains(1.5))
    [False  True]
    """
    return Interval(True, low, high)


def greater_than(low: Any) -> Constraint:
    """The numbers with x > low.

    >>> print(jp.constraints.greater_than(2).bijector().forward(0.0))
    3.0
    """
    return Interval(False, low, np.inf)


def less_than(high: Any) -> Constraint:
    """The numbers with x < high.

    >>> print(jp.constraints.less_than(2).contains([1, 2]))
    [ True False]
    """
    return Interval(False, -np.inf, high)

"""Sets of vectors, along the last axis."""

import math
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
from jax import Array

from jaxprob.constraints._constraint import Constraint, tolerance
from jaxprob.core.arrays import working_dtype
from jaxprob.core.parameters import all_over_last
from jaxprob.special.sums import sum_last

if TYPE_CHECKING:
    from jaxprob.bijectors import Bijector


class _Vectors(Constraint):
    event_ndim = 1


def _total(x: Any) -> Any:
    return sum_last(x.astype(working_dtype(x.dtype)))


class _Simplex(_Vectors):
    _has_volume = False

    def bijector(self) -> "Bijector":
        from jaxprob.bijectors._vectors import ToSimplex

        return ToSimplex()

    def __str__(self) -> str:
        return "a vector of non-negative numbers that sum to 1"

    def _contains(self, x: Any, xp: Any) -> Any:
        return (x >= 0).all(-1) & (abs(_total(x) - 1) <= tolerance(x))

    def _some_member(self, like: Array) -> Array:
        return jnp.full(like.shape[-1], 1 / like.shape[-1], like.dtype)

    def _keep_inside(self, x: Array) -> Array:
        return jnp.maximum(x, jnp.finfo(x.dtype).tiny)


class _LogSimplex(_Vectors):
    _has_volume = False

    def bijector(self) -> "Bijector":
        from jaxprob.bijectors._vectors import ToLogSimplex

        return ToLogSimplex()

    def __str__(self) -> str:
        return "a vector whose exponentials sum to 1"

    def _contains(self, x: Any, xp: Any) -> Any:
        return abs(_total(xp.exp(x)) - 1) <= tolerance(x)

    def _keep_inside(self, x: Array) -> Array:
        return x


class _SumToZero(_Vectors):
    _has_volume = False

    def bijector(self) -> "Bijector":
        from jaxprob.bijectors._vectors import ToSumToZero

        return ToSumToZero()

    def __str__(self) -> str:
        return "a finite vector that sums to 0"

    def _contains(self, x: Any, xp: Any) -> Any:
        return xp.isfinite(x).all(-1) & (abs(_total(x)) <= tolerance(x) * _total(abs(x)))


class ZeroSums(Constraint):
    ndim: int

    _has_volume = False

    @property
    def event_ndim(self) -> int:
        return self.ndim

    def bijector(self) -> "Bijector":
        from jaxprob.bijectors._vectors import ToZeroSums

        return ToZeroSums(self.ndim)

    def __str__(self) -> str:
        return f"an array that sums to 0 along each of its last {self.ndim} axes"

    def _contains(self, x: Any, xp: Any) -> Any:
        along = (sum_to_zero._contains(xp.moveaxis(x, -1 - k, -1), xp) for k in range(self.ndim))
        return xp.stack([all_over_last(flags, self.ndim - 1) for flags in along]).all(0)

    def _keep_inside(self, x: Array) -> Array:
        return x


class _Sphere(_Vectors):
    _has_volume = False

    def bijector(self) -> "Bijector":
        from jaxprob.bijectors._sphere import OntoSphere

        return OntoSphere()

    def __str__(self) -> str:
        return "a vector of length 1"

    def _contains(self, x: Any, xp: Any) -> Any:
        return abs(_total(x**2) - 1) <= tolerance(x)

    def _keep_inside(self, x: Array) -> Array:
        return x


class _Ordered(_Vectors):
    positive: bool

    def bijector(self) -> "Bijector":
        from jaxprob.bijectors._vectors import ToOrdered

        return ToOrdered(self.positive)

    def __str__(self) -> str:
        return (
            f"a strictly increasing vector of {'positive' if self.positive else 'finite'} numbers"
        )

    def _contains(self, x: Any, xp: Any) -> Any:
        in_range = xp.isfinite(x) & (x > 0) if self.positive else xp.isfinite(x)
        return in_range.all(-1) & (x[..., 1:] > x[..., :-1]).all(-1)

    def _bounds(self) -> tuple[Any, Any]:
        return 0.0 if self.positive else -math.inf, math.inf


class _Weights(_Vectors):
    """Probabilities up to a common factor."""

    def bijector(self) -> "Bijector":
        return simplex.bijector()

    def __str__(self) -> str:
        return "a vector of finite, non-negative weights that are not all 0"

    def _contains(self, x: Any, xp: Any) -> Any:
        return ((x >= 0) & xp.isfinite(x)).all(-1) & (x > 0).any(-1)


class _LogWeights(_Vectors):
    def bijector(self) -> "Bijector":
        return sum_to_zero.bijector()

    def __str__(self) -> str:
        return "a vector of numbers that are finite or -inf, and not all -inf"

    def _contains(self, x: Any, xp: Any) -> Any:
        return (x < xp.inf).all(-1) & xp.isfinite(x).any(-1)


simplex = _Simplex()
log_simplex = _LogSimplex()
sum_to_zero = _SumToZero()
sphere = _Sphere()
ordered = _Ordered(positive=False)
positive_ordered = _Ordered(positive=True)
weights = _Weights()
log_weights = _LogWeights()

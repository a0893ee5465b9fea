"""Leaving some of a batch out of the density."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.core.arrays import Shape, to_device
from jaxprob.core.inputs import as_flags
from jaxprob.core.parameters import Parameter, alternative
from jaxprob.distributions.combinators.broadcasting import sample_batch
from jaxprob.distributions.distribution import Distribution, require_distribution
from jaxprob.distributions.edges import with_event_axes
from jaxprob.distributions.intervals import Extremes
from jaxprob.distributions.quadrature import Rule
from jaxprob.safe import exclude_unused


class Masked(Distribution):
    """`base`, with a log density of 0 for the batch elements where `mask` is false.

    There, neither the value nor the base's parameters matter, even if they are NaN, and their
    gradient is exactly 0. `mask` broadcasts with the batch shape. Draws, tails and moments are
    the base's.

    >>> print(jp.Masked(jp.Exponential(1), [True, False]).log_prob([2, jnp.nan]))
    [-2.  0.]
    """

    base: Distribution
    # Stored as floats, so that `jax.grad` accepts the whole distribution, and read as booleans.
    mask: Parameter = alternative(constraints.real, lambda mask: mask != 0, kw_only=False)

    _never_fitted = ("mask",)

    def __post_init__(self) -> None:
        require_distribution(self.base, "Masked's base")
        flags = as_flags(vars(self)["mask"], "Masked's mask")
        vars(self)["mask"] = to_device(flags, self.base._dtype)
        super().__post_init__()

    @property
    def support(self) -> constraints.Constraint:
        return self.base.support

    @property
    def event_shape(self) -> Shape:
        return self.base.event_shape

    @property
    def reparameterized(self) -> bool:
        return self.base.reparameterized

    def log_prob(self, x: Any) -> Array:
        return self._where_kept("log_prob", x)

    def marginal_log_prob(self, x: Any, observed: Any) -> Array:
        return self._where_kept("marginal_log_prob", x, observed)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return self.sample_and_log_prob(key, shape)[0]

    def sample_and_log_prob(self, key: Any, shape: Any = ()) -> tuple[Array, Array]:
        x, log_prob = sample_batch(self.base, key, shape, self.batch_shape)
        return x, jnp.where(self.mask, log_prob, 0)

    def log_cdf(self, x: Any) -> Array:
        return self.base.log_cdf(x)

    def log_sf(self, x: Any) -> Array:
        return self.base.log_sf(x)

    def log_prob_between(self, low: Any, high: Any) -> Array:
        return self.base.log_prob_between(low, high)

    def icdf(self, q: Any) -> Array:
        return self.base.icdf(q)

    def isf(self, q: Any) -> Array:
        return self.base.isf(q)

    def mean(self) -> Array:
        return self.base.mean()

    def variance(self) -> Array:
        return self.base.variance()

    def stddev(self) -> Array:
        return self.base.stddev()

    def median(self) -> Array:
        return self.base.median()

    def mode(self) -> Array:
        return self.base.mode()

    def entropy(self) -> Array:
        return self._where_kept("entropy")

    def _where_kept(self, method: str, *args: Array) -> Array:
        return exclude_unused(lambda: jnp.where(self.mask, getattr(self.base, method)(*args), 0))()

    @property
    def _has_atoms(self) -> bool:
        return self.base._has_atoms

    def _atoms(self) -> Array | None:
        return self.base._atoms()

    def _extremes(self, low: Array | float, high: Array | float) -> Extremes:
        return self.base._extremes(low, high)

    def _quadrature(self, low: Array, high: Array) -> Rule | None:
        return self.base._quadrature(low, high)

    def _on_the_line(self) -> Distribution:
        return self._with(base=self.base._on_the_line())

    @property
    def _gap_ndim(self) -> int:
        return self.base._gap_ndim

    @property
    def _masked_out(self) -> Array:
        own, inner = with_event_axes(~self.mask, len(self.event_shape)), self.base._masked_out
        return own if inner is None else own | inner

    def _is_valid(self) -> Array:
        return self.base._is_valid() | ~self.mask

    def _is_valid_where(self, observed: Array) -> Array:
        return self.base._is_valid_where(observed) | ~self.mask

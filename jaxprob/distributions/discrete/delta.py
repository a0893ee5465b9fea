"""A point mass."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob import constraints
from jaxprob.core.arrays import Shape
from jaxprob.core.inputs import as_count
from jaxprob.core.parameters import Parameter, all_over_last, parameter
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.intervals import Extremes
from jaxprob.distributions.quadrature import Rule


class Delta(Distribution):
    """All the mass at `v`: `log_prob` is `log_density` there, and -inf anywhere else.

    The last `event_dim` axes of `v` are the event. Draws are `v`, as floats, with its gradient.

    >>> print(jp.Delta(2.5).log_prob([2.5, 3]))
    [  0. -inf]
    """

    v: Parameter = parameter(constraints.real, default=0.0)
    log_density: Parameter = parameter(constraints.real, default=0.0)

    _never_fitted = ("log_density",)
    event_dim: int = 0
    support = constraints.real
    _has_atoms = True

    @property
    def event_shape(self) -> Shape:
        return self.v.shape[self.v.ndim - self.event_dim :]

    def log_prob(self, x: Any) -> Array:
        return jnp.where(all_over_last(x == self.v, self.event_dim), self.log_density, -jnp.inf)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return jnp.broadcast_to(self.v, self._draw_shape(shape))

    def cdf(self, x: Any) -> Array:
        return (x >= self.v).astype(x.dtype)

    def icdf(self, q: Any) -> Array:
        return self.v

    def isf(self, q: Any) -> Array:
        return self.v

    def mean(self) -> Array:
        return self.v

    def variance(self) -> Array:
        return jnp.zeros_like(self.v)

    def median(self) -> Array:
        return self.v

    def mode(self) -> Array:
        return self.v

    def entropy(self) -> Array:
        return -self.log_density

    def _atoms(self) -> Array:
        return self.v[..., None]

    def _extremes(self, low: Array | float, high: Array | float) -> Extremes:
        return Extremes(self.v, self.v).within(low, high)

    def _quadrature(self, low: Array, high: Array) -> Rule:
        log_mass = jnp.where((low <= self.v) & (self.v <= high), 0, -jnp.inf).astype(self.v.dtype)
        return Rule(
            jnp.broadcast_to(self.v, log_mass.shape)[None], log_mass[None], np.zeros(1, np.int8)
        )

    def _event_ndim_of(self, name: str) -> int:
        return self.event_dim if name == "v" else 0

    def _check_structure(self) -> None:
        as_count(self.event_dim, "Delta's event_dim", least=0)
        super()._check_structure()

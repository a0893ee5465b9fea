"""The projected normal distribution."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.core.arrays import Shape
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.distribution import Distribution
from jaxprob.random import variates
from jaxprob.special.log_concave import legendre_rule
from jaxprob.special.logs import LOG_SQRT_2PI

_DROP = 40  # how far below its peak the logarithm of the integrand is followed


class ProjectedNormal(Distribution):
    """The direction Y / |Y| of a normal vector with mean c and unit variances.

    p(x) is the integral of r^(n - 1) N(r x; c, I) over r > 0, per unit area of the sphere. c is the
    concentration, of shape `(..., n)` for any n from 2. It points to the mode, and 0 is uniform.

    >>> print(f"{2 * jnp.pi * jnp.exp(jp.ProjectedNormal([0, 0]).log_prob([0.6, 0.8])):.3f}")
    1.000
    """

    concentration: Parameter = parameter(constraints.real, event_ndim=1)
    support = constraints.sphere

    @property
    def event_shape(self) -> Shape:
        return self.concentration.shape[-1:]

    def log_prob(self, x: Any) -> Array:
        x, (size,) = _direction(x), self.event_shape
        along = (self.concentration * x).sum(-1)
        across = self.concentration - along[..., None] * x
        return _log_radial(size - 1, along) - (across**2).sum(-1) / 2 - size * LOG_SQRT_2PI

    def sample(self, key: Any, shape: Any = ()) -> Array:
        white = variates.normal(key, self._draw_shape(shape), self._dtype)
        return _direction(self.concentration + white)

    def mode(self) -> Array:
        """NaN if the density is flat."""
        return _direction(self.concentration)

    def _check_structure(self) -> None:
        super()._check_structure()
        if self.concentration.shape[-1] < 2:
            raise ValueError(
                "ProjectedNormal's concentration must have at least 2 elements, but has shape"
                f" {self.concentration.shape}."
            )


def _direction(x: Array) -> Array:
    return x / jnp.linalg.norm(x, axis=-1, keepdims=True)


def _log_radial(k: int, t: Array) -> Array:
    """The logarithm of the integral of r^k exp(-(r - t)^2 / 2) over r > 0.

    Its closed form cancels for t < 0, so this is Gauss's rule in y, for r = peak * (1 + y).
    """
    peak = math.sqrt(k) * jnp.exp(jnp.arcsinh(t / (2 * math.sqrt(k))))  # = t + k / peak
    fixed, reach, q = jax.lax.stop_gradient(peak)[..., None], math.sqrt(2 * _DROP), _DROP / k
    below = jnp.minimum(1, reach / jnp.sqrt(fixed**2 + k))
    above = jnp.minimum(reach / fixed, q + math.sqrt(q**2 + 2 * q))
    nodes, weights = (x.astype(t.dtype) for x in legendre_rule(64))
    y = (below + above) * nodes - below
    heights = jnp.exp(k * (jnp.log1p(y) - y) - (peak[..., None] * y) ** 2 / 2)
    area = peak * ((below + above) * weights * heights).sum(-1)
    return k * jnp.log(peak) - (k / peak) ** 2 / 2 + jnp.log(area)

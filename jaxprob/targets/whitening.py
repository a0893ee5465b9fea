"""Maps from a standard normal vector w to a density's own coordinates u."""

from typing import Protocol, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import AnyArray, Shape
from jaxprob.core.host import array_module, product
from jaxprob.core.pytree import Pytree
from jaxprob.distributions.multivariate.covariance import log_det_lower, solve_lower
from jaxprob.random import variates
from jaxprob.special.logs import LOG_SQRT_2PI


class Whitening(Protocol):
    def forward_and_log_det(self, w: Array) -> tuple[Array, Array]: ...


class SkewedGaussian(Pytree):
    """u = loc + scale * v. Some v are skewed normals that are correlated, and the rest are w.

    The logarithm of a scale has one long tail, which no Gaussian can follow.
    """

    loc: AnyArray
    scale: AnyArray
    places: AnyArray  # of those elements
    lower: AnyArray  # the Cholesky factor of their normals' covariance
    skew: AnyArray
    tail: AnyArray

    @classmethod
    def of_root(cls, loc: AnyArray, root: AnyArray) -> Self:
        """The Gaussian of a lower triangular root, or of a diagonal."""
        xp = array_module(loc, root)
        scale = root if root.ndim == 1 else xp.sqrt((root**2).sum(-1))
        lower = np.zeros((0, 0), loc.dtype) if root.ndim == 1 else root / scale[:, None]
        zeros = np.zeros(len(lower), loc.dtype)
        return cls(loc, scale, np.arange(len(lower), dtype=np.int32), lower, zeros, zeros + 1)

    def forward_and_log_det(self, w: AnyArray) -> tuple[Array, Array]:
        """Along the last axis."""
        w = jnp.asarray(w)
        normals = product(w[..., self.places], jnp.asarray(self.lower).T)
        v = w.at[..., self.places].set(skewed(normals, self.skew, self.tail))
        return self.loc + self.scale * v, self._log_det(normals)

    def sample_and_log_prob(self, key: Array, shape: Shape = ()) -> tuple[Array, Array]:
        w = variates.normal(key, (*shape, len(self.loc)), self.loc.dtype)
        u, log_det = self.forward_and_log_det(w)
        return u, standard_log_prob(w) - log_det

    def sample(self, key: Array, shape: Shape = ()) -> Array:
        return self.sample_and_log_prob(key, shape)[0]

    def log_prob(self, u: AnyArray) -> Array:
        v = jnp.asarray((u - self.loc) / self.scale)
        normals = unskewed(v[..., self.places], self.skew, self.tail)
        w = solve_lower(jnp.asarray(self.lower), normals) if len(self.places) else normals
        return standard_log_prob(v.at[..., self.places].set(w)) - self._log_det(normals)

    def _log_det(self, normals: Array) -> Array:
        linear = jnp.log(self.scale).sum() + log_det_lower(jnp.asarray(self.lower))
        return linear + log_slope(normals, self.skew, self.tail).sum(-1)


def skewed(w: AnyArray, skew: AnyArray, tail: AnyArray) -> AnyArray:
    """The sinh-arcsinh map of Jones and Pewsey (2009), through 0 with slope 1."""
    xp = array_module(w, skew, tail)
    rise = xp.sinh(tail * xp.arcsinh(w) + skew) - xp.sinh(skew)
    return rise / (tail * xp.cosh(skew))


def unskewed(v: AnyArray, skew: AnyArray, tail: AnyArray) -> AnyArray:
    xp = array_module(v, skew, tail)
    return xp.sinh((xp.arcsinh(v * tail * xp.cosh(skew) + xp.sinh(skew)) - skew) / tail)


def log_slope(w: AnyArray, skew: AnyArray, tail: AnyArray) -> AnyArray:
    xp = array_module(w, skew, tail)
    return xp.log(xp.cosh(tail * xp.arcsinh(w) + skew) / xp.cosh(skew)) - xp.log1p(w**2) / 2


def standard_log_prob(w: AnyArray) -> AnyArray:
    return -(w**2).sum(-1) / 2 - w.shape[-1] * LOG_SQRT_2PI

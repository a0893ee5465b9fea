"""Each Gaussian family as residuals, half of whose sum of squares is its negative log density."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.location_scale import innermost, name_of
from jaxprob.distributions.multivariate.covariance import invert_lower
from jaxprob.models.observations import Missing, Observation
from jaxprob.models.trace import Variable

_LARGEST_EVENT = 16  # of a multivariate normal, whose rows are dense


def residuals_of(site: Variable, z: Array | None) -> Array | None:
    """None unless the site is Gaussian: in its unconstrained `z`, or in its value if observed."""
    d = site.distribution if z is None else innermost(site.distribution)
    family, value = name_of(d), site.value if z is None else z
    if family == "MultivariateNormal" and d.event_shape[0] > _LARGEST_EVENT:
        return None
    if z is None and family == "LogNormal":
        value = jnp.log(value)
    if type(site.observation) is Missing and family in ("Normal", "LogNormal"):
        is_seen = ~jnp.isnan(site.value)
        return _of_normal(d, jnp.where(is_seen, value, 0)) * is_seen.astype(value.dtype)
    if family not in _RESIDUALS or type(site.observation) not in (Observation, type(None)):
        return None
    return _RESIDUALS[family](d, value)


def _of_normal(d: Any, x: Array) -> Array:
    return (x - d.loc) / d.scale


def _of_multivariate_normal(d: Any, x: Array) -> Array:
    inverse, centred = invert_lower(jnp.tril(d.scale_tril)), x - d.loc
    return (inverse * centred[..., None, :]).sum(-1)


def _of_walk(d: Any, x: Array) -> Array:
    return jnp.diff(x, prepend=0) / d.scale[..., None]


def _of_zero_sum(d: Any, x: Array) -> Array:
    return x / d._scale


def _of_icar(d: Any, x: Array) -> Array:
    """A ridge far below the least eigenvalue keeps H regular along what the constraints remove."""
    ridge = np.where(d._degrees == 0, 1, float(jnp.finfo(x.dtype).eps) ** 0.3).astype(x.dtype)
    return jnp.concatenate([jnp.subtract(*d._at_ends(x)), ridge * x], -1) / d.scale[..., None]


def _of_car(d: Any, x: Array) -> Array:
    centred, a = x - d.loc, d.correlation[..., None]
    (first, second), islands = d._at_ends(centred), np.flatnonzero(d._degrees == 0)
    apart, together = jnp.sqrt((1 + a) / 2), jnp.sqrt((1 - a) / 2)
    parts = [apart * (first - second), together * (first + second), centred[..., islands]]
    return jnp.concatenate(parts, -1) * jnp.sqrt(d.conditional_precision)[..., None]


# By name, so that a program imports only the families that it uses.
_RESIDUALS: dict[str, Callable[[Distribution, Array], Array]] = {
    "CAR": _of_car,
    "GaussianRandomWalk": _of_walk,
    "ICAR": _of_icar,
    "LogNormal": _of_normal,
    "MultivariateNormal": _of_multivariate_normal,
    "Normal": _of_normal,
    "ZeroSumNormal": _of_zero_sum,
}
FAMILIES = (*_RESIDUALS, "Independent", "Transformed")  # or wrappers that may hold one
ZERO_SUMS = ("ICAR", "ZeroSumNormal")  # whose residuals are sparse in the value, and not in z

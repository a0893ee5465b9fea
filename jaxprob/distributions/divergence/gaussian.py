"""Divergences between normal distributions over vectors."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob.distributions.combinators.independent import Independent
from jaxprob.distributions.continuous.normal import Normal
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.multivariate.covariance import gram, invert_lower, solve_lower
from jaxprob.distributions.multivariate.low_rank_normal import LowRankMultivariateNormal
from jaxprob.distributions.multivariate.multivariate_normal import MultivariateNormal
from jaxprob.distributions.multivariate.semidefinite_normal import SemidefiniteNormal
from jaxprob.special import triangular


def is_gaussian(d: Distribution) -> bool:
    is_diagonal = isinstance(d, Independent) and type(d.base) is Normal and d.ndims == 1
    return is_diagonal or type(d) in (
        MultivariateNormal,
        SemidefiniteNormal,
        LowRankMultivariateNormal,
    )


def between_gaussians(p: Any, q: Any) -> Array:
    """E_p[log q] is log q at p's mean, less half of trace(q's precision times p's covariance)."""
    return _trace(p, q) / 2 - q.log_prob(p.mean()) - p.entropy()


def _parts(d: Any) -> tuple[Array, Array]:
    """W and D, where the covariance is W W^T + diag(D)."""
    if isinstance(d, MultivariateNormal):
        return d.scale_tril, jnp.zeros(d.event_shape, d._dtype)
    if isinstance(d, Independent):
        return jnp.zeros((*d.event_shape, 0), d._dtype), d.variance()
    return d.cov_factor, d.cov_diag * jnp.ones(d.event_shape, d._dtype)


def _trace(p: Any, q: Any) -> Array:
    """A full matrix is formed only if q has one."""
    factor, diagonal = _parts(p)
    if isinstance(q, MultivariateNormal):
        inverse = invert_lower(q.scale_tril)
        return _squares(inverse, factor) + ((inverse**2).sum(-2) * diagonal).sum(-1)
    other, weights = _parts(q)[0], 1 / _parts(q)[1]
    scaled = other * jnp.sqrt(weights)[..., None]
    root = triangular.cholesky(gram(scaled.mT) + jnp.eye(other.shape[-1], dtype=other.dtype))
    # By Woodbury's identity, the precision is diag(weights) - lost^T lost.
    lost = solve_lower(root[..., None, :, :], other * weights[..., None]).mT
    by_diagonal = (weights * (factor**2).sum(-1) + (weights - (lost**2).sum(-2)) * diagonal).sum(-1)
    return by_diagonal - _squares(lost, factor)


def _squares(left: Array, right: Array) -> Array:
    return (jnp.matmul(left, right, precision="highest") ** 2).sum((-2, -1))

"""Divergences between normal distributions over vectors."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob.core.derivatives import as_if
from jaxprob.distributions.combinators.independent import Independent
from jaxprob.distributions.continuous.normal import Normal
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.multivariate.covariance import invert_lower, solve_lower
from jaxprob.distributions.multivariate.low_rank_normal import LowRankMultivariateNormal, Whitening
from jaxprob.distributions.multivariate.multivariate_normal import MultivariateNormal
from jaxprob.distributions.multivariate.semidefinite_normal import SemidefiniteNormal
from jaxprob.special.logs import log_ratio


def is_gaussian(d: Distribution) -> bool:
    is_diagonal = isinstance(d, Independent) and type(d.base) is Normal and d.ndims == 1
    return is_diagonal or type(d) in (
        MultivariateNormal,
        SemidefiniteNormal,
        LowRankMultivariateNormal,
    )


def between_gaussians(p: Any, q: Any) -> Array:
    """Half of trace(S_q^-1 S_p) - n + gap^T S_q^-1 gap, and the log ratio of their volumes.

    What is of the order of 1 cancels within each coordinate, before the coordinates are summed.
    """
    (factor, diagonal), gap = _parts(p), p.mean() - q.mean()
    if isinstance(q, MultivariateNormal):  # a full matrix is formed only if q has one
        root = q.scale_tril
        white = solve_lower(root[..., None, :, :], factor.mT)
        traces = (white**2).sum(-2) + (invert_lower(root) ** 2).sum(-2) * diagonal
        squares = (solve_lower(root, gap) ** 2).sum(-1)
    else:
        whitening = _whitening(q)
        traces = whitening.precisions() * diagonal
        squares = (
            whitening.squares(factor.mT).sum(-1) + whitening.squares(gap[..., None, :])[..., 0]
        )
    (own, own_rest), (other, other_rest) = _volume(p), _volume(q)
    by_coordinate = (traces - 1) / 2 + log_ratio(other, own)
    result = by_coordinate.sum(-1) + (squares / 2 + (other_rest - own_rest))
    return as_if(result, jnp.maximum(result, 0))


def _parts(d: Any) -> tuple[Array, Array]:
    """W and D, where the covariance is W W^T + diag(D)."""
    if isinstance(d, MultivariateNormal):
        return d.scale_tril, jnp.zeros(d.event_shape, d._dtype)
    if isinstance(d, Independent):
        return jnp.zeros((*d.event_shape, 0), d._dtype), d.variance()
    return d.cov_factor, d.cov_diag * jnp.ones(d.event_shape, d._dtype)


def _whitening(d: Any) -> Whitening:
    return Whitening.of(*_parts(d), observed=True)


def _volume(d: Any) -> tuple[Array, Array | float]:
    """sqrt(det S), as a factor for each coordinate and the logarithm of one more."""
    if isinstance(d, MultivariateNormal):
        return jnp.diagonal(d.scale_tril, axis1=-2, axis2=-1), 0.0
    return jnp.sqrt(_parts(d)[1]), _whitening(d).log_stretch

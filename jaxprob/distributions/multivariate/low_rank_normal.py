"""A normal distribution whose covariance is diagonal plus low rank."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob import constraints
from jaxprob.core.arrays import Shape
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.core.strictness import lenient
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.multivariate.covariance import gram, require_fit, times_vectors
from jaxprob.random import variates
from jaxprob.special import triangular
from jaxprob.special.logs import LOG_SQRT_2PI


class Whitening(NamedTuple):
    """v^T (W W^T + D)^-1 v as the residual of a least-squares fit: a sum, and not a difference.

    The fit is of (D^-1/2 v, 0) by the columns of (D^-1/2 W, I). It goes through an orthonormal
    basis, since their products would lose the I beside one small element of D.
    """

    weights: Array  # D^-1/2, and 0 at a gap
    basis: Array  # of shape (..., rank, n + rank)
    log_stretch: Array  # log sqrt(det(W W^T + D) / det D)

    @classmethod
    def of(cls, factor: Array, diagonal: Array, observed: Any) -> "Whitening":
        weights = jnp.where(observed, jax.lax.rsqrt(diagonal), 0)
        rows, rank = (weights[..., None] * factor).mT, factor.shape[-1]
        identity = jnp.broadcast_to(jnp.eye(rank, dtype=rows.dtype), (*rows.shape[:-1], rank))
        basis, lengths = triangular.orthonormalize(jnp.concatenate([rows, identity], -1))
        return cls(weights, basis, jnp.log(lengths).sum(-1))

    def squares(self, rows: Array) -> Array:
        """The quadratic form of each row of a matrix."""
        white, size = self.weights[..., None, :] * rows, rows.shape[-1]
        own, rest = self.basis[..., None, :, :size], self.basis[..., None, :, size:]
        fit = times_vectors(own, white)
        residual = white - times_vectors(own.mT, fit)
        return (residual**2).sum(-1) + (times_vectors(rest.mT, fit) ** 2).sum(-1)

    def precisions(self) -> Array:
        """The diagonal of the inverse covariance."""
        size, rank = self.weights.shape[-1], self.basis.shape[-2]
        explained = (self.basis[..., :size] ** 2).sum(-2)
        # These sum to less than the rank, so few can be near 1, where the subtraction cancels.
        _, largest = jax.lax.top_k(jax.lax.stop_gradient(explained), min(2 * rank, size))
        units = jax.nn.one_hot(largest, size, dtype=explained.dtype)
        exact = (self.squares(units)[..., None] * units).sum(-2)
        return jnp.where(units.sum(-2) > 0, exact, self.weights**2 * (1 - explained))


class LowRankMultivariateNormal(Distribution):
    """A normal with the covariance W W^T + diag(D), which its density and draws never form.

    W is `cov_factor`, of shape `(..., n, rank)`. D is `cov_diag`. It and `loc` have the shape
    `(..., n)`, or are scalars. Time and memory are linear in n.

    >>> print(jp.LowRankMultivariateNormal(0, cov_factor=[[1], [2]], cov_diag=[1, 1]).variance())
    [2. 5.]
    """

    loc: Parameter = parameter(constraints.real, event_ndim=1)
    cov_factor: Parameter = parameter(constraints.real, event_ndim=2)
    cov_diag: Parameter = parameter(constraints.positive, event_ndim=1)
    support = constraints.real

    _by_element = ("loc",)
    _is_symmetric = True
    _may_be_scalar = ("loc", "cov_diag")

    @property
    def event_shape(self) -> Shape:
        return self.cov_factor.shape[-2:-1]

    @property
    @lenient
    def covariance_matrix(self) -> Array:
        identity = jnp.eye(self.event_shape[0], dtype=self.cov_diag.dtype)
        return gram(self.cov_factor) + self.cov_diag[..., None] * identity

    def log_prob(self, x: Any) -> Array:
        return self._score(x, np.ones(self.event_shape, bool))

    def marginal_log_prob(self, x: Any, observed: Any) -> Array:
        return self._score(x, observed)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        size, rank = self.cov_factor.shape[-2:]
        white = variates.normal(key, (*shape, *self.batch_shape, size + rank), self._dtype)
        shared = times_vectors(self.cov_factor, white[..., size:])
        return self.loc + jnp.sqrt(self.cov_diag) * white[..., :size] + shared

    def mean(self) -> Array:
        return self.loc

    def variance(self) -> Array:
        return (self.cov_factor**2).sum(-1) + self.cov_diag

    def mode(self) -> Array:
        return self.loc

    def entropy(self) -> Array:
        return self.event_shape[0] / 2 - self.log_prob(self.mean())

    def _score(self, x: Array, observed: Any) -> Array:
        whitening = Whitening.of(self.cov_factor, self.cov_diag, observed)
        scales = jnp.where(observed, jnp.log(self.cov_diag) / 2 + LOG_SQRT_2PI, 0).sum(-1)
        squares = whitening.squares(jnp.where(observed, x - self.loc, 0)[..., None, :])[..., 0]
        return -squares / 2 - whitening.log_stretch - scales

    def _check_structure(self) -> None:
        super()._check_structure()
        require_fit(self, "cov_factor's rows", "loc", "cov_diag")

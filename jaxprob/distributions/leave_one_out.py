"""The log density of each element of a joint value, given all its other known elements.

For a Gaussian with precision Q and g = Q (x - mean), element i has the variance 1 / Q[i, i] and
lies g[i] / Q[i, i] from its mean (Sundararajan and Keerthi, 2001).
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.distributions.continuous.student_t import StudentT
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.multivariate.covariance import invert_lower, times_vectors
from jaxprob.distributions.multivariate.gaussian_random_walk import GaussianRandomWalk
from jaxprob.distributions.multivariate.low_rank_normal import LowRankMultivariateNormal
from jaxprob.distributions.multivariate.multivariate_normal import MultivariateNormal
from jaxprob.distributions.multivariate.multivariate_student_t import MultivariateStudentT
from jaxprob.distributions.series import kalman
from jaxprob.distributions.series.hidden_markov import HiddenMarkov
from jaxprob.distributions.series.state_space import LinearGaussianSSM
from jaxprob.special import triangular
from jaxprob.special.logs import LOG_SQRT_2PI

SERIES = GaussianRandomWalk, HiddenMarkov, LinearGaussianSSM
VECTORS = LowRankMultivariateNormal, MultivariateNormal, MultivariateStudentT


def is_scored_by_element(d: Distribution, x: Array) -> bool:
    """Several vectors are rows, each of which is one observation. One vector holds them all."""
    return isinstance(d, SERIES) or (isinstance(d, VECTORS) and x.ndim == 1)


def log_prob_given_the_rest(d: Distribution, x: Array, known: Array) -> Array:
    """In the shape of x, or for a hidden Markov model one for each step. It is 0 at a gap."""
    return _given_the_rest(d, jnp.where(known, x, 0).astype(d._dtype), known)


@functools.singledispatch
def _given_the_rest(d: Distribution, x: Array, known: Array) -> Array:
    raise d._lacks("an element given the others")


@_given_the_rest.register
def _normal(d: MultivariateNormal, x: Array, known: Array) -> Array:
    inverse = invert_lower(d._factor_of_observed(known))
    white = times_vectors(inverse, jnp.where(known, x - d.loc, 0))
    return _gaussian(times_vectors(inverse.mT, white), (inverse**2).sum(-2), known)


@_given_the_rest.register
def _student(d: MultivariateStudentT, x: Array, known: Array) -> Array:
    """Buerkner, Gabry and Vehtari (2021)."""
    inverse = invert_lower(d._normal._factor_of_observed(known))
    white = times_vectors(inverse, jnp.where(known, x - d.loc, 0))
    pull, precision = times_vectors(inverse.mT, white), (inverse**2).sum(-2)
    distance_of_the_rest = jnp.maximum((white**2).sum() - pull**2 / precision, 0)
    df = d.df + known.sum() - 1
    scale = jnp.sqrt((d.df + distance_of_the_rest) / (df * precision))
    return jnp.where(known, StudentT(df, 0, scale).log_prob(pull / precision), 0)


@_given_the_rest.register
def _low_rank(d: LowRankMultivariateNormal, x: Array, known: Array) -> Array:
    """By Woodbury's identity."""
    weights = jnp.where(known, jax.lax.rsqrt(d.cov_diag), 0)
    rows = (weights[:, None] * d.cov_factor).mT
    root = triangular.triangularize(jnp.hstack([rows, jnp.eye(len(rows), dtype=rows.dtype)]))
    shared, white = triangular.solve(root, rows), weights * (x - d.loc)
    pull = weights * (white - times_vectors(shared.mT, times_vectors(shared, white)))
    return _gaussian(pull, weights**2 * (1 - (shared**2).sum(0)), known)


@_given_the_rest.register
def _walk(d: GaussianRandomWalk, x: Array, known: Array) -> Array:
    """Only the nearest known values on either side count, and the start at 0."""
    times, axis, end = jnp.arange(1, d.num_steps + 1), x.ndim - 1, d.num_steps + 1
    pads = [(0, 0)] * axis
    before = jax.lax.cummax(jnp.pad(jnp.where(known, times, 0), [*pads, (1, 0)]), axis)[..., :-1]
    later = jnp.pad(jnp.where(known, times, end), [*pads, (0, 1)], constant_values=end)
    after = jax.lax.cummin(later, axis, reverse=True)[..., 1:]
    padded, variance = jnp.pad(x, [*pads, (1, 1)]), d.scale[..., None] ** 2
    backward = 1 / (variance * (times - before))
    forward = jnp.where(after < end, 1 / (variance * (after - times)), 0)
    pull = backward * (x - jnp.take_along_axis(padded, before, -1))
    pull += forward * (x - jnp.take_along_axis(padded, after, -1))
    return _gaussian(pull, backward + forward, known)


@_given_the_rest.register
def _state_space(d: LinearGaussianSSM, x: Array, known: Array) -> Array:
    pull, precision = d._run(kalman.deletion_residuals, x, known)
    return _gaussian(pull.reshape(x.shape), precision.reshape(x.shape), known)


@_given_the_rest.register
def _hidden_markov(d: HiddenMarkov, x: Array, known: Array) -> Array:
    """The state given the other steps is predicted from the earlier and told by the later ones."""
    evidence, moves = d._evidence(x, known), d.transition.logits
    by_time = jnp.moveaxis(evidence, -2, 0)
    moves = jax.nn.log_softmax(moves)

    def forward(state: Array, now: Array) -> tuple[Array, Array]:
        ahead = jax.nn.logsumexp((state + now)[..., None] + moves, -2)
        return jax.nn.log_softmax(ahead), state

    def backward(later: Array, now: Array) -> tuple[Array, Array]:
        behind = jax.nn.logsumexp(moves + (later + now)[..., None, :], -1)
        return jax.nn.log_softmax(behind), later

    start = jnp.broadcast_to(d.initial.logits, by_time.shape[1:]).astype(by_time.dtype)
    earlier = jax.lax.scan(forward, start, by_time)[1]
    later = jax.lax.scan(backward, jnp.zeros_like(start), by_time, reverse=True)[1]
    return jnp.moveaxis(jax.nn.logsumexp(jax.nn.log_softmax(earlier + later) + by_time, -1), 0, -1)


def _gaussian(pull: Array, precision: Array, known: Array) -> Array:
    precision = jnp.where(known, precision, 1)
    return jnp.where(known, (jnp.log(precision) - pull**2 / precision) / 2 - LOG_SQRT_2PI, 0)

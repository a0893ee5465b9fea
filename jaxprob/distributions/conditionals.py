"""Drawing the rest of a value, given some of its elements."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.distributions.combinators.gaussian_copula import GaussianCopula
from jaxprob.distributions.combinators.independent import Independent
from jaxprob.distributions.combinators.masked import Masked
from jaxprob.distributions.combinators.mixture import Mixture
from jaxprob.distributions.combinators.transformed import Transformed
from jaxprob.distributions.continuous.gamma import Gamma
from jaxprob.distributions.discrete.categorical import Categorical
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.edges import finish_values, with_event_axes
from jaxprob.distributions.multivariate.covariance import solve_lower, times_vectors
from jaxprob.distributions.multivariate.gaussian_random_walk import GaussianRandomWalk
from jaxprob.distributions.multivariate.low_rank_normal import LowRankMultivariateNormal
from jaxprob.distributions.multivariate.matrix_normal import MatrixNormal
from jaxprob.distributions.multivariate.multivariate_normal import MultivariateNormal
from jaxprob.distributions.multivariate.multivariate_student_t import MultivariateStudentT
from jaxprob.distributions.series.hidden_markov import HiddenMarkov
from jaxprob.distributions.series.state_space import LinearGaussianSSM
from jaxprob.random import variates
from jaxprob.special import triangular


def draw_rest(d: Distribution, key: Array, x: Array, known: Array) -> Array:
    """x, with the elements that are not `known` drawn given those that are.

    `known` has x's shape, to which that of a draw broadcasts. What x holds elsewhere is ignored.
    """
    drawn = _given(d, key, jnp.where(known, x, 0), known)
    return jnp.where(known, x.astype(drawn.dtype), drawn)


def draw_like(d: Distribution, key: Array, x: Array) -> Array:
    """Independent draws in the shape of x."""
    batch = x.shape[: x.ndim - len(d.event_shape)]
    repeats = len(batch) - len(d.batch_shape)
    d = d if batch[repeats:] == d.batch_shape else d.broadcast_to(batch[repeats:])
    return d.sample(key, batch[:repeats])


@functools.singledispatch
def _given(d: Distribution, key: Array, x: Array, known: Array) -> Array:
    """Right where `known` is false. x is 0 there."""
    if d.event_shape:
        raise d._lacks("some of a value's elements given the others")
    return draw_like(d, key, x)


@_given.register
def _of_the_base(d: Independent | Masked, key: Array, x: Array, known: Array) -> Array:
    return _given(d.base, key, x, known)


@_given.register
def _transformed(d: Transformed, key: Array, x: Array, known: Array) -> Array:
    if d.bijector.event_ndim > 0 or not d.event_shape:
        return _given.dispatch(Distribution)(d, key, x, known)
    return d.bijector.forward(draw_rest(d.base, key, d.bijector.inverse(x), known))


@_given.register
def _mixture(d: Mixture, key: Array, x: Array, known: Array) -> Array:
    if not d.event_shape:
        return draw_like(d, key, x)
    ndim, keys = len(d.event_shape), iter(jax.random.split(key, 1 + len(d._components())))
    logits = d.weights.logits + d._log_probs(x, known)
    chosen = Categorical(logits=logits).sample(next(keys))
    if isinstance(d.components, Distribution):
        shape = (*logits.shape, *d.event_shape)
        x, known = (jnp.broadcast_to(jnp.expand_dims(a, -1 - ndim), shape) for a in (x, known))
    drawn = d._pick(d._stack(lambda part: _given(part, next(keys), x, known), ndim), chosen)
    return finish_values(drawn, with_event_axes(chosen >= 0, ndim), d._dtype)


@_given.register
def _normal(d: MultivariateNormal, key: Array, x: Array, known: Array) -> Array:
    return d.loc + _elliptical(d, None, key, x - d.loc, known)


@_given.register
def _student(d: MultivariateStudentT, key: Array, x: Array, known: Array) -> Array:
    return d.loc + _elliptical(d._normal, d.df, key, x - d.loc, known)


@_given.register
def _matrix_normal(d: MatrixNormal, key: Array, x: Array, known: Array) -> Array:
    size = math.prod(d.event_shape)
    flat = (a.reshape(*a.shape[:-2], size) for a in (x - d.loc, known))
    return d.loc + _elliptical(d._flattened, None, key, *flat).reshape(x.shape)


@_given.register
def _copula(d: GaussianCopula, key: Array, x: Array, known: Array) -> Array:
    return d._from_scores(draw_rest(d._normal, key, d._to_scores(x), known))


def _elliptical(
    d: MultivariateNormal, df: Array | None, key: Array, x: Array, known: Array
) -> Array:
    """With the known elements first, they fix the first of the noise, and the rest is free.

    One factor serves, and no covariance is found as a difference, which could come out indefinite.
    """
    order = jnp.argsort(~known, axis=-1, stable=True)
    x, known = (jnp.take_along_axis(a, order, -1) for a in (x, known))

    def in_order(matrix: Array) -> Array:
        matrix = jnp.broadcast_to(matrix, x.shape + x.shape[-1:])
        return jnp.take_along_axis(matrix, order[..., None], -2)

    if "covariance_matrix" in d._given():
        factor = triangular.cholesky(in_order(in_order(d.covariance_matrix).mT))
    else:
        factor = triangular.triangularize(in_order(d.scale_tril))
    fixed = jnp.where(known, solve_lower(factor, x), 0)
    normal_key, gamma_key = jax.random.split(key)
    free = variates.normal(normal_key, x.shape, fixed.dtype)
    if df is not None:
        precision = Gamma((df + known.sum(-1)) / 2, (df + (fixed**2).sum(-1)) / 2)
        free *= jax.lax.rsqrt(precision.sample(gamma_key))[..., None]
    drawn = times_vectors(factor, jnp.where(known, fixed, free))
    return jnp.take_along_axis(drawn, jnp.argsort(order, axis=-1), -1)


@_given.register
def _low_rank(d: LowRankMultivariateNormal, key: Array, x: Array, known: Array) -> Array:
    """The elements are independent given the factors, so those are drawn first."""
    weights = jnp.where(known, jax.lax.rsqrt(d.cov_diag), 0)
    rows, rank = (weights[..., None] * d.cov_factor).mT, d.cov_factor.shape[-1]
    identity = jnp.broadcast_to(jnp.eye(rank, dtype=rows.dtype), (*rows.shape[:-1], rank))
    root = triangular.triangularize(jnp.concatenate([rows, identity], -1))  # of their precision
    white = variates.normal(key, (*x.shape[:-1], x.shape[-1] + rank), rows.dtype)
    pulled = solve_lower(root, times_vectors(rows, weights * (x - d.loc))) + white[..., :rank]
    factors = triangular.solve(root, pulled[..., None], transposed=True)[..., 0]
    return d.loc + times_vectors(d.cov_factor, factors) + jnp.sqrt(d.cov_diag) * white[..., rank:]


@_given.register
def _walk(d: GaussianRandomWalk, key: Array, x: Array, known: Array) -> Array:
    """A free walk, and its misses at the known points joined by straight lines."""
    free, start, axis = draw_like(d, key, x), [(0, 0)] * (x.ndim - 1) + [(1, 0)], x.ndim - 1
    misses, times = jnp.pad(x - free, start), jnp.arange(1, d.num_steps + 1)
    before = jax.lax.cummax(jnp.where(known, times, 0), axis)
    after = jax.lax.cummin(jnp.where(known, times, d.num_steps + 1), axis, reverse=True)
    after = jnp.where(after > d.num_steps, before, after)
    first, last = (jnp.take_along_axis(misses, at, -1) for at in (before, after))
    share = ((times - before) / jnp.maximum(after - before, 1)).astype(free.dtype)
    return free + first + (last - first) * share


@_given.register
def _state_space(d: LinearGaussianSSM, key: Array, x: Array, known: Array) -> Array:
    path_key, noise_key = jax.random.split(key)
    states = d.sample_states(path_key, jnp.where(known, x, jnp.nan))
    signal = times_vectors(d.observation_matrix[..., None, :, :], states)
    if d.observation_noise is not None:
        errors, known = x.reshape(signal.shape) - signal, known.reshape(signal.shape)
        signal += draw_rest(d.observation_noise._with_batch_axis(-1), noise_key, errors, known)
    return signal.reshape(x.shape)


@_given.register
def _hidden_markov(d: HiddenMarkov, key: Array, x: Array, known: Array) -> Array:
    path_key, emission_key = jax.random.split(key)
    states = d.sample_states(path_key, jnp.where(known, x, jnp.nan))
    shape = (*states.shape, d.initial._num_classes, *d.emission.event_shape)
    x, known = (jnp.broadcast_to(jnp.expand_dims(a, states.ndim), shape) for a in (x, known))
    drawn = d._step._pick(_given(d._over_time(), emission_key, x, known), states)
    return finish_values(drawn, with_event_axes(states >= 0, len(d.emission.event_shape)), d._dtype)

"""The linear Gaussian state-space model."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob import constraints
from jaxprob.core.arrays import DType, Shape, broadcast_shapes, concretely
from jaxprob.core.inputs import as_count, as_floats
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.combinators.broadcasting import map_over_batch
from jaxprob.distributions.combinators.independent import Independent
from jaxprob.distributions.continuous.normal import Normal
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.multivariate.covariance import times_vectors
from jaxprob.distributions.multivariate.multivariate_normal import MultivariateNormal
from jaxprob.distributions.multivariate.semidefinite_normal import SemidefiniteNormal
from jaxprob.distributions.series import kalman
from jaxprob.distributions.series.series import Series
from jaxprob.distributions.series.square_roots import times


class LinearGaussianSSM(Series):
    """The series y[t] = H x[t] + v[t], where x[t + 1] = F x[t] + G w[t] and x[0] is `initial`.

    F is `transition_matrix`, of shape `(..., n, n)`, and H is `observation_matrix`, `(..., m, n)`.
    G is `noise_matrix`, `(..., n, q)`, by default the identity. Leading axes are batch, not time.
    The event shape is `(length, m)`, or `(length,)` if H is given as a vector or a number.

    `initial`, the `transition_noise` w and the `observation_noise` v are each a
    `MultivariateNormal`, or a `Normal` whose last axis, if it has one, runs over the coordinates.
    v may be `None`. The covariances of G w and of the states may be singular.

    >>> trend = jp.LinearGaussianSSM(
    ...     initial=jp.Normal(0, 100),
    ...     transition_matrix=[[1, 1], [0, 1]],
    ...     transition_noise=jp.Normal(0, 0.01),
    ...     noise_matrix=[[0], [1]],
    ...     observation_matrix=[1, 0],
    ...     observation_noise=jp.Normal(0, 0.1),
    ...     length=4,
    ... )
    >>> print(trend.forecast([1, 2, jnp.nan, 4], 2).mean().round(2))
    [5. 6.]
    """

    initial: Distribution
    transition_matrix: Parameter = parameter(constraints.real, event_ndim=2)
    transition_noise: Distribution
    observation_matrix: Parameter = parameter(constraints.real, event_ndim=2)
    observation_noise: Distribution | None
    length: int
    noise_matrix: Parameter = parameter(constraints.real, event_ndim=2, default=None)
    _observes_scalars: bool = False

    _is_symmetric = True

    def __post_init__(self) -> None:
        fields = vars(self)
        fields["length"] = as_count(self.length, "LinearGaussianSSM's length")
        matrices = as_floats(self._parameters(), _OWNER)
        fields.update((name, _as_matrix(array, name)) for name, array in matrices.items())
        size, states = self.observation_matrix.shape[-2:]
        is_vector = matrices["observation_matrix"].ndim < 2
        fields["_observes_scalars"] = is_vector or (self._observes_scalars and size == 1)
        self._check_matrices(states)
        shocks = states if self.noise_matrix is None else self.noise_matrix.shape[-1]
        for name, wanted in ("initial", states), ("transition_noise", shocks):
            fields[name] = _as_gaussian(fields[name], name, wanted)
        if self.observation_noise is not None:
            noise = _as_gaussian(self.observation_noise, "observation_noise", size)
            fields["observation_noise"] = noise
        super().__post_init__()

    @property
    def event_shape(self) -> Shape:
        size = self.observation_matrix.shape[-2]
        return (self.length,) if self._observes_scalars else (self.length, size)

    def log_prob(self, x: Any) -> Array:
        return self._run(kalman.log_likelihood, x, jnp.ones(self.event_shape, bool))

    def marginal_log_prob(self, x: Any, observed: Any) -> Array:
        return self._run(kalman.log_likelihood, x, observed)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        keys = jax.random.split(key, shape + self.batch_shape)

        def draw(system: kalman.System, key: Array) -> Array:
            return kalman.draw_series(system, key, self.length).reshape(self.event_shape)

        return map_over_batch(draw, (kalman.NDIMS, 0), self._system(self._dtype), keys)

    def mean(self) -> Array:
        return self._each_step().mean()

    def variance(self) -> Array:
        return self._each_step().variance()

    def mode(self) -> Array:
        return self.mean()

    def entropy(self) -> Array:
        system = self._system(self._dtype)
        nothing = jnp.zeros((self.length, system.view.shape[-2]), self._dtype)

        def entropy(system: kalman.System) -> Array:
            roots = kalman.run_filter(system, nothing, nothing == 0).root
            return Normal._unchecked(loc=nothing, scale=roots.diagonal(0, 1, 2)).entropy().sum()

        return map_over_batch(entropy, (kalman.NDIMS,), system)

    def _filter(self, y: Array, seen: Array) -> Distribution:
        return SemidefiniteNormal.of(*self._run(kalman.filtered, y, seen))

    def _smooth(self, y: Array, seen: Array) -> Distribution:
        return SemidefiniteNormal.of(*self._run(kalman.smoothed, y, seen))

    def _forecast(self, y: Array, seen: Array, steps: int) -> Distribution:
        mean, covariance = self._run(functools.partial(kalman.predicted, steps=steps), y, seen)
        if self._observes_scalars:
            return Normal._unchecked(loc=mean[..., 0], scale=jnp.sqrt(covariance[..., 0, 0]))
        return SemidefiniteNormal.of(mean, covariance)

    def _sample_states(self, y: Array, seen: Array, key: Array) -> Array:
        batch = broadcast_shapes(self.batch_shape, y.shape[: -len(self.event_shape)])
        return self._run(kalman.draw_states, y, seen, jax.random.split(key, batch))

    def _each_step(self) -> Distribution:
        """A forecast from no data at all."""
        nothing = jnp.zeros((0, *self.event_shape[1:]), self._dtype)
        return self._forecast(nothing, nothing == 0, self.length)

    def _run(self, f: Callable[..., Any], y: Array, seen: Array, *keys: Array) -> Any:
        if self._observes_scalars:
            y, seen = y[..., None], seen[..., None]
        ndims = kalman.NDIMS, 2, 2, *[0] * len(keys)
        return map_over_batch(f, ndims, self._system(y.dtype), y, seen, *keys)

    def _system(self, dtype: DType) -> kalman.System:
        noise, size = _moments(self.transition_noise), self.observation_matrix.shape[-2]
        if (spread := self.noise_matrix) is not None:
            noise = kalman.Gaussian(
                times_vectors(spread, noise.mean),
                times(spread, noise.covariance, spread.mT),
                times(spread, noise.factor),
            )
        if self.observation_noise is None:
            error = kalman.Gaussian(np.zeros(size), np.zeros((size, size)), np.zeros((size, 0)))
        else:
            error = _moments(self.observation_noise)
        parts = (
            _moments(self.initial),
            self.transition_matrix,
            noise,
            self.observation_matrix,
            error,
        )
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), kalman.System(*parts))

    def _check_matrices(self, states: int) -> None:
        found = self.transition_matrix.shape
        if found[-2:] != (states, states):
            raise ValueError(
                f"{_OWNER}transition_matrix has shape {found}, but must end in {(states, states)},"
                f" since observation_matrix has {states} columns, one for each state."
            )
        if self.noise_matrix is not None and (found := self.noise_matrix.shape)[-2] != states:
            raise ValueError(
                f"{_OWNER}noise_matrix has shape {found}, but must have {states} rows, one for each"
                " state."
            )


_OWNER = "LinearGaussianSSM's "


def _as_matrix(array: Array, name: str) -> Array:
    """A number is a matrix of one element. A vector is a row of H, or a column of G."""
    if array.ndim >= 2:
        return array
    with concretely(array):
        return array.reshape((-1, 1) if name == "noise_matrix" else (1, -1))


def _as_gaussian(d: Any, name: str, size: int) -> Distribution:
    """A `MultivariateNormal`, or an `Independent` of a `Normal`, over vectors of this size."""
    if isinstance(d, Normal):
        if d.batch_shape[-1:] in ((), (1,)):
            with concretely(d):
                d = d.broadcast_to((*d.batch_shape[:-1], size))
        d = Independent(d, 1)
    is_diagonal = isinstance(d, Independent) and isinstance(d.base, Normal)
    if not (is_diagonal or isinstance(d, MultivariateNormal)):
        raise TypeError(f"{_OWNER}{name} must be a Normal or a MultivariateNormal, not {d!r:.80}.")
    if d.event_shape != (size,):
        raise ValueError(
            f"{_OWNER}{name} draws vectors of shape {d.event_shape}, but the matrices call for"
            f" {(size,)}. A Normal's last axis runs over the coordinates, not over the batch."
        )
    return d


def _moments(d: Any) -> kalman.Gaussian:
    if isinstance(d, MultivariateNormal):
        mean, covariance, factor = d.loc, d.covariance_matrix, d.scale_tril
    else:
        mean, factor = (
            d.base.loc,
            d.base.scale[..., None] * jnp.eye(d.event_shape[0], dtype=d._dtype),
        )
        covariance = factor**2
    return kalman.Gaussian(
        jnp.broadcast_to(mean, mean.shape[:-1] + d.event_shape), covariance, factor
    )

"""From the sampler's coordinate u of one site to its noise, and back.

An effect is loc + scale * noise. If the rest of the density were a Gaussian in the effect, its
`GaussianSurrogate`, then given loc and scale the noise would be Gaussian too, and u is that noise
made standard. Without one u is the noise itself, the non-centred form. With a precise one, it is
the effect in units of its standard error, the centred form. Any surrogate gives a change of
variables, so a poor one costs time and never exactness.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import AnyArray, DType, Shape, to_device
from jaxprob.core.precision import every_digit
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.frames import LocationScale
from jaxprob.distributions.location_scale import frame_of, noise_log_prob
from jaxprob.distributions.multivariate.covariance import log_det_lower, solve_lower, times_vectors
from jaxprob.special import triangular
from jaxprob.targets.coordinates import GaussianSurrogate

LARGEST_CORRELATED = 256  # elements of an event. Each gradient factors a matrix of this size
_LARGEST_FULL = 8  # elements of a correlated effect, for which the precision is a whole matrix


class Placed(NamedTuple):
    frame: LocationScale
    noise: Array
    log_det: Array  # of the noise with respect to u, summed


class GradientSample(NamedTuple):
    """What one draw says of the surrogate."""

    effect: AnyArray
    width: AnyArray  # how far the effect moves with u
    pull: AnyArray  # the gradient of the rest of the density, times that width
    gradient: AnyArray  # of the whole density in u, if each element of u moves its own effect


@dataclasses.dataclass(frozen=True)
class Elementwise:
    def blank(self, shape: Shape, dtype: DType) -> GaussianSurrogate:
        """A unit precision keeps the first points near 0, where a model's own would be."""
        return GaussianSurrogate(
            np.zeros(shape, dtype), np.zeros(shape, dtype), np.ones(shape, dtype)
        )

    def frame(self, d: Distribution) -> LocationScale:
        return frame_of(d)

    def aligned(self, frame: LocationScale, noise: Array) -> LocationScale:
        """Of the noise's rank, so that the steps of a `site.scan` stack on the same axis."""
        return LocationScale(*(to_device(x, ndim=noise.ndim) for x in frame))

    def place(self, frame: LocationScale, surrogate: GaussianSurrogate, u: Array) -> Placed:
        mean, spread = self._given(frame, surrogate)
        return Placed(frame, mean + spread * u, jnp.log(spread).sum())

    def locate(self, frame: LocationScale, surrogate: GaussianSurrogate, noise: Array) -> Array:
        """The inverse of `place`."""
        mean, spread = self._given(frame, surrogate)
        return (noise - mean) / spread

    def effect(self, frame: LocationScale, noise: Array) -> Array:
        """On the model's unconstrained space."""
        return frame.loc + frame.scale * noise

    def log_scale(self, frame: LocationScale, noise: Array) -> Array:
        """The log determinant of the effect with respect to the noise."""
        return jnp.broadcast_to(jnp.log(jnp.abs(frame.scale)), noise.shape).sum()

    def noise_of(self, frame: LocationScale, effect: Array) -> tuple[LocationScale, Array]:
        return frame, (effect - frame.loc) / frame.scale

    def value(self, d: Distribution, frame: LocationScale, noise: Array) -> Array:
        return d.support.bijector().forward(self.effect(frame, noise))

    def log_prob(self, d: Distribution, noise: Array) -> Array:
        return noise_log_prob(d, noise)

    def sight(
        self, placed: Placed, surrogate: GaussianSurrogate, gradient: Array, score: Array
    ) -> GradientSample:
        """From the whole density's gradient in u, and that of the noise's own in the noise."""
        _, spread = self._given(placed.frame, surrogate)
        effect = self.effect(placed.frame, placed.noise)
        return GradientSample(
            effect, placed.frame.scale * spread, gradient - spread * score, gradient
        )

    def _given(self, frame: LocationScale, surrogate: GaussianSurrogate) -> tuple[Array, Array]:
        """The noise's mean and standard deviation, given the surrogate."""
        variance = 1 / (1 + frame.scale**2 * surrogate.precision)
        pull = surrogate.slope - surrogate.precision * (frame.loc - surrogate.centre)
        return variance * frame.scale * pull, jnp.sqrt(variance)


class Walk(Elementwise):
    """Each element's location is the one before it, along the last axis."""

    def place(self, frame: LocationScale, surrogate: GaussianSurrogate, u: Array) -> Placed:
        def step(last: Array, now: tuple[Array, GaussianSurrogate, Array]) -> tuple[Array, Array]:
            scale, own, u = now
            mean, spread = self._given(LocationScale(last, scale), own)
            return last + scale * (mean + spread * u), last

        parts = jnp.broadcast_to(frame.scale, u.shape), surrogate, u
        by_step = jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), parts)
        start = jnp.zeros(u.shape[:-1], jnp.result_type(frame.scale, u))
        loc = jnp.moveaxis(jax.lax.scan(step, start, by_step)[1], 0, -1)
        return super().place(LocationScale(loc, frame.scale), surrogate, u)

    def noise_of(self, frame: LocationScale, effect: Array) -> tuple[LocationScale, Array]:
        loc = jnp.concatenate([jnp.zeros_like(effect[..., :1]), effect[..., :-1]], -1)
        return super().noise_of(LocationScale(loc, frame.scale), effect)


class Correlated(Elementwise):
    """The scale is a lower triangular L, and the noise's precision is I + L^T precision L."""

    _largest_full: float = _LARGEST_FULL

    def blank(self, shape: Shape, dtype: DType) -> GaussianSurrogate:
        surrogate = super().blank(shape, dtype)
        if shape[-1] > self._largest_full:
            return surrogate
        identity = np.eye(shape[-1], dtype=dtype)
        return surrogate._replace(precision=surrogate.precision[..., None] * identity)

    def aligned(self, frame: LocationScale, noise: Array) -> LocationScale:
        scale = to_device(frame.scale, ndim=noise.ndim + 1)
        return LocationScale(to_device(frame.loc, ndim=noise.ndim), scale)

    def place(self, frame: LocationScale, surrogate: GaussianSurrogate, u: Array) -> Placed:
        root, pull = self._factor(frame, surrogate)
        noise = _solve(root, _solve(root, pull) + u, transposed=True)
        return Placed(frame, noise, -jnp.broadcast_to(log_det_lower(root), u.shape[:-1]).sum())

    def locate(self, frame: LocationScale, surrogate: GaussianSurrogate, noise: Array) -> Array:
        root, pull = self._factor(frame, surrogate)
        return _times(root.mT, noise) - _solve(root, pull)

    def effect(self, frame: LocationScale, noise: Array) -> Array:
        return frame.loc + _times(frame.scale, noise)

    def log_scale(self, frame: LocationScale, noise: Array) -> Array:
        return jnp.broadcast_to(log_det_lower(frame.scale), noise.shape[:-1]).sum()

    def noise_of(self, frame: LocationScale, effect: Array) -> tuple[LocationScale, Array]:
        return frame, solve_lower(frame.scale, effect - frame.loc)

    def sight(
        self, placed: Placed, surrogate: GaussianSurrogate, gradient: Array, score: Array
    ) -> GradientSample:
        root, _ = self._factor(placed.frame, surrogate)
        rest = self._per_effect(placed.frame, _times(root, gradient) - score)
        effect = self.effect(placed.frame, placed.noise)
        return GradientSample(effect, jnp.ones_like(rest), rest, None)

    def _per_effect(self, frame: LocationScale, gradient: Array) -> Array:
        """From a gradient in the noise."""
        return _solve(frame.scale, gradient, transposed=True)

    def _factor(self, frame: LocationScale, surrogate: GaussianSurrogate) -> tuple[Array, Array]:
        """A root of the noise's precision, and the surrogate's gradient in the noise at 0."""
        lower, precision, offset = frame.scale, surrogate.precision, frame.loc - surrogate.centre
        if precision.ndim > offset.ndim:
            pull, weighted = _times(precision, offset), _product(precision, lower)
        else:
            # Events that share a large L share their mean precision too, and so one factor.
            batch = (1,) * (precision.ndim + 1 - lower.ndim) + lower.shape[:-2]
            shared = tuple(axis for axis, size in enumerate(batch) if size == 1)
            precision = precision.mean(shared, keepdims=True)
            pull, weighted = precision * offset, precision[..., None] * lower
        return _root(_product(lower.mT, weighted)), _times(lower.mT, surrogate.slope - pull)


class Basis(Correlated):
    """Independent effects that the data sees only together, such as the weights of a spline."""

    _largest_full = np.inf
    aligned, effect = Elementwise.aligned, Elementwise.effect
    log_scale, noise_of = Elementwise.log_scale, Elementwise.noise_of

    def _per_effect(self, frame: LocationScale, gradient: Array) -> Array:
        return gradient / frame.scale

    def _factor(self, frame: LocationScale, surrogate: GaussianSurrogate) -> tuple[Array, Array]:
        scale = jnp.broadcast_to(frame.scale, surrogate.centre.shape)
        pull = surrogate.slope - _times(surrogate.precision, frame.loc - surrogate.centre)
        return _root(scale[..., None] * surrogate.precision * scale[..., None, :]), scale * pull


class Angle(Elementwise):
    """The circle is cut opposite the surrogate's centre, and not at pi. The noise is the angle."""

    def frame(self, d: Distribution) -> LocationScale:
        return LocationScale(jnp.zeros(()), jnp.ones(()))

    def place(self, frame: LocationScale, surrogate: GaussianSurrogate, u: Array) -> Placed:
        angle = wrap(surrogate.centre + np.pi * jnp.tanh(u / 2))
        return Placed(frame, angle, _log_turn(u))

    def locate(self, frame: LocationScale, surrogate: GaussianSurrogate, noise: Array) -> Array:
        return self.effect(frame, wrap(noise - surrogate.centre))

    def effect(self, frame: LocationScale, noise: Array) -> Array:
        most = 1 - jnp.finfo(noise.dtype).eps
        return 2 * jnp.arctanh(jnp.clip(noise / np.pi, -most, most))

    def log_scale(self, frame: LocationScale, noise: Array) -> Array:
        return -_log_turn(self.effect(frame, noise))

    def noise_of(self, frame: LocationScale, effect: Array) -> tuple[LocationScale, Array]:
        return frame, np.pi * jnp.tanh(effect / 2)

    def value(self, d: Distribution, frame: LocationScale, noise: Array) -> Array:
        return noise

    def log_prob(self, d: Distribution, noise: Array) -> Array:
        """Element by element, since a sum would tie together the discrete unknowns in d."""
        return d.log_prob(noise)

    def sight(
        self, placed: Placed, surrogate: GaussianSurrogate, gradient: Array, score: Array
    ) -> GradientSample:
        return GradientSample(placed.noise, jnp.ones_like(gradient), gradient, gradient)


def wrap(angle: AnyArray) -> AnyArray:
    return (angle - 2 * np.pi * (angle / (2 * np.pi)).round()).clip(-np.pi, np.pi)


def _log_turn(u: Array) -> Array:
    """The log determinant of pi tanh(u / 2)."""
    return jnp.sum(np.log(2 * np.pi).item() - jax.nn.softplus(u) - jax.nn.softplus(-u))


def _root(gain: Array) -> Array:
    """Of I + gain. Its diagonal grows by what rounding could take, so the factor always exists."""
    size = gain.shape[-1]
    margin = 4 * size * float(jnp.finfo(gain.dtype).eps)
    return triangular.cholesky(gain + np.eye(size, dtype=gain.dtype) * (1 + margin * gain))


def _times(matrix: Array, vectors: Array) -> Array:
    if matrix.shape[-1] > _LARGEST_FULL:
        return times_vectors(matrix, vectors)
    return (matrix * vectors[..., None, :]).sum(-1)  # which fuses, where a product is a call


def _product(a: Array, b: Array) -> Array:
    if a.shape[-1] > _LARGEST_FULL:
        return jnp.matmul(a, b, precision=every_digit())
    return (a[..., None] * b[..., None, :, :]).sum(-2)


def _solve(lower: Array, vectors: Array, transposed: bool = False) -> Array:
    if transposed:  # read backwards, an upper triangle is a lower one
        return _solve(lower.mT[..., ::-1, ::-1], vectors[..., ::-1])[..., ::-1]
    if lower.shape[:-1] != vectors.shape:
        return solve_lower(lower, vectors)
    return triangular.solve(lower, vectors[..., None])[..., 0]

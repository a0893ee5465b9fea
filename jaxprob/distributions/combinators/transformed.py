"""A change of variables."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob import constraints
from jaxprob.bijectors import Affine, Bijector
from jaxprob.bijectors._composition import require_bijector
from jaxprob.constraints._image import image
from jaxprob.core.arrays import Shape, is_traced
from jaxprob.core.parameters import sum_over_last
from jaxprob.distributions.combinators.broadcasting import sample_batch
from jaxprob.distributions.combinators.independent import Independent
from jaxprob.distributions.distribution import Distribution, require_distribution


class Transformed(Distribution):
    """The distribution of y = f(x) for x from `base`: p(y) = p_base(x) / |det df/dx|.

    The base must be continuous. The batch shapes of the two broadcast, and each batch element gets
    its own draw. A bijector of vectors takes the last batch axis of a scalar base as its event.

    >>> d = jp.Transformed(jp.Exponential(1), jp.bijectors.Affine(2, -1))
    >>> print(d.log_prob([1, 3]))
    [ -1. -inf]
    """

    base: Distribution
    bijector: Bijector

    @property
    def support(self) -> constraints.Constraint:
        return image(self.base.support, self.bijector)

    @property
    def event_shape(self) -> Shape:
        return self.bijector._forward_shape(self._joint_base().event_shape)

    @property
    def reparameterized(self) -> bool:
        return self.base.reparameterized

    def log_prob(self, x: Any) -> Array:
        source, log_det = self.bijector.inverse_and_log_det(x)
        return self._joint_base().log_prob(source) + self._per_event(log_det)

    def marginal_log_prob(self, x: Any, observed: Any) -> Array:
        if self.bijector.event_ndim > 0:
            return self.log_prob(x)
        source, log_det = self.bijector.inverse_and_log_det(x)
        log_det = self._per_event(jnp.where(observed, log_det, 0))
        return self.base.marginal_log_prob(source, observed) + log_det

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return self.sample_and_log_prob(key, shape)[0]

    def sample_and_log_prob(self, key: Any, shape: Any = ()) -> tuple[Array, Array]:
        source, log_prob = sample_batch(self._joint_base(), key, shape, self.batch_shape)
        x, log_det = self.bijector.forward_and_log_det(source)
        return x, log_prob - self._per_event(log_det)

    def log_cdf(self, x: Any) -> Array:
        return self._either_way(self.base.log_cdf, self.base.log_sf, self.bijector.inverse(x))

    def log_sf(self, x: Any) -> Array:
        return self._either_way(self.base.log_sf, self.base.log_cdf, self.bijector.inverse(x))

    def icdf(self, q: Any) -> Array:
        return self.bijector.forward(self._either_way(self.base.icdf, self.base.isf, q))

    def isf(self, q: Any) -> Array:
        return self.bijector.forward(self._either_way(self.base.isf, self.base.icdf, q))

    def mean(self) -> Array:
        return self._affine("mean").forward(self.base.mean())

    def variance(self) -> Array:
        return self._affine("variance").scale ** 2 * self.base.variance()

    def mode(self) -> Array:
        return self._affine("mode").forward(self.base.mode())

    def entropy(self) -> Array:
        anywhere = jnp.zeros(self.event_shape, self._dtype)
        log_det = self._affine("entropy").forward_and_log_det(anywhere)[1]
        return self.base.entropy() + self._per_event(log_det)

    @property
    def _gap_ndim(self) -> int:
        return len(self.event_shape) if self.bijector.event_ndim > 0 else self.base._gap_ndim

    def _affine(self, statistic: str) -> Affine:
        if not isinstance(self.bijector, Affine):
            raise self._lacks(f"{statistic}, unless its bijector is Affine")
        return self.bijector

    def _either_way(self, if_increasing: Any, if_decreasing: Any, x: Array) -> Array:
        fixed = jax.lax.stop_gradient(self)
        point = fixed.base.support._some_member(jnp.zeros((), x.dtype))
        _, slope = jax.jvp(fixed.bijector.forward, (point,), (jnp.ones_like(point),))
        return jnp.where(jnp.signbit(slope), if_decreasing(x), if_increasing(x))

    def _joint_base(self) -> Distribution:
        ndims = self._absorbed_axes()[0]
        return Independent._unchecked(base=self.base, ndims=ndims) if ndims else self.base

    def _per_event(self, log_det: Array) -> Array:
        return sum_over_last(log_det, self._absorbed_axes()[1])

    def _absorbed_axes(self) -> tuple[int, ...]:
        surplus = len(self.base.event_shape) - self.bijector.event_ndim
        return max(-surplus, 0), max(surplus, 0)

    def _check_structure(self) -> None:
        require_distribution(self.base, "Transformed's base")
        require_bijector(self.bijector, "Transformed's bijector")
        support, (from_base, from_bijector) = self.base.support, self._absorbed_axes()
        if support._has_atoms:
            raise ValueError(f"Transformed's base must be continuous, but a draw is {support}.")
        if from_base > len(self.base.batch_shape):
            raise ValueError(
                f"Transformed's bijector acts on {self.bijector.event_ndim} axes, but the base's"
                f" draws have the shape {self.base._draw_shape(())}."
            )
        event, own = self._joint_base().event_shape, self.bijector.batch_shape
        pairs = zip(own[::-1], event[:from_bijector][::-1], strict=False)
        if any(size not in (1, wanted) for size, wanted in pairs):
            raise ValueError(
                f"Transformed's bijector has parameters of shape {own}, which must broadcast to the"
                f" base's event shape, {event}."
            )
        if not support._has_volume and not support._is_same_as(self.bijector.domain):
            raise ValueError(
                f"Transformed's base draws {support}, and such a set has no volume for the bijector"
                " to change. Use a bijector whose domain is that set."
            )

    def _check_values(self) -> None:
        sets = self.base.support, self.bijector.domain
        if is_traced(sets):
            return
        with jax.ensure_compile_time_eval():
            (low, high), (least, most) = (map(np.asarray, s._bounds()) for s in sets)
        if np.any(low < least) or np.any(high > most):
            raise ValueError(
                f"Transformed's bijector needs values that are {sets[1]}, but the base's draws are"
                f" only known to be {sets[0]}."
            )

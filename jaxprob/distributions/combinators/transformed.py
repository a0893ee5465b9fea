"""A change of variables."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob import constraints
from jaxprob.bijectors import Bijector, Tanh
from jaxprob.bijectors._composition import require_bijector
from jaxprob.constraints._image import image
from jaxprob.constraints._intervals import Interval, IntervalWithAtoms
from jaxprob.core.arrays import Shape, is_traced
from jaxprob.core.parameters import all_over_last, sum_over_last
from jaxprob.distributions import atoms, intervals
from jaxprob.distributions.combinators import preimages
from jaxprob.distributions.combinators.broadcasting import sample_batch
from jaxprob.distributions.combinators.independent import Independent
from jaxprob.distributions.combinators.squashing import mean_log_slope_of_tanh
from jaxprob.distributions.continuous.normal import Normal
from jaxprob.distributions.distribution import Distribution, require_distribution
from jaxprob.distributions.intervals import Extremes
from jaxprob.distributions.multivariate.multivariate_normal import MultivariateNormal
from jaxprob.distributions.quadrature import Rule


class Transformed(Distribution):
    """The distribution of y = f(x) for x from `base`: p(y) = p_base(x) / |det df/dx|.

    The base must not be discrete. A point mass in it is moved, and keeps its mass. The batch shapes
    of the two broadcast, and each batch element gets its own draw. A bijector of vectors takes the
    last batch axis of a scalar base as its event.

    >>> d = jp.Transformed(jp.Exponential(1), jp.bijectors.Affine(2, -1))
    >>> print(d.log_prob([1, 3]))
    [ -1. -inf]
    """

    base: Distribution
    bijector: Bijector

    @property
    def support(self) -> constraints.Constraint:
        reached = image(self.base.support, self.bijector)
        if self.base.support._has_atoms:
            return IntervalWithAtoms.closed_between(*reached._bounds())
        return reached

    @property
    def event_shape(self) -> Shape:
        return self.bijector._forward_shape(self._joint_base().event_shape)

    @property
    def reparameterized(self) -> bool:
        return self.base.reparameterized

    def log_prob(self, x: Any) -> Array:
        source, log_det = preimages.of_value(self, x)
        return self._joint_base().log_prob(source) + self._per_event(log_det)

    def marginal_log_prob(self, x: Any, observed: Any) -> Array:
        if self.bijector.event_ndim > 0:
            return self.log_prob(x)
        source, log_det = preimages.of_value(self, x)
        log_det = self._per_event(jnp.where(observed, log_det, 0))
        return self.base.marginal_log_prob(source, observed) + log_det

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return self.sample_and_log_prob(key, shape)[0]

    def sample_and_log_prob(self, key: Any, shape: Any = ()) -> tuple[Array, Array]:
        source, log_prob = sample_batch(self._joint_base(), key, shape, self.batch_shape)
        x, log_det = self.bijector.forward_and_log_det(source)
        if self._has_atoms:
            on_atom = all_over_last(atoms.is_atom(self.base, source), self.bijector.event_ndim)
            log_det = jnp.where(on_atom, 0, log_det)
        return x, log_prob - self._per_event(log_det)

    def log_cdf(self, x: Any) -> Array:
        return self._either_way(
            self.base.log_cdf, self.base.log_sf, preimages.of_threshold(self, x)
        )

    def log_sf(self, x: Any) -> Array:
        return self._either_way(
            self.base.log_sf, self.base.log_cdf, preimages.of_threshold(self, x)
        )

    def log_prob_between(self, low: Any, high: Any) -> Array:
        if not self._is_piecewise:  # on this side, where a short interval has kept its width
            return intervals.log_prob_between(self, low, high)
        return self.base.log_prob_between(*preimages.of_interval(self, low, high))

    def icdf(self, q: Any) -> Array:
        return self.bijector.forward(self._either_way(self.base.icdf, self.base.isf, q))

    def isf(self, q: Any) -> Array:
        return self.bijector.forward(self._either_way(self.base.isf, self.base.icdf, q))

    def mean(self) -> Array:
        return self._affine("mean").forward(self.base._on_the_line().mean())

    def variance(self) -> Array:
        forward, spread = self._affine("variance").forward, self.base._on_the_line().variance()
        _, linear = jax.linearize(forward, jnp.zeros_like(spread))
        return linear(jnp.ones_like(spread)) * linear(spread)

    def median(self) -> Array:
        if self.event_shape == ():
            return self.icdf(0.5)
        # Where a cdf may stall or jump, a falling map would give the other end of the median.
        if self._is_piecewise or not (self.bijector._is_affine or self.bijector.event_ndim == 0):
            raise self._lacks("median")
        return self.bijector.forward(self.base.median())

    def mode(self) -> Array:
        return self._affine("mode").forward(self.base.mode())

    def entropy(self) -> Array:
        if (squashed := self._entropy_if_squashed()) is not None:
            return squashed
        base, bijector = self._joint_base(), self._affine("entropy")
        if self._has_atoms:  # of which only a single point has an entropy, and no scale changes it
            return base.entropy()
        log_det = bijector.forward_and_log_det(jnp.zeros(base.event_shape, self._dtype))[1]
        return base.entropy() + self._per_event(log_det)

    def _entropy_if_squashed(self) -> Array | None:
        """Of a normal through tanh and then any affine maps, as a policy's actions are."""
        first, *rest = getattr(self.bijector, "bijectors", ()) or [self.bijector]
        inner = self.base.base if isinstance(self.base, Independent) else self.base
        is_normal = isinstance(inner, Normal | MultivariateNormal)
        if not (is_normal and isinstance(first, Tanh) and all(step._is_affine for step in rest)):
            return None
        base = self._joint_base()
        lost = mean_log_slope_of_tanh(*jnp.broadcast_arrays(base.mean(), base.stddev()))
        # At 0 the slope of tanh is 1, which leaves the affine maps' own.
        log_det = self.bijector.forward_and_log_det(jnp.zeros(base.event_shape, self._dtype))[1]
        return (
            base.entropy() + sum_over_last(lost, len(base.event_shape)) + self._per_event(log_det)
        )

    @property
    def _has_atoms(self) -> bool:
        return self.base._has_atoms

    def _atoms(self) -> Array | None:
        places = self.base._atoms()
        return None if places is None else preimages.move_atoms(self, places)

    def _extremes(self, low: Array | float, high: Array | float) -> Extremes:
        if not self._is_piecewise:
            return super()._extremes(low, high)
        least, most = self.base._extremes(*preimages.of_closed_interval(self, low, high))
        reached = image(Interval.closed_between(least, most), self.bijector)
        return Extremes(*reached._bounds()).only_where(least <= most).within(low, high)

    def _quadrature(self, low: Array, high: Array) -> Rule | None:
        if not self._is_piecewise:
            return None
        rule = self.base._quadrature(*preimages.of_closed_interval(self, low, high))
        return rule and rule._replace(points=self.bijector.forward(rule.points))

    def _is_valid_where(self, observed: Array) -> Array:
        if self.bijector.event_ndim > 0:
            return super()._is_valid_where(observed)
        moves = jax.lax.stop_gradient(self.bijector)._is_valid() | ~observed
        return self.base._is_valid_where(observed) & all_over_last(moves, len(self.event_shape))

    @property
    def _gap_ndim(self) -> int:
        return len(self.event_shape) if self.bijector.event_ndim > 0 else self.base._gap_ndim

    def _affine(self, statistic: str) -> Bijector:
        if not self.bijector._is_affine:
            raise self._lacks(f"{statistic}, unless its bijector is Affine or a chain of such")
        return self.bijector

    def _either_way(self, if_increasing: Any, if_decreasing: Any, x: Array) -> Array:
        return jnp.where(self._falls(), if_decreasing(x), if_increasing(x))

    def _falls(self) -> Array:
        fixed = jax.lax.stop_gradient(self)
        point = fixed.base.support._some_member(jnp.zeros((), self._dtype))
        _, slope = jax.jvp(fixed.bijector.forward, (point,), (jnp.ones_like(point),))
        return jnp.signbit(slope)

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
        if support.is_discrete or (support._has_atoms and self.bijector.event_ndim > 0):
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

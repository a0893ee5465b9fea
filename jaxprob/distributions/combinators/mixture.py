"""Finite mixtures."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob import constraints
from jaxprob.constraints._discrete import WholeBetween
from jaxprob.constraints._intervals import Interval, IntervalWithAtoms
from jaxprob.core.arrays import Shape
from jaxprob.core.parameters import all_over_last, any_over_last
from jaxprob.core.strictness import lenient
from jaxprob.distributions import atoms, quadrature
from jaxprob.distributions.combinators.broadcasting import sample_batch
from jaxprob.distributions.combinators.truncated import rule_between
from jaxprob.distributions.discrete.categorical import Categorical
from jaxprob.distributions.distribution import Distribution, require_distribution
from jaxprob.distributions.edges import over_batch, precision
from jaxprob.distributions.guards import as_point
from jaxprob.distributions.intervals import Extremes
from jaxprob.distributions.quadrature import Rule
from jaxprob.special.logs import log1mexp


class Mixture(Distribution):
    """p(x) = sum_k w_k p_k(x), with the component summed out.

    `weights` is a `Categorical` over n classes. `components` is one distribution whose last batch
    axis has length n, or a list of n distributions with the same event shape, whose supports may
    differ. The remaining batch shapes broadcast. Draws carry no gradient for the weights. Where a
    component has a point mass, `log_prob` is the mass there, to which no density is added.

    >>> d = jp.Mixture(jp.Categorical(probs=[3, 1]), jp.Normal([0, 4], 1))
    >>> print(d.mean(), d.variance())
    1.0 4.0
    """

    weights: Categorical
    components: Distribution | Sequence[Distribution]

    reparameterized = False
    _is_piecewise = True

    def __post_init__(self) -> None:
        if isinstance(self.components, Sequence):
            vars(self)["components"] = tuple(self.components)
        super().__post_init__()

    @property
    def support(self) -> constraints.Constraint:
        """The components' support if they share it, or else an interval that holds them all."""
        first, *others = (part.support for part in self._components())
        is_mixed = self._has_atoms and not first.is_discrete
        if not is_mixed and all(first._is_same_as(other) for other in (first, *others)):
            return first
        if first.is_discrete and not jax.tree.leaves((first, others)):
            lows, highs = zip(*(support._bounds() for support in (first, *others)), strict=True)
            return constraints.integer_interval(min(lows), max(highs))
        ndim = len(self.event_shape)

        def bound(which: int) -> Array:
            def of_part(part: Distribution) -> Array:
                return jnp.broadcast_to(1.0 * part.support._bounds()[which], part._draw_shape(()))

            return self._stack(of_part, ndim)

        low, high = bound(0).min(-1 - ndim), bound(1).max(-1 - ndim)
        if first.is_discrete:
            return WholeBetween._unchecked(low=low, high=high)
        return (IntervalWithAtoms if is_mixed else Interval)._unchecked(
            closed=True, low=low, high=high
        )

    @property
    def event_shape(self) -> Shape:
        return self._components()[0].event_shape

    def log_prob(self, x: Any) -> Array:
        return self.weights._log_average(self._log_probs(x))

    def marginal_log_prob(self, x: Any, observed: Any) -> Array:
        return self.weights._log_average(self._log_probs(x, observed))

    def sample(self, key: Any, shape: Any = ()) -> Array:
        keys = iter(jax.random.split(key, 1 + len(self._components())))
        batch, ndim = self.batch_shape, len(self.event_shape)
        chosen, _ = sample_batch(self.weights, next(keys), shape, batch)
        if isinstance(self.components, Distribution):
            batch += (self.weights._num_classes,)
        draws = self._stack(lambda part: sample_batch(part, next(keys), shape, batch)[0], ndim)
        return self._pick(draws, chosen)

    @lenient
    def posterior(self, x: Any) -> Categorical:
        """Which component each event came from: P[k | x] = w_k p_k(x) / p(x).

        Its batch shape is that of `log_prob(x)`. Where p(x) is 0 its probabilities are NaN.

        >>> d = jp.Mixture(jp.Categorical(probs=[3, 1]), jp.Normal([0, 4], 1))
        >>> print(f"{d.posterior(2).probs[0]:.3f}")
        0.750
        """
        return _posterior(self, as_point(self, x, "x", precision(self, x)))

    def log_cdf(self, x: Any) -> Array:
        return self._log_tail("log_cdf", "log_sf", x)

    def log_sf(self, x: Any) -> Array:
        return self._log_tail("log_sf", "log_cdf", x)

    def log_prob_between(self, low: Any, high: Any) -> Array:
        return self._log_average("log_prob_between", low, high)

    def mean(self) -> Array:
        return self._average(
            self._stack(lambda part: part._on_the_line().mean(), len(self.event_shape))
        )

    def variance(self) -> Array:
        ndim = len(self.event_shape)
        means = self._stack(lambda part: part._on_the_line().mean(), ndim)
        spreads = self._stack(lambda part: part._on_the_line().variance(), ndim)
        gaps = means - jnp.expand_dims(self.mean(), -1 - ndim)
        unbounded = jnp.isinf(self._average(spreads, keepdims=True))  # the gaps may then be NaN
        return self._average(spreads + jnp.where(unbounded, 0, gaps) ** 2)

    @property
    def _gap_ndim(self) -> int:
        return max(part._gap_ndim for part in self._components())

    def _is_valid_where(self, observed: Array) -> Array:
        components = self._each(lambda part, seen: part._is_valid_where(seen), observed)
        unused = ~any_over_last(observed, len(self.event_shape))
        return all_over_last(components, 1) & (self.weights._is_valid() | unused)

    @property
    def _has_atoms(self) -> bool:
        return any(part._has_atoms for part in self._components())

    def _atoms(self) -> Array | None:
        places = atoms.join(part._atoms() for part in self._components())
        if places is None or not isinstance(self.components, Distribution):
            return places
        places = jnp.broadcast_to(places, self.components._draw_shape(()) + places.shape[-1:])
        places = jnp.moveaxis(places, len(self.components.batch_shape) - 1, -1)
        return places.reshape(*places.shape[:-2], -1)

    def _extremes(self, low: Array | float, high: Array | float) -> Extremes:
        def of_part(part: Distribution, low: Array, high: Array) -> Array:
            ends = (over_batch(part, end) for end in part._extremes(low, high))
            return jnp.stack(jnp.broadcast_arrays(*ends))

        bounds = jnp.broadcast_arrays(*(over_batch(self, jnp.asarray(x)) for x in (low, high)))
        least, most = self._each(of_part, *bounds)
        return Extremes(least, most).only_where(self.weights.logits > -jnp.inf).over_last()

    def _quadrature(self, low: Array, high: Array) -> Rule:
        """Each component has its own rule, so that none has to leap from peak to peak."""
        low, high = jnp.broadcast_arrays(over_batch(self, low), high)
        logits = self.weights.logits
        if not isinstance(self.components, Distribution):
            rules = enumerate(rule_between(part, low, high) for part in self.components)
            return quadrature.join(
                r._replace(log_weights=r.log_weights + logits[..., k]) for k, r in rules
            )
        rule = rule_between(self.components, low[..., None], high[..., None])
        by_class = (jnp.moveaxis(x, -1, 0) for x in (rule.points, rule.log_weights + logits))
        points, log_weights = (x.reshape(-1, *x.shape[2:]) for x in by_class)
        return Rule(points, log_weights, np.tile(rule.signs, self.weights._num_classes))

    def _components(self) -> Sequence[Distribution]:
        return (self.components,) if isinstance(self.components, Distribution) else self.components

    def _stack(self, f: Callable[[Distribution], Array], event_ndim: int = 0) -> Array:
        """`f` of each component, along an axis that comes just before `event_ndim` others."""
        if isinstance(self.components, Distribution):
            return f(self.components)
        return jnp.stack(jnp.broadcast_arrays(*map(f, self.components)), -1 - event_ndim)

    def _pick(self, stacked: Array, chosen: Array) -> Array:
        ndim = len(self.event_shape)
        index = chosen.reshape(chosen.shape + (1,) * (1 + ndim))
        return jnp.take_along_axis(stacked, index, -1 - ndim).squeeze(-1 - ndim)

    def _each(self, f: Callable[..., Array], *points: Array) -> Array:
        """`f(component, *points)`, with the components on the last axis."""
        if isinstance(self.components, Distribution):
            points = tuple(jnp.expand_dims(x, -1 - len(self.event_shape)) for x in points)
        return self._stack(lambda part: f(part, *points))

    def _log_probs(self, x: Array, *observed: Array) -> Array:
        """Each component's, on one measure: no density counts where another has a mass."""
        method = "marginal_log_prob" if observed else "log_prob"
        log_probs = self._each(lambda part, *points: getattr(part, method)(*points), x, *observed)
        if self._components()[0].support.is_discrete or not self._has_atoms:
            return log_probs
        return atoms.prevailing(log_probs, self._each(atoms.count_atoms, x, *observed))

    def _log_average(self, method: str, *points: Array) -> Array:
        return self.weights._log_average(
            self._each(lambda part, *x: getattr(part, method)(*x), *points)
        )

    def _log_tail(self, tail: str, opposite: str, x: Array) -> Array:
        """Near 1, a tail's logarithm is accurate only as the complement of the other tail."""
        direct, other = self._log_average(tail, x), self._log_average(opposite, x)
        return jnp.where(direct < other, direct, log1mexp(jnp.where(direct < other, -1, other)))

    def _average(self, values: Array, keepdims: bool = False) -> Array:
        """The weighted mean over components. One of weight 0 may lack the moment."""
        ndim = len(self.event_shape)
        probs = self.weights.probs[(..., *[None] * ndim)]
        values = jnp.where((probs == 0) & ~jnp.isfinite(values), 0, values)
        return (probs * values).sum(-1 - ndim, keepdims=keepdims)

    def _absorbed_axes(self) -> tuple[int, ...]:
        if isinstance(self.components, Distribution):
            return 0, 1
        return super()._absorbed_axes()

    def _check_structure(self) -> None:
        if not isinstance(self.weights, Categorical):
            raise TypeError(
                f"Mixture's weights must be a jp.Categorical(probs=...), not {self.weights!r:.80}."
            )
        listed = isinstance(self.components, tuple)
        parts = self._components() if listed else (self.components,)
        for part in parts:
            require_distribution(part, "Mixture's components")
        found = (len(parts),) if listed else self._components()[0].batch_shape[-1:]
        if found != (self.weights._num_classes,):
            raise ValueError(
                f"Mixture's components must number {self.weights._num_classes} like its weights, in"
                f" a list or on the last batch axis, but there are {found[0] if found else 1}."
            )
        first, *others = self._components()
        for other in others:
            if not _share_a_measure(first, other):
                raise ValueError(
                    "Mixture's components must have one event shape, and be all discrete or all"
                    f" continuous, but one draws shape {first.event_shape}, {first.support}, and"
                    f" another draws shape {other.event_shape}, {other.support}."
                )


@jax.jit
def _posterior(d: Mixture, x: Array) -> Categorical:
    return Categorical(logits=d.weights.logits + d._log_probs(x))


def _share_a_measure(a: Distribution, b: Distribution) -> bool:
    """Whether their densities can be added: both are over whole numbers, or both over a volume."""
    alike = a.support.is_discrete == b.support.is_discrete
    comparable = a.support._is_same_as(b.support) or (
        a.support._has_volume and b.support._has_volume
    )
    return a.event_shape == b.event_shape and alike and comparable

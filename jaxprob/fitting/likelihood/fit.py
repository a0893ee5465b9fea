"""Maximum likelihood for a distribution."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob import constraints
from jaxprob.core.arrays import is_traced, to_device, working_dtype
from jaxprob.core.inputs import as_count, as_float, as_names
from jaxprob.core.parameters import require_member
from jaxprob.core.pytree import Pytree
from jaxprob.core.strictness import lenient
from jaxprob.distributions import edges
from jaxprob.distributions.distribution import Distribution, require_distribution
from jaxprob.distributions.guards import as_point
from jaxprob.fitting.likelihood.guess import guess
from jaxprob.fitting.likelihood.parameters import from_unconstrained, map_free, to_unconstrained
from jaxprob.fitting.minimizing.minimize import Minimum, Optimizer, best_of, check_optimizer
from jaxprob.fitting.minimizing.verdict import Maximised
from jaxprob.models.observations import Censoring, Imputed, Missing, Observation, as_observation
from jaxprob.tracing.staging import call_traced


class Fit(Maximised, Pytree):
    """What `jp.fit` returns.

    Attributes:
        distribution: The fitted one.
        log_likelihood: The weighted sum of the data's log densities under it.
        converged: Whether that is a maximum. If not, `warnings` says why.
    """

    distribution: Any
    log_likelihood: Array
    converged: Array
    _minimum: Minimum

    _goal = "likelihood"

    def _as_init(self, key: Array, num_chains: int) -> Any:
        """For a model whose sites are named like the parameters."""
        values: dict[str, Array] = {}
        map_free(self.distribution, lambda path, value, _: values.setdefault(path, value))
        return {path: values[path] for path in self._minimum.params}


@lenient
def fit(
    distribution: Any,
    data: Any,
    *,
    weights: Any = None,
    fixed: Any = (),
    optimizer: Any = None,
    max_steps: int = 5000,
) -> Fit:
    """Maximise sum(weights * log p(data)) over the parameters of `distribution`.

    It starts from `distribution` and also from values on the data's own scale, and keeps the
    better result. A fit that fails says so in `converged` and `warnings`.

    Args:
        distribution: Any family or combinator. A parameter's axes of size 1 stay shared.
        data: Values of shape `(..., *batch_shape, *event_shape)`, or `jp.missing` or `jp.censored`
            of such.
        weights: Non-negative, one for each row or for each event. Those of weight 0 are ignored.
        fixed: Dotted paths of parameters to keep, such as `"base.scale"`. Counts, masks and the
            bounds of `Truncated` and `Censored` are always kept.
        optimizer: From optax, for the parameters of `jp.to_unconstrained`. By default L-BFGS.
        max_steps: The most steps that it takes from each start.

    >>> print(f"{jp.fit(jp.Exponential(), [1, 2, 9]).distribution.rate:.3f}")
    0.250
    """
    require_distribution(distribution, "The first argument of fit")
    check_optimizer(optimizer)
    max_steps, observation = as_count(max_steps, "max_steps"), as_observation("data", data)
    if isinstance(observation, Imputed):
        raise TypeError("fit cannot impute. Pass jp.missing(data) to leave the gaps out.")
    dtype = working_dtype(edges.precision(distribution, observation.values))
    values = to_device(as_point(distribution, observation.values, "data", dtype), dtype)
    observation = observation._with(values=values)
    weights = _read_weights(weights, distribution, values)
    fixed = as_names(fixed)
    _check_data(distribution, observation, weights, fixed)

    def run(start: Distribution, observation: Observation, weights: Array) -> Fit:
        return _fit(edges.promote(start, dtype), observation, weights, fixed, optimizer, max_steps)

    return call_traced(run, distribution, observation, weights)._announced()


def _fit(
    start: Distribution,
    data: Observation,
    weights: Array,
    fixed: tuple[str, ...],
    optimizer: Optimizer | None,
    max_steps: int,
) -> Fit:
    used = edges.with_event_axes(weights > 0, len(start.event_shape)) & ~jnp.isnan(data.values)
    start, ends = _close_in(start, data, used, fixed)
    params = to_unconstrained(start, fixed=(*fixed, *ends))

    def terms(params: dict[str, Array]) -> Array:
        d = from_unconstrained(start, params)
        return jnp.where(weights > 0, weights * data.log_prob(d, data.values), 0)

    def loss(params: dict[str, Array]) -> Array:
        return -terms(params).sum() / weights.sum()

    if params:
        other = guess(start, params, jnp.broadcast_to(data.values, used.shape), used, terms)
        starts = jax.tree.map(lambda *both: jnp.stack(both), params, other)
        minimum = best_of(loss, starts, optimizer, max_steps)
    else:
        minimum = Minimum({}, loss({}), jnp.asarray(True), {}, {})
    total = -minimum.loss * weights.sum()
    return Fit(from_unconstrained(start, minimum.params), total, minimum.converged, minimum)


def _close_in(
    d: Distribution, data: Observation, used: Array, fixed: tuple[str, ...]
) -> tuple[Distribution, list[str]]:
    """Put the parameters that are ends of the support on the extremes of the data."""
    sides = (data.left, data.right) if isinstance(data, Censoring) else (None, None)
    ends = {}
    for name, sign, censored, opposite in zip(
        d._fitted_ends, (1, -1), sides, sides[::-1], strict=True
    ):
        if name is not None and name not in fixed and censored is None:
            shape = (1,) * (used.ndim - getattr(d, name).ndim) + getattr(d, name).shape
            shared = tuple(axis for axis, size in enumerate(shape) if size == 1)
            values = jnp.where(
                used if opposite is None else used & ~opposite, sign * data.values, jnp.inf
            )
            ends[name] = sign * values.min(shared).reshape(getattr(d, name).shape)
    return d._with(**ends), list(ends)


def _read_weights(weights: Any, d: Distribution, x: Array) -> Array:
    """One for each event."""
    shape = np.broadcast_shapes(x.shape[: x.ndim - len(d.event_shape)], d.batch_shape)
    array = to_device(as_float(1 if weights is None else weights, "weights"), x.dtype)
    require_member("weights", array, constraints.nonnegative)
    if array.shape != shape[: array.ndim]:
        raise ValueError(
            f"weights has shape {array.shape}, but must have one for each row of the data, or for"
            f" each event: {shape[:1]} or {shape}."
        )
    xp = jnp if is_traced(array) else np
    return to_device(xp.broadcast_to(xp.asarray(array).T, shape[::-1]).T)


def _check_data(d: Distribution, data: Observation, weights: Array, fixed: tuple[str, ...]) -> None:
    name = type(d).__name__
    if weights.size == 0:
        raise ValueError(f"data is empty, so it says nothing about {name}'s parameters.")
    if is_traced(data, weights):
        return
    values = np.asarray(data.exact_values)
    used = (np.asarray(weights) > 0)[(..., *[None] * len(d.event_shape))]
    if not (used & ~np.isnan(values if isinstance(data, Missing) else 0 * used)).any():
        raise ValueError(f"data is all gaps or has no weight, so it says nothing about {name}.")

    def check_support() -> None:
        """A support that moves with the parameters comes out traced, and is not checked."""
        moving = from_unconstrained(d, jax.tree.map(jnp.copy, to_unconstrained(d, fixed=fixed)))
        why, kept = f" (the support of {name})", np.where(used, values, np.nan)
        if d._masked_out is None:
            require_member("data", kept, moving.support, why, allow_gaps=True)

    jax.eval_shape(check_support)

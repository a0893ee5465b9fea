"""Maximum likelihood for a distribution."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob import constraints
from jaxprob.core.arrays import (
    AnyArray,
    all_to_device,
    is_inside_trace,
    is_traced,
    to_device,
    working_dtype,
)
from jaxprob.core.display import warn
from jaxprob.core.inputs import as_count, as_float, as_key, as_names
from jaxprob.core.parameters import require_member
from jaxprob.core.progress import Bar
from jaxprob.core.pytree import Pytree
from jaxprob.core.sharding import apart_from_the_current_mesh, with_automatic_axes
from jaxprob.core.strictness import lenient
from jaxprob.distributions import edges
from jaxprob.distributions.distribution import Distribution, require_distribution
from jaxprob.distributions.flows.flow import Flow
from jaxprob.distributions.guards import as_point
from jaxprob.fitting.likelihood import exact, networks
from jaxprob.fitting.likelihood.guess import guess
from jaxprob.fitting.likelihood.parameters import from_unconstrained, map_free, to_unconstrained
from jaxprob.fitting.likelihood.sample import Sample, is_lost
from jaxprob.fitting.minimizing.landscape import Landscape, Params
from jaxprob.fitting.minimizing.minimize import Minimum, best_of
from jaxprob.fitting.minimizing.optimizers import check_optimizer
from jaxprob.fitting.minimizing.probing import look_around
from jaxprob.fitting.minimizing.verdict import Maximised
from jaxprob.models.data.alignment import require_same_order
from jaxprob.models.data.tags import index_of
from jaxprob.models.observations import Imputed, Missing, Observation, as_observation
from jaxprob.tracing.staging import call_traced

_BATCH_SIZE = 256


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


class MinibatchFit(Fit):
    """What `jp.fit` returns from minibatches. `converged` means that it stopped by itself.

    Attributes:
        held_out_history: The mean log density of the rows that were held out, at the start and at
            each check. The fit is that of the highest. Under `jit` the last one fills the rest.
        num_steps: How many steps were taken.
    """

    held_out_history: Array
    num_steps: Array
    _faults: networks.Faults

    @classmethod
    def _of(cls, outcome: networks.Outcome) -> "MinibatchFit":
        arrays = {
            "log_likelihood": outcome.log_likelihood,
            "converged": ~outcome.faults.any(),
            "held_out_history": outcome.history,
            "num_steps": outcome.steps,
            "_faults": outcome.faults,
        }
        distribution = outcome.distribution
        return cls._unchecked(distribution=distribution, _minimum=None, **all_to_device(arrays))

    def _as_init(self, key: Array, num_chains: int) -> Any:
        raise TypeError("A fit on minibatches is no init. Pass draws of its distribution.")

    def _findings(self) -> Any:
        return self._faults

    def _problems(self, findings: Any) -> Iterator[str]:
        return findings.in_words()


@lenient
@apart_from_the_current_mesh()
def fit(
    distribution: Any,
    data: Any,
    *,
    weights: Any = None,
    fixed: Any = (),
    optimizer: Any = None,
    max_steps: int = 5000,
    context: Any = None,
    key: Any = None,
    batch_size: int | None = None,
    holdout: float = 0.1,
    progress: bool | None = None,
) -> Fit:
    """Maximise sum(weights * log p(data)) over the parameters of `distribution`.

    A closed form is used where one is known. Otherwise it starts from `distribution` and also from
    values on the data's own scale, and keeps the better result. A fit that fails says so in
    `converged` and `warnings`.

    A flow is trained on minibatches instead, and so is anything else that holds networks if there
    is a `key`, or that has a `context`. Some rows are held out, and the result has the parameters
    under which those were most likely.

    Args:
        distribution: Any family or combinator. A parameter's axes of size 1 stay shared.
        data: Values of shape `(..., *batch_shape, *event_shape)`, or `jp.missing` or `jp.censored`
            of such.
        weights: Non-negative, one for each row or for each event. Those of weight 0 are ignored.
        fixed: Dotted paths of parameters to keep, such as `"base.scale"`. Counts, masks and the
            bounds of `Truncated` and `Censored` are always kept.
        optimizer: From optax, for the parameters of `jp.to_unconstrained`. By default L-BFGS,
            or Adam on minibatches.
        max_steps: The most steps that it takes from each start.
        context: One row for each row of the data, for `distribution.given(context)`.
        key: A JAX random key, which shuffles the rows.
        batch_size: Rows for each step. By default 256.
        holdout: The share of the rows that is held out, up to 10,000 of them. With 0, the rows
            that train the fit also judge it.
        progress: Whether minibatches show a progress bar. By default, in a terminal or a notebook.

    >>> print(f"{jp.fit(jp.Exponential(), [1, 2, 9]).distribution.rate:.3f}")
    0.250
    """
    require_distribution(distribution, "The first argument of fit")
    check_optimizer(optimizer)
    distribution, data, weights = with_automatic_axes((distribution, data, weights))
    max_steps, fixed = as_count(max_steps, "max_steps"), as_names(fixed)
    rows_per_step = _BATCH_SIZE if batch_size is None else as_count(batch_size, "batch_size")
    if _takes_minibatches(distribution, context, key, batch_size):
        options = networks.Options(as_key(key), rows_per_step, holdout, fixed, optimizer, max_steps)
        context = with_automatic_axes(context)
        with Bar(False if is_inside_trace() else progress) as bar, np.errstate(all="ignore"):
            outcome = networks.train(distribution, data, context, weights, options, bar)
            return MinibatchFit._of(outcome)._announced()
    observation = as_observation("data", data)
    require_same_order([("weights", index_of(weights)), ("data", observation._tags.index)])
    if isinstance(observation, Imputed):
        raise TypeError("fit cannot impute. Pass jp.missing(data) to leave the gaps out.")
    dtype = working_dtype(edges.precision(distribution, observation.values))
    values = to_device(as_point(distribution, observation.values, "data", dtype), dtype)
    observation = observation._with(values=values)
    weights = _read_weights(weights, distribution, values)
    _check_data(distribution, observation, weights, fixed)

    def promoted(sample: Sample) -> Sample:
        return sample._replace(start=edges.promote(sample.start, dtype))

    sample = Sample(distribution, observation, weights)
    if optimizer is None and not fixed and exact.has_closed_form(distribution, observation):
        return call_traced(lambda sample: _solve(promoted(sample)), sample)._announced()
    sample, starts = call_traced(lambda sample: _find_starts(promoted(sample), fixed), sample)
    if not starts:
        return call_traced(_score_as_it_is, sample)._announced()
    landscape = Landscape(Sample.loss, sample, starts)
    minimum = best_of(landscape, starts, optimizer, max_steps)
    # A family may have more parameters than it needs, and all on their ridge are one distribution.
    minimum = minimum._replace(ridge=None, collapsed=_has_collapsed(landscape, minimum))
    return call_traced(_conclude, sample.start, sample.weights, minimum)._announced()


def _takes_minibatches(d: Distribution, context: Any, key: Any, batch_size: int | None) -> bool:
    has_networks = networks.holds_networks(d)
    if isinstance(d, Flow) or context is not None or (has_networks and batch_size is not None):
        if key is None:
            raise TypeError(
                f"This {type(d).__name__} is fitted on minibatches, so fit needs key= to shuffle"
                " the rows, such as key=jax.random.key(0)."
            )
        return True
    if batch_size is not None:
        warn(
            f"batch_size={batch_size} is ignored, as {type(d).__name__} holds no network. It is"
            " fitted exactly, to all the rows."
        )
    return has_networks and key is not None


def _solve(sample: Sample) -> Fit:
    found, minimum = exact.solve(sample)
    return Fit(found, -minimum.loss * sample.weights.sum(), minimum.converged, minimum)


def _find_starts(sample: Sample, fixed: tuple[str, ...]) -> tuple[Sample, Params]:
    """The user's parameters and a guess, stacked."""
    sample, ends = sample.closed_in(fixed)
    params, used = to_unconstrained(sample.start, fixed=(*fixed, *ends)), sample.used
    if not params:
        return sample, {}
    values = jnp.broadcast_to(sample.data.values, used.shape)
    other = guess(sample.start, params, values, used, sample.terms)
    return sample, jax.tree.map(lambda *both: jnp.stack(both), params, other)


def _score_as_it_is(sample: Sample) -> Fit:
    minimum = Minimum({}, sample.loss({}), jnp.asarray(True), runaway={}, unsettled={})
    return _conclude(sample.start, sample.weights, minimum)


def _conclude(start: Distribution, weights: Array, minimum: Minimum) -> Fit:
    total = -minimum.loss * weights.sum()
    return Fit(from_unconstrained(start, minimum.params), total, minimum.converged, minimum)


def _has_collapsed(landscape: Landscape, minimum: Minimum) -> AnyArray:
    x = landscape.flatten(minimum.params)
    with np.errstate(all="ignore"):
        nudged = look_around(landscape, x, x - x, landscape.data.nudged()).here
    return is_lost(minimum.loss, nudged)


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
    seen = used & ~np.isnan(values) if isinstance(data, Missing) else used
    if not seen.any():
        raise ValueError(f"data is all gaps or has no weight, so it says nothing about {name}.")
    rows = range(weights.ndim - len(d.batch_shape))
    if (unseen := ~seen.any((*rows, *range(weights.ndim, seen.ndim)))).any():
        warn(
            f"data is all gaps or has no weight for a part of {name}'s batch, the first at"
            f" {np.argwhere(unseen)[0].tolist()}. Its own parameters stay arbitrary: leave it out."
        )

    def check_support() -> None:
        """A support that moves with the parameters comes out traced, and is not checked."""
        moving = from_unconstrained(d, jax.tree.map(jnp.copy, to_unconstrained(d, fixed=fixed)))
        why, kept = f" (the support of {name})", np.where(used, values, np.nan)
        if d._masked_out is None:
            require_member("data", kept, moving.support, why, allow_gaps=True)

    jax.eval_shape(check_support)

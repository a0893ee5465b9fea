"""`jp.fit` for a distribution that holds networks."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.bijectors._layers import Conditioned
from jaxprob.core import host
from jaxprob.core.arrays import AnyArray, PyTree, all_to_device, is_traced, working_dtype
from jaxprob.core.columns import in_order, names_of
from jaxprob.core.parameters import Parametrised
from jaxprob.core.progress import Bar
from jaxprob.core.tables import arranged, categories_in
from jaxprob.distributions import edges
from jaxprob.distributions.distribution import Distribution, require_distribution
from jaxprob.distributions.flows.flow import Flow
from jaxprob.fitting.likelihood import standardising
from jaxprob.fitting.likelihood.parameters import from_unconstrained, to_unconstrained
from jaxprob.fitting.likelihood.rows import Rows, Split, read_rows
from jaxprob.fitting.likelihood.training import Progress, Trainer
from jaxprob.fitting.minimizing.landscape import Params
from jaxprob.fitting.minimizing.optimizers import Optimizer
from jaxprob.models.data.alignment import require_same_order
from jaxprob.models.data.tags import index_of
from jaxprob.tracing.staging import call_traced

_SPIKE = 1.0  # nats for each row


class Options(NamedTuple):
    key: Array
    batch_size: int
    holdout: float
    fixed: tuple[str, ...]
    optimizer: Optimizer | None
    max_steps: int


class Faults(NamedTuple):
    is_not_finite: AnyArray
    is_stuck: AnyArray  # most steps were skipped
    is_unfinished: AnyArray
    determined: AnyArray  # for each of a flow's columns, whether it follows from the others
    spiked: AnyArray  # and whether it has few values, on which the density has closed in

    def any(self) -> AnyArray:
        has_no_maximum = self.determined.any() | self.spiked.any()
        return self.is_not_finite | self.is_stuck | self.is_unfinished | has_no_maximum

    def in_words(self) -> Iterator[str]:
        if self.is_not_finite:
            yield (
                "The likelihood is 0 or NaN for some rows. Check that the data is finite and in the"
                " support, and that the parameters start at valid values."
            )
        elif self.is_stuck:
            yield (
                "Most steps were skipped, since their loss or gradient was not finite. Lower the"
                " learning rate, or look for the cause with jp.debug.explain_nan."
            )
        elif self.spiked.any():
            yield (
                f"Columns {np.flatnonzero(self.spiked).tolist()} of data repeat a few values, and"
                " the density has spikes on them, so the likelihood has no maximum. Add uniform"
                " noise as wide as their steps, or pass them as context=."
            )
        elif self.is_unfinished:
            yield "The held-out likelihood had not settled at the last step. Raise max_steps."
        if self.determined.any():
            yield (
                f"Columns {np.flatnonzero(self.determined).tolist()} of data follow all but exactly"
                " from the earlier columns and any context, so the likelihood may have no maximum."
                " Drop them, or fit what is left of them after a regression."
            )


class Outcome(NamedTuple):
    distribution: Distribution
    log_likelihood: AnyArray
    history: AnyArray
    steps: AnyArray
    faults: Faults


def holds_networks(tree: PyTree) -> bool:
    """Whether it has arrays that are not declared parameters."""
    nodes = jax.tree.leaves(tree, lambda node: isinstance(node, Parametrised))
    return any(
        holds_networks(x._other_fields()) if isinstance(x, Parametrised) else True for x in nodes
    )


def train(
    d: Distribution, data: Any, context: Any, weights: Any, options: Options, bar: Bar
) -> Outcome:
    given = {"data": data, "context": context, "weights": weights}
    require_same_order((name, index_of(x)) for name, x in given.items())
    dtype = working_dtype(edges.precision(d, data, context))
    if not isinstance(d, Flow):
        return _train_on(d, read_rows(data, context, weights, dtype), options, bar)
    columns = d._columns or names_of(data)
    context_columns = d._context_columns or names_of(context)
    data, context = in_order(data, columns, "data"), in_order(context, context_columns, "context")
    categories = (
        d._categories if any(d._categories) else (categories_in(data), categories_in(context))
    )
    data = arranged(data, None, categories[0], "data")
    context = arranged(context, None, categories[1], "context")
    outcome = _train_on(d, _for_a_flow(d, read_rows(data, context, weights, dtype)), options, bar)
    # Only now, since names are static, and other names should compile nothing new.
    named = outcome.distribution._with(
        _columns=columns, _context_columns=context_columns, _categories=categories
    )
    return outcome._replace(distribution=named)


def _train_on(d: Distribution, rows: Rows, options: Options, bar: Bar) -> Outcome:
    split = Split.of(rows, options.holdout, options.key)
    params = call_traced(lambda d: to_unconstrained(d, fixed=options.fixed), d)
    trainer = Trainer(_log_probs, split, options.batch_size, options.optimizer)
    determined = spiked = np.zeros(0, bool)
    if isinstance(d, Flow):
        standardising.require_spread(split.rows.x)
        standardiser = standardising.standardiser_for(split)
        determined = standardising.is_determined(standardiser)
        d = _better_start(d, d._with(_standardiser=all_to_device(standardiser)), params, trainer)
    end = trainer.train(d, params, options.max_steps, bar)
    if isinstance(d, Flow):
        spiked = _find_spikes(d, end, split.rows, trainer)
    if is_traced(end):
        history = end.history[jnp.minimum(np.arange(len(end.history)), end.checks)]
    else:
        history = end.history[: end.checks + 1]
    total = trainer.total(d, end.best)
    steps, skipped = host.on_host((end.walk.steps, end.walk.skipped))
    faults = Faults(
        is_not_finite=~host.array_module(total).isfinite(total),
        is_stuck=2 * skipped > steps,
        is_unfinished=~end.is_done,
        determined=determined,
        spiked=spiked,
    )
    return Outcome(call_traced(from_unconstrained, d, end.best), total, history, steps, faults)


def _for_a_flow(flow: Flow, rows: Rows) -> Rows:
    """As tables of floats, where a single column may have come as a vector."""
    architecture = flow.architecture
    if (rows.context is None) != (architecture.context_size == 0):
        raise ValueError(
            f"The flow's context_size is {architecture.context_size}, so fit"
            f" {'needs' if rows.context is None else 'can take no'} context=."
        )

    def as_table(column: AnyArray, size: int, name: str) -> AnyArray:
        if column.shape[1:] != (size,) and (column.ndim, size) != (1, 1):
            raise ValueError(
                f"{name} has shape {column.shape}, but for this flow it must be (rows, {size})."
            )
        return column.reshape(len(column), size).astype(rows.weights.dtype)

    rows = rows._replace(x=as_table(rows.x, architecture.size, "data"))
    if rows.context is None:
        return rows
    return rows._replace(context=as_table(rows.context, architecture.context_size, "context"))


def _better_start(given: Flow, rescaled: Flow, params: Params, trainer: Trainer) -> Flow:
    """A flow that has been trained keeps the units that its networks know, if they still serve."""
    has_units = host.on_host(given._standardiser.units.log_scale).any()
    is_kept = has_units & (trainer.judge(given, params) >= trainer.judge(rescaled, params))
    return host.choose(is_kept, given, lambda: rescaled)


def _find_spikes(flow: Flow, end: Progress, rows: Rows, trainer: Trainer) -> AnyArray:
    """The columns with mostly tied values, if the fit is lost when those move by half a step."""
    xp = host.array_module(rows)
    gaps = xp.diff(xp.sort(rows.x, axis=0), axis=0)
    is_tied = (gaps == 0).mean(0) > 0.5
    if host.is_known(~is_tied.any()):
        return is_tied
    steps = xp.where(is_tied, xp.where(gaps > 0, gaps, np.inf).min(0), 0)
    between = trainer.judge(flow, end.best, rows._replace(x=rows.x + steps / 2))
    return is_tied & (between < end.highest - _SPIKE)


def _log_probs(start: Distribution, params: Params, rows: Rows) -> Array:
    d = from_unconstrained(start, params)
    d = d if rows.context is None else _given(d, rows.context)
    require_distribution(d, "What given returns")
    log_probs = d.log_prob(rows.x)
    if log_probs.shape != rows.x.shape[: rows.x.ndim - len(d.event_shape)] or not log_probs.ndim:
        raise ValueError(
            f"A batch of the data has shape {rows.x.shape}, but its distribution has the batch"
            f" shape {d.batch_shape} and the event shape {d.event_shape}. Each row must be its own"
            " draw."
        )
    return log_probs.reshape(len(rows.x), -1).sum(1)


def _given(d: Any, context: Array) -> Distribution:
    if hasattr(d, "given"):
        return d.given(context)

    def is_layer(node: object) -> bool:
        return isinstance(node, Conditioned)

    if not any(map(is_layer, jax.tree.leaves(d, is_layer))):
        raise TypeError(
            f"context= needs a distribution with a method given(context), or with a Coupling or a"
            f" MaskedAutoregressive inside, but this {type(d).__name__} has neither."
        )
    table = context.reshape(len(context), -1).astype(d._dtype)
    return jax.tree.map(lambda x: x._with(context=table) if is_layer(x) else x, d, is_leaf=is_layer)

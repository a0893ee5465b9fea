"""The log density of each event of a model, at draws of its unknowns."""

from collections.abc import Collection, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core import labels as labelling
from jaxprob.core.arrays import Shape
from jaxprob.core.display import listing, warn
from jaxprob.core.sharding import apart_from_the_current_mesh, with_automatic_axes
from jaxprob.core.strictness import lenient
from jaxprob.models.enumeration.plan import Enumeration, Scoring
from jaxprob.models.model import Model, require_model
from jaxprob.models.observations import Imputed
from jaxprob.models.outline import Outline
from jaxprob.models.prediction.fitted import Fitted, as_arrays, common_leading_shape
from jaxprob.models.prediction.matching import Match
from jaxprob.models.prediction.rescaling import warn_of_rescaled_columns
from jaxprob.models.trace import Entry, Variable, log_terms
from jaxprob.tracing.mapping import map_in_blocks
from jaxprob.tracing.staging import call_traced


@lenient
@apart_from_the_current_mesh()
def log_likelihood(model: Model, draws: Any) -> dict[str, Array]:
    """log p(y_i | draw) for every event y_i of every observed site.

    Each result has the draws' leading axes, and then the data's shape without its event axes.
    An event that is missing or imputed scores 0. Factors are left out, with a warning if one
    depends on data. `draws` is a dict by site, or a `Run`, whose groups are matched by label.

    A discrete unknown of a row, a group or a step is summed out, given the other data: the score is
    log p(y_i | the other y, draw), as LOO needs. One that all rows share stays at its draws.

    >>> @jp.model
    ... def line(site, x):
    ...     site("y", jp.Normal(site("slope", jp.Normal(0, 1)) * x, 0.5))
    >>> posterior = jp.condition(line([1, 2, 3]), y=[1.1, 1.9, 3.2])
    >>> jp.log_likelihood(posterior, {"slope": jnp.ones((4, 100))})["y"].shape
    (4, 100, 3)
    """
    require_model(model, "The first argument of log_likelihood")
    if not model.observed:
        raise ValueError(
            f"The {model._title} has no observed site. Give it data with jp.condition."
        )
    fitted = Fitted.of(draws)
    match = Match.of(model, fitted.memory.labels, only_with_rows=True)
    model, outline = match.model, match.outline
    flow = model._check_data(outline, match.counts_to_check())
    warn_of_rescaled_columns(flow, model.observed, fitted.model)
    for name in outline.of_kind("factor"):
        if any(source.kind != "unknown" for source in flow.parents(name)):
            warn(
                f"The factor {name!r} depends on data, but is left out of the log likelihood, and"
                " so of LOO and WAIC. If it is likelihood, write it as an observed site."
            )
    summation = _summation_for_rows(model, outline, fitted.draws)
    given, shape = _read_unknowns(match, fitted, summation.sites if summation else ())

    def score_all(model: Model, given: dict[str, Array]) -> dict[str, Array]:
        def score_one(values: dict[str, Array]) -> dict[str, Array]:
            if summation is not None:
                return summation.given_the_rest(Scoring(_terms, model, values), [*model.observed])
            trace = model._run_at(values)
            return {name: _score_data(trace[name]) for name in model.observed}

        at_once = summation.draws_at_once if summation else None
        return model._differentiable(lambda: map_in_blocks(score_one, given, shape, at_once))

    return call_traced(score_all, *with_automatic_axes((model, given)))


@lenient
@apart_from_the_current_mesh()
def log_prior(model: Model, draws: Any) -> dict[str, Array]:
    """log p(x_i | what comes before) for every event of every unknown that has a proper prior."""
    fitted = Fitted.of(draws)
    match = Match.of(model, fitted.memory.labels)
    given, shape = _read_unknowns(match, fitted)
    proper = [name for name in given if not match.outline.sites[name].is_improper]

    def score_all(model: Model, given: dict[str, Array]) -> dict[str, Array]:
        def score_one(values: dict[str, Array]) -> dict[str, Array]:
            entries = model._run_at(values).items()
            return {n: x.log_prob() for n, x in entries if n in proper and isinstance(x, Variable)}

        return map_in_blocks(score_one, given, shape)

    return call_traced(score_all, *with_automatic_axes((match.model, given))) if proper else {}


def _summation_for_rows(
    model: Model, outline: Outline, known: Collection[str]
) -> Enumeration | None:
    """Over the discrete unknowns that are not taken from their draws, if there are any."""
    unknowns = outline.of_kind("unknown")
    discrete = [name for name, info in unknowns.items() if info.is_discrete]
    if not discrete:
        return None
    point = {n: np.zeros(x.shape, x.dtype) for n, x in unknowns.items() if n not in discrete}
    try:
        summation = Enumeration.of(Scoring(_terms, model, point), outline).apart_from_shared(known)
    except ValueError:
        if all(name in known for name in discrete):  # from some other sampler
            return None
        raise
    return summation if summation.sites else None


def _terms(
    model: Model, point: Mapping[str, Array], summed: Mapping[str, Array]
) -> dict[str, Array]:
    """The joint density, with each observed site's data apart from what fills its gaps."""
    trace = model._run_at({**point, **summed})
    terms = log_terms(trace)
    for name, observation in model.observed.items():
        if isinstance(observation, Imputed):
            data = _score_data(trace[name])
            terms[f"the gaps of {name!r}"] = jnp.where(data == -jnp.inf, 0, terms[name] - data)
            terms[name] = data
    return terms


def _read_unknowns(
    match: Match, fitted: Fitted, summed: Collection[str] = ()
) -> tuple[dict[str, Array], Shape]:
    """The draws of every unknown that is not summed, in this model's groups, and their shape."""
    draws, outline = fitted.draws_for(match.outline), match.outline.as_records(summed)
    given = as_arrays(outline.pick_unknowns(draws, "draws", "observed", "record"))
    shape = common_leading_shape(given, {name: match.fitted_shape(name) for name in given})
    if summed and not given:  # only the draws that are not needed show how many there are
        own = {name: match.fitted_shape(name) for name in summed if name in draws}
        shape = common_leading_shape(as_arrays({name: draws[name] for name in own}), own)
    match.warn_of_bare_axes(given)
    for name in given:
        for axis, change in match.axes[name].items():
            if change.unseen:
                raise ValueError(
                    f"The fit has no draws of {name!r} for the {change.name}"
                    f" {listing(map(labelling.text, change.unseen))}. Draw them with jp.predict,"
                    " and pass its result together with the run's draws, as one dict."
                )
            if change.used != change.fitted:
                given[name] = given[name].take(change.sources, len(shape) + axis)
    return given, shape


def _score_data(entry: Entry) -> Array:
    """An imputed value is no data: it is integrated out if the family can do that."""
    assert isinstance(entry, Variable) and entry.observation is not None
    d, values = entry.distribution, entry.observation.values
    if not isinstance(entry.observation, Imputed):
        return entry.log_prob()
    observed = (~jnp.isnan(values)).any(tuple(range(-d._gap_ndim, 0)), keepdims=True)
    return d.marginal_log_prob(entry.value, observed)

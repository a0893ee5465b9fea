"""The log density of each event of a model, at draws of its unknowns."""

from collections.abc import Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import AnyArray, Shape
from jaxprob.core.display import warn
from jaxprob.core.inputs import as_names
from jaxprob.core.sharding import apart_from_the_current_mesh, with_automatic_axes
from jaxprob.core.strictness import lenient
from jaxprob.distributions import leave_one_out
from jaxprob.distributions.distribution import Distribution
from jaxprob.models.enumeration.plan import Enumeration, Scoring
from jaxprob.models.model import Model, require_model, split_key
from jaxprob.models.observations import Imputed, ImputedWithin, Missing, Observation
from jaxprob.models.outline import Outline
from jaxprob.models.prediction.effects import Effects, Scores
from jaxprob.models.prediction.fitted import Fitted, as_arrays, common_leading_shape
from jaxprob.models.prediction.forward import Forward
from jaxprob.models.prediction.matching import Match
from jaxprob.models.prediction.plan import Options, Plan
from jaxprob.models.prediction.unfitted import Unfitted
from jaxprob.models.rewriting.intervention import Intervention
from jaxprob.models.trace import Entry, Trace, Variable, log_terms
from jaxprob.tracing.mapping import map_in_blocks
from jaxprob.tracing.staging import call_traced

_NUMBERS_FOR_A_DRAW = 2**15  # that are scored, where effects are integrated out by simulation
_FEWEST_RUNS, _MOST_RUNS = 32, 512


@lenient
@apart_from_the_current_mesh()
def log_likelihood(model: Model, draws: Any, *, keep: Any = ()) -> dict[str, Array]:
    """log p(y_i | draw) for every datum y_i of every observed site, fit for leaving it out.

    Each result has the draws' leading axes, and then the data's shape without its event axes.
    But a series, and a site that is one Gaussian or Student vector, are scored element by element,
    given their other elements. A datum that is missing or imputed scores 0. Factors are left out,
    with a warning if one depends on data.

    A row's own effect, discrete or continuous, is integrated out. So are the effects of new rows
    and of unseen groups, for each row by itself. All other unknowns stay at their draws.

    Args:
        model: The fitted model, or the same function with other data.
        draws: A run, a mode or an approximation, or a dict of arrays by site.
        keep: Sites with an element for each row that are to stay at their draws all the same.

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
    fitted, keep = Fitted.of(draws), as_names(keep)
    match = Match.of(model, fitted.memory, only_with_rows=True)
    match.outline.check_names(keep, "keep", "unknown")
    flow = match.model._check_data(match.outline, match.counts_to_check())
    for name in match.outline.of_kind("factor"):
        if any(source.kind != "unknown" for source in flow.parents(name)):
            warn(
                f"The factor {name!r} depends on data, but is left out of the log likelihood, and"
                " so of LOO and WAIC. If it is likelihood, write it as an observed site."
            )
    unfitted = Unfitted.of(match, fitted, keep)
    if unfitted.needs_simulation:
        options = Options(unfitted.sites, (*model.observed, *keep), ())
        return _by_simulation(match, Plan.of(match, flow, fitted, options))
    return _exactly(unfitted, fitted)


@lenient
@apart_from_the_current_mesh()
def log_prior(model: Model, draws: Any) -> dict[str, Array]:
    """log p(x_i | what comes before) for every event of every unknown that has a proper prior."""
    fitted = Fitted.of(draws)
    match = Match.of(model, fitted.memory)
    given, shape = read_unknowns(match, fitted)
    proper = [name for name in given if not match.outline.sites[name].is_improper]

    def score_all(model: Model, given: dict[str, Array]) -> dict[str, Array]:
        def score_one(values: dict[str, Array]) -> dict[str, Array]:
            entries = model._run_at(values).items()
            return {n: x.log_prob() for n, x in entries if n in proper and isinstance(x, Variable)}

        return map_in_blocks(score_one, given, shape)

    return call_traced(score_all, *with_automatic_axes((match.model, given))) if proper else {}


def read_unknowns(
    match: Match, fitted: Fitted, left_out: Collection[str] = ()
) -> tuple[dict[str, Array], Shape]:
    """The draws of the unknowns, in this model's groups, and their shape.

    An unseen group has those of another, which only hold its place.
    """
    draws, outline = fitted.draws_for(match.outline), match.outline.as_records(left_out)
    given = as_arrays(outline.pick_unknowns(draws, "draws", "observed", "record"))
    shape = common_leading_shape(given, {name: match.fitted_shape(name) for name in given})
    for name in [name for name in left_out if name in draws and not given][:1]:
        own = np.shape(draws[name])  # only draws that are not needed show how many there are
        shape = own[: len(own) - len(outline.sites[name].shape)]
    match.require_fit_for(given)
    for name in given:
        for axis, change in match.axes[name].items():
            if change.used != change.fitted:
                given[name] = given[name].take(change.sources.clip(0), len(shape) + axis)
    return given, shape


def scores_of(trace: Trace, sites: Collection[str]) -> Scores:
    """Event by event."""
    return {name: _score_data(trace[name]) for name in sites}


def _exactly(unfitted: Unfitted, fitted: Fitted) -> dict[str, Array]:
    model, outline, classes = unfitted.match.model, unfitted.match.outline, unfitted.known_classes
    blank = {name: np.zeros(x.shape, x.dtype) for name, x in outline.of_kind("unknown").items()}
    fixed = _with_classes(model, classes, blank)
    summation = summation_for_rows(fixed, fixed._outline() if classes else outline, fitted.draws)
    left_out = [*(summation.sites if summation else ()), *unfitted.sites]
    given, shape = read_unknowns(unfitted.match, fitted, left_out)

    def score_all(model: Model, effects: Effects | None, given: dict[str, Array]) -> Scores:
        def score_one(values: dict[str, Array]) -> Scores:
            if summation is not None:
                rest = {name: x for name, x in values.items() if name not in classes}
                scoring = Scoring(terms_of, _with_classes(model, classes, values), rest)
                return summation.given_the_rest(scoring, [*model.observed])
            values = {name: jnp.asarray(blank[name]) for name in unfitted.sites} | values
            trace = model._run_at(values)
            scores = {name: _score_elements(trace[name]) for name in model.observed}
            if effects is None:
                return scores
            return scores | effects.given_the_rest(
                model, values, lambda x: scores_of(x, unfitted.observed)
            )

        at_once = summation.draws_at_once if summation else None
        return map_in_blocks(score_one, given, shape, at_once)

    def differentiable(model: Model, effects: Effects | None, given: dict[str, Array]) -> Scores:
        return model._differentiable(lambda: score_all(model, effects, given))

    return call_traced(differentiable, *with_automatic_axes((model, unfitted.effects, given)))


def _with_classes(model: Model, names: Collection[str], values: Mapping[str, AnyArray]) -> Model:
    return model._with(
        _rules=model._rules | {n: Intervention(jnp.asarray(values[n])) for n in names}
    )


def _by_simulation(match: Match, plan: Plan) -> dict[str, Array]:
    """The mean of the likelihood over forward runs, with noise of their own for each draw."""
    size = sum(data.values.size for data in match.model.observed.values())
    count = int(np.clip(_NUMBERS_FOR_A_DRAW // max(size, 1), _FEWEST_RUNS, _MOST_RUNS))

    def score_all(
        forward: Forward, data: dict[str, Observation], draws: dict[str, Array]
    ) -> Scores:
        def score_one(inputs: tuple[Array, dict[str, Array]]) -> Scores:
            def score_run(key: Array) -> Scores:
                trace = forward.run(key, inputs[1])
                return {
                    name: _score_elements(trace[name]._with(observation=x))
                    for name, x in data.items()
                }

            scores = jax.vmap(score_run)(jax.random.split(inputs[0], count))
            return {
                name: jax.nn.logsumexp(x, 0) - np.log(count).item() for name, x in scores.items()
            }

        return map_in_blocks(
            score_one, (split_key(jax.random.key(0), plan.shape), draws), plan.shape, 8
        )

    return call_traced(
        score_all, *with_automatic_axes((plan.forward, match.model.observed, plan.draws))
    )


def summation_for_rows(
    model: Model, outline: Outline, known: Collection[str]
) -> Enumeration | None:
    """Over the discrete unknowns that are not taken from their draws, if there are any."""
    unknowns = outline.of_kind("unknown")
    discrete = [name for name, info in unknowns.items() if info.is_discrete]
    if not discrete:
        return None
    point = {n: np.zeros(x.shape, x.dtype) for n, x in unknowns.items() if n not in discrete}
    try:
        summation = Enumeration.of(Scoring(terms_of, model, point), outline).apart_from_shared(
            known
        )
    except ValueError:
        if all(name in known for name in discrete):  # from some other sampler
            return None
        raise
    return summation if summation.sites else None


def terms_of(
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


def _score_elements(entry: Entry) -> Array:
    assert isinstance(entry, Variable) and entry.observation is not None
    d, data = entry.distribution, entry.observation
    is_exact = type(data) in (Observation, Missing, Imputed)
    if not (is_exact and leave_one_out.is_scored_by_element(d, entry.value)):
        return _score_data(entry)
    scores = leave_one_out.log_prob_given_the_rest(d, data.values, data.values == data.values)
    return scores * jnp.where(_is_valid(d, scores), 1, jnp.nan)


def _is_valid(d: Distribution, scores: Array) -> Array:
    valid = jnp.asarray(d._is_valid())
    return valid.reshape(*valid.shape, *[1] * (scores.ndim - valid.ndim)) if valid.ndim else valid


def _score_data(entry: Entry) -> Array:
    """An imputed value is no data: it is integrated out if the family can do that."""
    assert isinstance(entry, Variable) and entry.observation is not None
    d, data = entry.distribution, entry.observation
    if isinstance(data, ImputedWithin):
        return data.censored.log_prob(d, data.censored.values)
    if not isinstance(data, Imputed):
        return entry.log_prob()
    observed = (~jnp.isnan(data.values)).any(tuple(range(-d._gap_ndim, 0)), keepdims=True)
    return d.marginal_log_prob(entry.value, observed)

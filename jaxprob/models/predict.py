"""What a model says about data, given draws of its unknowns or none."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob.core import labels as labelling
from jaxprob.core.arrays import Shape
from jaxprob.core.display import listing, warn
from jaxprob.core.inputs import as_key, as_names, as_shape
from jaxprob.core.sharding import apart_from_the_current_mesh, with_automatic_axes
from jaxprob.core.strictness import lenient
from jaxprob.models.model import Model, require_model, split_key
from jaxprob.models.observations import Imputed
from jaxprob.models.prediction.fitted import Fitted, as_arrays, common_leading_shape
from jaxprob.models.prediction.matching import Match
from jaxprob.models.prediction.plan import Options, Plan
from jaxprob.models.trace import Entry, Variable
from jaxprob.tracing.mapping import map_in_blocks
from jaxprob.tracing.staging import call_traced


@lenient
@apart_from_the_current_mesh()
def predict(
    model: Model, key: Any, draws: Any, *, resample: Any = (), keep: Any = (), extend: Any = ()
) -> dict[str, Array]:
    """Run the model forward once for each draw, sampling p(other sites | draw).

    A site is drawn if it is observed, if `draws` lacks it, or if `resample` names it or a site on
    which it depends. The result holds each site of which any part was drawn or that an option
    names, each observed one in its data's shape, and the recorded values, computed afresh. The
    draws' leading axes, usually (chain, draw), come first. A factor on a site that is drawn is left
    out, with a warning.

    Args:
        model: The fitted model, or the same function with other arguments.
        key: A JAX random key.
        draws: A `Run`, or a dict of arrays by site. With a run, groups and categoricals are matched
            by label, and a group that the fit has not seen is drawn afresh, once for all its rows.
        resample: Sites to draw afresh, though there are draws of them.
        keep: Observed sites that stay at their data. Their gaps are drawn given the rest.
        extend: Sites that are longer than in the fit. The fitted entries stay, and the rest are
            drawn given them.

    >>> @jp.model
    ... def line(site, x):
    ...     site("y", jp.Normal(site("slope", jp.Normal(0, 1)) * x, 0.5))
    >>> draws = {"slope": jnp.ones((4, 100))}
    >>> jp.predict(line([1, 2, 3]), jax.random.key(0), draws)["y"].shape
    (4, 100, 3)
    """
    require_model(model, "The first argument of predict")
    fitted, options = Fitted.of(draws), Options(*map(as_names, (resample, keep, extend)))
    return _forward(Match.of(model, fitted.legend), as_key(key), fitted, options)


@lenient
@apart_from_the_current_mesh()
def prior_predictive(model: Model, key: Any, shape: Any = ()) -> dict[str, Array]:
    """Draws from p(unknowns) p(data | unknowns): the model run forward as if it had no data.

    The result has every site and recorded value, with `shape` in front. An observed site has its
    data's shape. A factor is left out, with a warning, and an improper prior is an error.

    >>> @jp.model
    ... def coin(site):
    ...     site("heads", jp.Bernoulli(probs=site("bias", jp.Uniform(0, 1))))
    >>> posterior = jp.condition(coin(), heads=[1, 0, 1])
    >>> jp.prior_predictive(posterior, jax.random.key(0), (500,))["heads"].shape
    (500, 3)
    """
    require_model(model, "The first argument of prior_predictive")
    nothing, options = Fitted({}), Options(resample=(), keep=(), extend=())
    return _forward(Match.of(model, nothing.legend), as_key(key), nothing, options, as_shape(shape))


def _forward(
    match: Match, key: Array, fitted: Fitted, options: Options, shape: Shape | None = None
) -> dict[str, Array]:
    model, repeats = match.model, match.outline.shapes("observed")
    flow = model._check_data(match.outline, match.counts_to_check() if fitted.draws else {})
    plan = Plan.of(match, flow, fitted, options)
    leading = plan.shape if shape is None else shape

    def predict_all(prior: Model, key: Array, carried: Any, draws: Any) -> dict[str, Array]:
        def predict_one(inputs: tuple[Array, dict[str, Array]]) -> dict[str, Array]:
            key, draw = inputs
            given = {name: each.given(draw.get(name)) for name, each in carried.items()}
            values = prior._draw(key, given, repeats)
            return {
                n: match.for_own_groups(n, x) for n, x in values.items() if n not in plan.hidden
            }

        return map_in_blocks(predict_one, (split_key(key, leading), draws), leading)

    arguments = model._observing({}), key, plan.carried, plan.draws
    return call_traced(predict_all, *with_automatic_axes(arguments))


@lenient
@apart_from_the_current_mesh()
def log_likelihood(model: Model, draws: Any) -> dict[str, Array]:
    """log p(y_i | draw) for every event y_i of every observed site.

    Each result has the draws' leading axes, and then the data's shape without its event axes.
    An event that is missing or imputed scores 0. Factors are left out, with a warning if one
    depends on data. `draws` is a dict by site, or a `Run`, whose groups are matched by label.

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
    match = Match.of(model, fitted.legend, only_with_rows=True)
    model, outline = match.model, match.outline
    flow = model._check_data(outline, match.counts_to_check())
    for name in outline.of_kind("factor"):
        if any(source.kind != "unknown" for source in flow.parents(name)):
            warn(
                f"The factor {name!r} depends on data, but is left out of the log likelihood, and"
                " so of LOO and WAIC. If it is likelihood, write it as an observed site."
            )
    given, shape = _read_unknowns(match, fitted)

    def score_all(model: Model, given: dict[str, Array]) -> dict[str, Array]:
        def score_one(values: dict[str, Array]) -> dict[str, Array]:
            trace = model._run_at(values)
            return {name: _score_data(trace[name]) for name in model.observed}

        return model._differentiable(lambda: map_in_blocks(score_one, given, shape))

    return call_traced(score_all, *with_automatic_axes((model, given)))


@lenient
@apart_from_the_current_mesh()
def log_prior(model: Model, draws: Any) -> dict[str, Array]:
    """log p(x_i | what comes before) for every event of every unknown that has a proper prior."""
    fitted = Fitted.of(draws)
    match = Match.of(model, fitted.legend)
    given, shape = _read_unknowns(match, fitted)
    proper = [name for name in given if not match.outline.sites[name].is_improper]

    def score_all(model: Model, given: dict[str, Array]) -> dict[str, Array]:
        def score_one(values: dict[str, Array]) -> dict[str, Array]:
            entries = model._run_at(values).items()
            return {n: x.log_prob() for n, x in entries if n in proper and isinstance(x, Variable)}

        return map_in_blocks(score_one, given, shape)

    return call_traced(score_all, *with_automatic_axes((match.model, given))) if proper else {}


def _read_unknowns(match: Match, fitted: Fitted) -> tuple[dict[str, Array], Shape]:
    """The draws of every unknown, in this model's groups, and their leading shape."""
    draws = fitted.draws_for(match.outline)
    given = as_arrays(match.outline.pick_unknowns(draws, "draws", "observed", "record"))
    shape = common_leading_shape(given, {name: match.fitted_shape(name) for name in given})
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

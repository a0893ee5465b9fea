"""What a model says about data, given draws of its unknowns."""

from collections.abc import Collection, Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob.core.arrays import Shape
from jaxprob.core.display import listing, warn
from jaxprob.core.inputs import as_data, as_key, as_names
from jaxprob.core.sharding import apart_from_the_current_mesh, with_automatic_axes
from jaxprob.core.strictness import lenient
from jaxprob.models.batching import leading_shape
from jaxprob.models.flow import Flow, sites_among
from jaxprob.models.model import Model, require_drawable, require_model, split_key
from jaxprob.models.observations import Imputed
from jaxprob.models.outline import Outline, require_mapping
from jaxprob.models.rewriting.imputation import SUFFIX, imputations
from jaxprob.models.trace import Entry, Variable
from jaxprob.tracing.mapping import map_in_blocks
from jaxprob.tracing.staging import call_traced


@lenient
@apart_from_the_current_mesh()
def predict(
    model: Model, key: Any, draws: Mapping[str, Any], *, resample: Any = ()
) -> dict[str, Array]:
    """Run the model forward once for each draw, sampling p(other sites | draw).

    A site is drawn if it is observed, if `draws` lacks it, or if `resample` names it or a site on
    which it depends. The result holds those sites, each observed one in its data's shape, and the
    recorded values, computed afresh. The draws' leading axes, usually (chain, draw), come first.
    Gaps in the data are drawn like the rest. A factor on a site that is drawn is left out, with a
    warning.

    >>> @jp.model
    ... def line(site, x):
    ...     site("y", jp.Normal(site("slope", jp.Normal(0, 1)) * x, 0.5))
    >>> draws = {"slope": jnp.ones((4, 100))}
    >>> jp.predict(line([1, 2, 3]), jax.random.key(0), draws)["y"].shape
    (4, 100, 3)
    """
    require_model(model, "The first argument of predict")
    require_mapping(draws, "draws")
    key, outline = as_key(key), model._outline()
    flow = model._check_data(outline, model.arguments.categories if draws else {})
    resample = as_names(resample)
    outline.check_names(resample, "resample", "unknown", "observed")
    outline.check_names(draws, "draws", "unknown", "observed", "record")
    imputed = [name + SUFFIX for name in imputations(model.observed)]
    unknowns = {
        name: info for name, info in outline.of_kind("unknown").items() if name not in imputed
    }
    stale = flow.descendants(resample)
    kept = [name for name in unknowns if name in draws and name not in stale]
    require_drawable({name: info for name, info in unknowns.items() if name not in kept})
    _warn_of_ignored_terms(outline, flow, kept, set(unknowns).difference(draws))

    arrays = _as_arrays(draws)
    given = {name: x for name, x in arrays.items() if name in kept}
    if given:
        shape = _common_leading_shape(given, outline.shapes("unknown"))
    else:  # the draws only say how many predictions to make
        ranks = {name: x.ndim - len(outline.sites[name].shape) for name, x in arrays.items()}
        shape = next((arrays[name].shape[:rank] for name, rank in ranks.items() if rank >= 0), ())
    repeats = outline.shapes("observed")

    def predict_all(prior: Model, key: Array, given: dict[str, Array]) -> dict[str, Array]:
        def predict_one(inputs: tuple[Array, dict[str, Array]]) -> dict[str, Array]:
            values = prior._draw(*inputs, repeats)
            return {name: value for name, value in values.items() if name not in given}

        return map_in_blocks(predict_one, (split_key(key, shape), given), shape)

    return call_traced(predict_all, *with_automatic_axes((model._observing({}), key, given)))


def _warn_of_ignored_terms(
    outline: Outline, flow: Flow, kept: Collection[str], lacking: Collection[str]
) -> None:
    """A forward run draws each site given only those before it."""
    for name in outline.of_kind("factor"):
        if drawn := sorted(sites_among(flow.parents(name)).difference(kept)):
            warn(
                f"predict draws {listing(drawn)} as if the factor {name!r} were not there. Put it"
                " into the distribution of a site, or sample the model with jp.nuts."
            )
    for name in kept:
        if drawn := sorted(sites_among(flow.parents(name)).intersection(lacking)):
            warn(
                f"draws has {name!r} but lacks {listing(drawn)}, on which it depends, so the two"
                " will be unrelated. Pass draws of both, or put what is lacking in resample=."
            )


@lenient
@apart_from_the_current_mesh()
def log_likelihood(model: Model, draws: Mapping[str, Any]) -> dict[str, Array]:
    """log p(y_i | draw) for every event y_i of every observed site.

    Each result has the draws' leading axes, and then the data's shape without its event axes.
    An event that is missing or imputed scores 0. Factors are left out, with a warning if one
    depends on data.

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
    flow = model._check_data(outline := model._outline(), model.arguments.categories)
    for name in outline.of_kind("factor"):
        if any(source.kind != "unknown" for source in flow.parents(name)):
            warn(
                f"The factor {name!r} depends on data, but is left out of the log likelihood, and"
                " so of LOO and WAIC. If it is likelihood, write it as an observed site."
            )
    given = _as_arrays(outline.pick_unknowns(draws, "draws", "observed", "record"))
    shape = _common_leading_shape(given, outline.shapes("unknown"))

    def score_all(model: Model, given: dict[str, Array]) -> dict[str, Array]:
        def score_one(values: dict[str, Array]) -> dict[str, Array]:
            trace = model._run_at(values)
            return {name: _score_data(trace[name]) for name in model.observed}

        return model._differentiable(lambda: map_in_blocks(score_one, given, shape))

    return call_traced(score_all, *with_automatic_axes((model, given)))


def _score_data(entry: Entry) -> Array:
    """An imputed value is no data: it is integrated out if the family can do that."""
    assert isinstance(entry, Variable) and entry.observation is not None
    d, values = entry.distribution, entry.observation.values
    if not isinstance(entry.observation, Imputed):
        return entry.log_prob()
    observed = (~jnp.isnan(values)).any(tuple(range(-d._gap_ndim, 0)), keepdims=True)
    return d.marginal_log_prob(entry.value, observed)


def _as_arrays(draws: Mapping[str, Any]) -> dict[str, Array]:
    return {name: as_data(value, f"The draws of {name!r}") for name, value in draws.items()}


def _common_leading_shape(draws: dict[str, Array], shapes: dict[str, Shape]) -> Shape:
    leading = {name: leading_shape(name, x, shapes[name]) for name, x in draws.items()}
    if len(set(leading.values())) > 1 or any(len(shape) > 2 for shape in leading.values()):
        raise ValueError(
            "Before its site's own shape, every array in draws must have the same (chain, draw) or"
            f" (draw,) axes, but they have {leading}."
        )
    return next(iter(leading.values()), ())

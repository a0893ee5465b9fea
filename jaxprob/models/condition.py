"""Fixing sites at observed values."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxprob.core.arrays import has_gaps, is_traced
from jaxprob.core.columns import by_tidy_name, is_frame
from jaxprob.core.display import listing
from jaxprob.core.inputs import describe_first
from jaxprob.core.labels import is_sorted, kind_of, text
from jaxprob.distributions.edges import find_partial_gaps
from jaxprob.models.data import alignment
from jaxprob.models.data.frame import Frame
from jaxprob.models.flow import Source, sites_among
from jaxprob.models.model import Model, require_model
from jaxprob.models.observations import (
    Between,
    Censoring,
    ImputedWithin,
    Missing,
    Observation,
    as_observation,
)
from jaxprob.models.outline import Outline, SiteInfo


def condition(model: Model, data: Any = (), /, **observations: Any) -> Model:
    """The model with some sites observed: its density is p(unknowns, data), as a posterior's is.

    Observations come by keyword, as a mapping, or as a data frame, whose other columns are
    ignored. Each has its site's shape, or extra leading axes for independent repeats. Data with
    gaps goes through `jp.missing` or `jp.impute`.

    >>> @jp.model
    ... def coin(site):
    ...     site("heads", jp.Bernoulli(probs=site("bias", jp.Uniform(0, 1))))
    >>> posterior = jp.condition(coin(), heads=[1, 0, 1])
    >>> print(f"{jnp.exp(posterior.log_prob({'bias': 0.5})):.3f}")
    0.125
    """
    require_model(model, "The first argument of condition")
    guessed = []  # the sites that are observed only because a column has their name
    if is_frame(data) or isinstance(data, Frame) or _is_a_grouped_dict(model, data):
        data = _columns_that_are_sites(model, data)
        guessed = [name for name in data if name not in observations]
    try:
        given = dict(data, **observations)
    except (TypeError, ValueError):
        raise TypeError(
            f"Observations must be named, as in condition(model, y=y), but got {data!r:.80}."
        ) from None
    arrays = {name: as_observation(name, value) for name, value in given.items()}
    posterior = model._observing(model.observed | arrays)
    outline = posterior._outline()
    sites = outline.sites
    seen = {name for name, info in sites.items() if info.kind == "observed"} - set(model.observed)
    if not seen >= set(arrays):
        model._outline().check_names(arrays, "condition", "unknown")
    ordered = {
        n: in_the_sites_order(x, sites[n], f"The observation of {n!r}") for n, x in arrays.items()
    }
    indices = {
        f"the observation of {n!r}": x._tags.index for n, x in (model.observed | ordered).items()
    }
    alignment.require_one_order(model.arguments, indices)
    ordered |= _censored_parents(posterior, outline, ordered)
    if any(ordered[name] is not arrays[name] for name in arrays):
        posterior = posterior._observing(posterior.observed | ordered)
        outline = posterior._outline()
        sites = outline.sites
    for name, observation in posterior.observed.items():
        values = observation.exact_values
        if isinstance(observation, Missing):
            _refuse_partial_gaps(name, values, sites[name])
        _require_an_order(name, observation, sites[name])
        sites[name].require_in_support(f"The observation of {name!r}", values, allow_gaps=True)
    _refuse_coefficients(model, posterior, outline, guessed)
    return posterior


def _is_a_grouped_dict(model: Model, data: Any) -> bool:
    """Whether it has the columns of a dict that the model groups, and so stands for a frame."""
    return isinstance(data, Mapping) and set(data) in model.arguments.columns_of_grouped_dicts()


def _columns_that_are_sites(model: Model, frame: Any) -> dict[str, Any]:
    sites = list(model._outline().of_kind("unknown"))
    names = by_tidy_name(frame, "the frame")
    columns = {name: frame[names[name]] for name in sites if name in names}
    if not columns:
        raise ValueError(f"None of the frame's columns, {list(names)}, is a site: {sites}.")
    return columns


def in_the_sites_order(data: Observation, info: SiteInfo, what: str) -> Observation:
    """With its rows and columns matched to the site's groups, if they carry those labels."""
    axes, tags, ndim = {axis.name: axis for axis in info.axes}, data._tags, data.values.ndim
    own = [axes.get(dim or "") for dim in info.dims[len(info.dims) - ndim :]]
    if len(own) != ndim or not any(own):
        return data
    if (rows := own[0]) and (
        places := alignment.places_in_index(tags.index, rows.name, rows.labels, what)
    ) is not None:
        data = data.take(places, 0)._with(
            _tags=(tags := tags.replace(index=None, is_by_label=True))
        )
    if (last := own[-1]) and (
        places := alignment.places_in_columns(tags.columns, last.name, last.labels, what)
    ) is not None:
        data = data.take(places, 1)._with(_tags=tags.replace(columns=None, is_by_label=True))
    return data


def _censored_parents(
    posterior: Model, outline: Outline, data: Mapping[str, Observation]
) -> dict[str, Observation]:
    """Where the model goes on to use a censored value, its bound must not pass for it."""
    censored = {name: x for name, x in data.items() if isinstance(x, Censoring | Between)}
    if not censored:
        return {}
    flow = posterior._flow(outline)
    read = set().union(*map(flow.parents, outline.sites))
    used = {name: x for name, x in censored.items() if Source("observed", name) in read}
    for name in (name for name, x in used.items() if is_traced(x)):
        raise TypeError(
            f"The model goes on to use {name!r}, so its censored entries are unknowns, whose number"
            " must be known. Call jp.condition outside jit and vmap, and pass its result in."
        )
    return {name: ImputedWithin.of(x) for name, x in used.items() if has_gaps(x.exact_values)}


def _require_an_order(name: str, data: Observation, info: SiteInfo) -> None:
    """Text that was merely sorted would put high before low and medium."""
    labels = data._tags.categories
    if not (labels and info.family.startswith("Ordered") and info.is_discrete):
        return
    if not data._tags.is_ordered and kind_of(labels[0]) == "text" and is_sorted(labels):
        raise ValueError(
            f"Site {name!r} is ordinal, but its categories have no order, and would be ranked by"
            f" their letters: {listing(map(text, labels))}. Make the column an ordered categorical,"
            " or a polars Enum."
        )


def _refuse_coefficients(
    prior: Model, posterior: Model, outline: Outline, names: list[str]
) -> None:
    """A coefficient that is named after its covariate would be observed once for every row.

    A covariate that is modelled is a site too. But its distribution has unknowns, and the model
    takes its values from the site instead of an argument.
    """
    if not names or len(posterior.observed) < 2:
        return
    flow, shapes = posterior._flow(outline), prior._outline().shapes("unknown")
    parents = [flow.parents(site) for site in outline.sites]
    for name in (name for name in names if outline.sites[name].shape != shapes[name]):
        beside = set().union(*(each for each in parents if Source("observed", name) in each))
        data = [source.name for source in beside if source.kind in ("argument", "constant")]
        is_read_twice = any(f".{other}".endswith(f".{name}") for other in data)
        if is_read_twice or (data and not sites_among(flow.parents(name))):
            raise ValueError(
                f"Site {name!r} looks like a parameter, but the frame has a column of that name, so"
                f" it would be observed and not estimated. Rename the site, as in 'b_{name}'. If"
                " it is data, pass it to condition by keyword."
            )


def _refuse_partial_gaps(name: str, values: Any, info: SiteInfo) -> None:
    if info.gap_ndim == 0 or not has_gaps(values):
        return
    if (partial := find_partial_gaps(~np.isnan(np.asarray(values)), info.gap_ndim)).any():
        raise ValueError(
            f"The observation of {name!r} has a gap inside an event,"
            f" {describe_first(values, partial, info.gap_ndim)}, which {info.family} cannot"
            " integrate out. Mark the whole event as missing."
        )

"""Fixing sites at observed values."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxprob.core.arrays import has_gaps
from jaxprob.core.display import warn
from jaxprob.core.inputs import describe_first
from jaxprob.distributions.edges import find_partial_gaps
from jaxprob.models.by_label import in_the_sites_order
from jaxprob.models.data.frame import Frame, is_frame
from jaxprob.models.flow import Source, sites_among
from jaxprob.models.model import Model, require_model
from jaxprob.models.observations import Missing, Observation, as_observation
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
    if matched := _matched_by_label(given, sites):
        posterior = posterior._observing(posterior.observed | matched)
        outline = posterior._outline()
        sites = outline.sites
    for name, observation in posterior.observed.items():
        values = observation.exact_values
        if isinstance(observation, Missing):
            _refuse_partial_gaps(name, values, sites[name])
        sites[name].require_in_support(f"The observation of {name!r}", values, allow_gaps=True)
    _warn_of_coefficients(model, posterior, outline, guessed)
    return posterior


def _is_a_grouped_dict(model: Model, data: Any) -> bool:
    """Whether it has the columns of a dict that the model groups, and so stands for a frame."""
    return isinstance(data, Mapping) and set(data) in model.arguments.columns_of_grouped_dicts()


def _columns_that_are_sites(model: Model, frame: Any) -> dict[str, Any]:
    sites = list(model._outline().of_kind("unknown"))
    names = list(frame if isinstance(frame, Mapping) else frame.columns)
    columns = {name: frame[name] for name in names if name in sites}
    if not columns:
        raise ValueError(f"None of the frame's columns, {names}, is a site: {sites}.")
    return columns


def _matched_by_label(
    given: Mapping[str, Any], sites: Mapping[str, SiteInfo]
) -> dict[str, Observation]:
    return {
        name: as_observation(name, ordered)
        for name, x in given.items()
        if (ordered := in_the_sites_order(x, sites[name], f"The observation of {name!r}")) is not x
    }


def _warn_of_coefficients(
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
            warn(
                f"Site {name!r} looks like a parameter, but the frame has a column of that name, so"
                f" it is observed and will not be estimated. Rename the site, as in 'b_{name}'. If"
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

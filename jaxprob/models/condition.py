"""Fixing sites at observed values."""

from typing import Any

import numpy as np

from jaxprob.core.arrays import has_gaps
from jaxprob.core.inputs import describe_first
from jaxprob.distributions.edges import find_partial_gaps
from jaxprob.models.frame import Frame, is_frame
from jaxprob.models.model import Model, require_model
from jaxprob.models.observations import Missing, as_observation
from jaxprob.models.outline import SiteInfo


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
    if is_frame(data) or isinstance(data, Frame):
        data = _columns_that_are_sites(model, data)
    try:
        given = dict(data, **observations)
    except (TypeError, ValueError):
        raise TypeError(
            f"Observations must be named, as in condition(model, y=y), but got {data!r:.80}."
        ) from None
    arrays = {name: as_observation(name, value) for name, value in given.items()}
    posterior = model._observing(model.observed | arrays)
    sites = posterior._outline().sites
    seen = {name for name, info in sites.items() if info.kind == "observed"} - set(model.observed)
    if not seen >= set(arrays):
        model._outline().check_names(arrays, "condition", "unknown")
    for name, observation in posterior.observed.items():
        values = observation.exact_values
        if isinstance(observation, Missing):
            _refuse_partial_gaps(name, values, sites[name])
        sites[name].require_in_support(f"The observation of {name!r}", values, allow_gaps=True)
    return posterior


def _columns_that_are_sites(model: Model, frame: Any) -> dict[str, Any]:
    sites = list(model._outline().of_kind("unknown"))
    columns = {name: frame[name] for name in frame.columns if name in sites}
    if not columns:
        raise ValueError(f"None of the frame's columns, {list(frame.columns)}, is a site: {sites}.")
    return columns


def _refuse_partial_gaps(name: str, values: Any, info: SiteInfo) -> None:
    if info.gap_ndim == 0 or not has_gaps(values):
        return
    if (partial := find_partial_gaps(~np.isnan(np.asarray(values)), info.gap_ndim)).any():
        raise ValueError(
            f"The observation of {name!r} has a gap inside an event,"
            f" {describe_first(values, partial, info.gap_ndim)}, which {info.family} cannot"
            " integrate out. Mark the whole event as missing."
        )

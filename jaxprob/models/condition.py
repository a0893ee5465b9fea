"""Fixing sites at observed values."""

from typing import Any

import numpy as np

from jaxprob._arrays import as_data, describe_first, is_traced
from jaxprob.models.model import Model, require_model


def condition(model: Model, data: Any = (), /, **observations: Any) -> Model:
    """The model with some sites observed: its density is p(unknowns, data), as a posterior's is.

    Observations come by keyword, as a mapping, or as a data frame, whose other columns are
    ignored. Each has its site's shape, or extra leading axes for independent repeats.

    >>> @jp.model
    ... def coin(site):
    ...     site("heads", jp.Bernoulli(probs=site("bias", jp.Uniform(0, 1))))
    >>> posterior = jp.condition(coin(), heads=[1, 0, 1])
    >>> print(f"{jnp.exp(posterior.log_prob({'bias': 0.5})):.3f}")
    0.125
    """
    require_model(model, "The first argument of condition")
    if hasattr(data, "columns"):
        data = _columns_that_are_sites(model, data)
    try:
        given = dict(data, **observations)
    except (TypeError, ValueError):
        raise TypeError(
            f"Observations must be named, as in condition(model, y=y), but got {data!r:.80}."
        ) from None
    arrays = {name: as_data(value, f"The observation of {name!r}") for name, value in given.items()}
    for name, array in arrays.items():
        _refuse_gaps(name, array)

    posterior = model._with(observed=model.observed | arrays)
    sites = posterior._outline().sites
    seen = {name for name, info in sites.items() if info.kind == "observed"} - set(model.observed)
    if not seen >= set(arrays):
        model._outline().check_names(arrays, "condition", "unknown")
    for name, array in posterior.observed.items():
        sites[name].require_in_support(f"The observation of {name!r}", array)
    return posterior


def _columns_that_are_sites(model: Model, frame: Any) -> dict[str, Any]:
    sites = list(model._outline().of_kind("unknown"))
    columns = {name: frame[name] for name in frame.columns if name in sites}
    if not columns:
        raise ValueError(f"None of the frame's columns, {list(frame.columns)}, is a site: {sites}.")
    return columns


def _refuse_gaps(name: str, array: Any) -> None:
    if not is_traced(array) and (gaps := np.isnan(np.asarray(array))).any():
        raise ValueError(
            f"The observation of {name!r} has a gap: {describe_first(array, gaps)}. Drop those rows"
            " from the observation and from the model's arguments."
        )

"""Interventions: setting a site, as opposed to observing it."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import has_gaps, is_float, is_traced, to_device
from jaxprob.core.host import array_module, on_host
from jaxprob.core.inputs import as_data, describe_first
from jaxprob.models.by_label import in_the_sites_order
from jaxprob.models.model import Model, require_model
from jaxprob.models.outline import Outline, SiteInfo, marked_as_unknown
from jaxprob.models.rewriting.imputation import SUFFIX
from jaxprob.models.rewriting.intervention import Intervention


def do(model: Model, mapping: Any = (), /, **values: Any) -> Model:
    """The model with some sites set to constants: p(the rest | do(site = value)).

    Each value is broadcast to its site's shape. The site has no density, loses any observation, and
    is kept as a recorded value. So unlike `condition`, this says nothing about the site's causes.
    For a site over groups, a pandas series with their labels as its index is matched by those.

    >>> @jp.model
    ... def trial(site):
    ...     dose = site("dose", jp.Normal(site("illness", jp.Normal(0, 1)), 1), shape=(3,))
    ...     site("response", jp.Normal(2 * dose, 1))
    >>> print(jp.do(trial(), dose=2).sample(jax.random.key(0))["dose"])
    [2. 2. 2.]
    """
    require_model(model, "The first argument of do")
    try:
        given = dict(mapping, **values)
    except (TypeError, ValueError):
        raise TypeError(
            f"The sites to set must be named, as in do(model, dose=2), but got {mapping!r:.80}."
        ) from None
    outline = model._outline()
    outline.check_names(given, "do", "unknown", "observed", "record")
    for name in given:
        if name.endswith(SUFFIX) and name.removesuffix(SUFFIX) in model.observed:
            raise ValueError(f"do names {name!r}, which is only the gaps of a site. Set the site.")
    rules = {name: Intervention(_read(name, x, outline.sites[name])) for name, x in given.items()}
    observed = {name: data for name, data in model.observed.items() if name not in given}
    return model._with(_rules=model._rules | rules)._observing(observed)


def effects_of_interventions(model: Model) -> Mapping[str, set[str]]:
    """For each site that is set, those that depend on it."""
    rules = {name: rule for name, rule in model._rules.items() if isinstance(rule, Intervention)}
    if not rules:
        return {}

    def marked() -> Model:
        own = {name: Intervention(marked_as_unknown(x.value, name)) for name, x in rules.items()}
        return model._with(_rules=model._rules | own)._ready_for_an_outline()

    flow = model._flow(Outline.of(lambda choose: marked()._run(choose)))
    return {name: flow.descendants([name]) - {name} for name in rules}


def _read(name: str, value: Any, info: SiteInfo) -> Array:
    what = f"The value that do gives {name!r}"
    array = on_host(as_data(in_the_sites_order(value, info, what), what))
    if has_gaps(array):
        raise ValueError(f"{what} has a gap: {describe_first(array, np.isnan(array))}.")
    # Whole numbers stay integers at a discrete site, so that they can be used as indices.
    is_whole = not is_float(array) or (not is_traced(array) and np.all(array == np.floor(array)))
    if info.is_discrete:
        dtype = jnp.result_type(int if is_whole else float)
    else:
        dtype = info.dtype if is_whole or jnp.issubdtype(info.dtype, jnp.floating) else array.dtype
    try:
        return to_device(array_module(array).broadcast_to(array, info.shape), dtype)
    except ValueError:
        raise ValueError(
            f"{what} has shape {array.shape}, but must broadcast to the site's, {info.shape}."
        ) from None

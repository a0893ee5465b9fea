"""Interventions: setting a site, as opposed to observing it."""

from collections.abc import Collection
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import has_gaps, is_float, is_traced, to_device
from jaxprob.core.columns import in_order
from jaxprob.core.host import array_module, on_host
from jaxprob.core.inputs import as_data, describe_first
from jaxprob.models.condition import in_the_sites_order
from jaxprob.models.data import alignment
from jaxprob.models.data.tags import Tags
from jaxprob.models.model import Model, require_model
from jaxprob.models.observations import Observation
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
    rules = {name: _intervention(model, name, x, outline.sites[name]) for name, x in given.items()}
    indices = {f"the value of {name!r}": rule._tags.index for name, rule in rules.items()}
    alignment.require_one_order(model.arguments, indices)
    observed = {name: data for name, data in model.observed.items() if name not in given}
    return model._with(_rules=model._rules | rules)._observing(observed)


def effects_of_interventions(
    model: Model, names: Collection[str], fixed: Collection[str]
) -> set[str]:
    """The sites that depend on these, which are set, other than through a `fixed` one."""
    if not names:
        return set()

    def marked() -> Model:
        rules = {name: x for name, x in model._rules.items() if isinstance(x, Intervention)}
        own = {name: Intervention(marked_as_unknown(rules[name].value, name)) for name in names}
        return model._with(_rules=model._rules | own)._ready_for_an_outline()

    flow = model._flow(Outline.of(lambda choose: marked()._run(choose)))
    return flow.descendants(names, fixed).difference(names)


def _intervention(model: Model, name: str, value: Any, info: SiteInfo) -> Intervention:
    """Labels are read as the site's data was, if that is categorical."""
    what = f"The value that do gives {name!r}"
    known = model.observed[name]._tags if name in model.observed else Tags()
    if isinstance(value, str) and known.categories is not None:
        array, tags = to_device(np.zeros((), np.int32)), Tags(categories=(value,))
    else:
        value = in_order(value, known.columns, what)
        array, tags = as_data(value, what), Tags.of(value)
    if known.categories is not None and tags.categories is not None:
        array = alignment.with_categories(array, tags, known.categories, what)
        tags = tags.replace(categories=known.categories)
    data = in_the_sites_order(Observation(array)._with(_tags=tags), info, what)
    return Intervention(_in_the_sites_form(data.values, info, what))._with(_tags=data._tags)


def _in_the_sites_form(value: Array, info: SiteInfo, what: str) -> Array:
    array = on_host(value)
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

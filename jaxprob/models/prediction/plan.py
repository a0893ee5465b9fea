"""Which sites a prediction keeps, in whole or in part, and which it draws."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxprob.core import labels as labelling
from jaxprob.core.arrays import Shape, is_traced
from jaxprob.core.display import listing
from jaxprob.models.do import effects_of_interventions
from jaxprob.models.flow import Flow, sites_among
from jaxprob.models.model import require_drawable
from jaxprob.models.outline import SiteInfo
from jaxprob.models.prediction.carrying import Carried, extension
from jaxprob.models.prediction.fitted import Fitted, as_arrays, common_leading_shape
from jaxprob.models.prediction.forward import FittedGroups, Forward
from jaxprob.models.prediction.matching import Change, Match
from jaxprob.models.rewriting.imputation import SUFFIX, imputations
from jaxprob.models.rewriting.intervention import Intervention


class Options(NamedTuple):
    resample: tuple[str, ...]
    keep: tuple[str, ...]
    extend: tuple[str, ...]


class Plan(NamedTuple):
    forward: Forward
    draws: dict[str, Array]  # for those of them that need one
    shape: Shape  # of the draws' leading axes
    hidden: frozenset[str]  # the sites that stay as they were drawn, and so are not returned

    @classmethod
    def of(cls, match: Match, flow: Flow, fitted: Fitted, options: Options) -> "Plan":
        model, outline = match.model, match.outline
        stale = _stale_sites(match, flow, fitted, options)
        _check_options(match, stale, fitted, options)
        arrays = as_arrays(fitted.draws_for(outline))
        outline.check_names(arrays, "draws", "unknown", "observed", "record")
        imputed = [name + SUFFIX for name in imputations(model.observed)]
        unknowns = {n: x for n, x in outline.of_kind("unknown").items() if n not in imputed}
        kept = [name for name in unknowns if name in arrays and name not in stale]

        data = {name: fitted.observed[name] for name in options.extend if name not in kept}
        data |= {name: model.observed[name] for name in options.keep if name in model.observed}
        carried = {name: Carried() for name in kept}
        carried |= {n: Carried.of_data(x, fitted.fills(n, x)) for n, x in data.items()}
        require_drawable({name: info for name, info in unknowns.items() if name not in carried})
        _require_parents(flow, kept, set(unknowns).difference(arrays, data, stale))
        match.require_fit_for([*kept, *options.extend])

        draws, shapes = {name: arrays[name] for name in kept}, {}
        for name, each in carried.items():
            if each.gaps is not None:
                draws |= {name: as_arrays({name: fitted.draws[name + SUFFIX]})[name]}
                shapes[name] = each.gaps.shape
            elif name in kept:
                shapes[name] = _shape_in_the_fit(match, name, arrays[name], options)
        _require_own_rows(match, fitted, set(kept).difference(options.keep, options.extend))
        if draws:
            shape = common_leading_shape(draws, shapes)
        else:  # the draws only say how many predictions to make
            ranks = {name: x.ndim - len(outline.sites[name].shape) for name, x in arrays.items()}
            shape = next((arrays[name].shape[:n] for name, n in ranks.items() if n >= 0), ())

        for name, each in carried.items():
            if name in kept or name not in options.keep:
                old = shapes[name] if each.data is None else each.data.shape
                each = _moved(match, name, each, old)
            carried[name] = each.checked(name, outline.sites[name], _is_recurrent(flow, name))
        hidden = (
            name
            for name in kept
            if not (match.axes[name] or name in (*options.extend, *options.keep))
        )
        groups = FittedGroups.of(match, {name: shapes[name] for name in kept})
        forward = Forward(
            model._observing({}), carried, groups, tuple(outline.shapes("observed").items())
        )
        return cls(forward, draws, shape, frozenset(hidden))


def _stale_sites(match: Match, flow: Flow, fitted: Fitted, options: Options) -> set[str]:
    """Those whose draws do not apply, since something on which they depend is drawn or set."""

    def is_as_fitted(name: str, value: Array) -> bool:
        drawn = fitted.draws.get(name)
        if is_traced(drawn, value):
            return name in dict(fitted.memory.layout.interventions)
        fits = drawn is not None and np.shape(drawn)[np.ndim(drawn) - value.ndim :] == value.shape
        return fits and bool(np.all(np.asarray(drawn) == np.asarray(value)))

    rules = match.model._rules.items()
    changed = [n for n, x in rules if isinstance(x, Intervention) and not is_as_fitted(n, x.value)]
    by_interventions = effects_of_interventions(
        match.model, changed, (*options.keep, *options.extend)
    )
    return flow.descendants(options.resample, options.keep) | by_interventions


def _require_own_rows(match: Match, fitted: Fitted, kept: Collection[str]) -> None:
    names = [name for name, _ in fitted.memory.layout.sites_by_row if name in kept]
    if match.has_other_rows and names:
        raise _other_rows(
            names[0], "has an element for each row of the fit, and these are other rows"
        )


def _other_rows(name: str, problem: str) -> ValueError:
    return ValueError(
        f"Site {name!r} {problem}. If they are the same units, pass keep={name!r}. To draw it for"
        f" new ones, pass resample={name!r}. To go on from the fitted entries, give the model the"
        f" fitted rows and then the new ones, and pass extend={name!r}."
    )


def _check_options(match: Match, stale: Collection[str], fitted: Fitted, options: Options) -> None:
    outline = match.outline
    outline.check_names(options.resample, "resample", "unknown", "observed")
    outline.check_names(options.keep, "keep", "observed", "unknown")
    outline.check_names(options.extend, "extend", "unknown", "observed")
    for name in options.keep:
        if name in options.resample or name in options.extend:
            raise ValueError(f"keep names {name!r}, so resample and extend must not.")
        if outline.sites[name].kind == "unknown" and name not in fitted.draws:
            raise ValueError(
                f"keep names {name!r}, which is an unknown of which there are no draws."
            )
    for name in options.extend:
        if name in stale:
            raise ValueError(f"extend names {name!r}, which resample would draw afresh.")
        has_draws = name in fitted.draws and outline.sites[name].kind == "unknown"
        if not has_draws and name not in fitted.observed:
            raise ValueError(
                f"extend names {name!r}, of which there are neither draws nor the fitted data. If"
                " it was observed, pass the run with its target. Or condition the longer model on"
                " jp.missing of the data, padded with NaN, and put the site in keep=."
            )


def _shape_in_the_fit(match: Match, name: str, draws: Array, options: Options) -> Shape:
    shape = match.fitted_shape(name)
    if draws.ndim < len(shape):
        return shape
    found = draws.shape[draws.ndim - len(shape) :]
    if name in options.extend:
        return tuple(shape[i] if i in match.axes[name] else size for i, size in enumerate(found))
    if found != shape and (match.has_other_rows or np.less_equal(found, shape).all()):
        raise _other_rows(name, f"has draws of shape {draws.shape}, but now has the shape {shape}")
    return shape


def _moved(match: Match, name: str, carried: Carried, old: Shape) -> Carried:
    info, axes = match.outline.sites[name], match.axes[name]
    sources = extension(name, old, info.shape, axes)
    purpose = "the new entries of"
    for axis, change in axes.items():
        sources[axis] = change.sources
        if change.unseen:
            purpose = f"the unseen {change.name} {listing(map(labelling.text, change.unseen))} of"
            _require_all_fitted(name, info, axis, change)
    carried = carried.moved(info.shape, sources, purpose)
    if info.is_improper and carried.known is not None:
        raise NotImplementedError(
            f"predict cannot draw {purpose} {name!r}, since its prior is improper. Give the groups"
            " or the steps a distribution."
        )
    return carried


def _require_all_fitted(name: str, info: SiteInfo, axis: int, change: Change) -> None:
    is_joint = axis >= len(info.shape) - info.event_ndim and info.family != "Independent"
    if is_joint and np.sum(change.sources >= 0) < len(change.fitted):
        raise ValueError(
            f"The unseen groups of {name!r} depend on all the fitted ones, but the new data lacks"
            f" some. Give the model data for every {change.name} of the fit too."
        )


def _is_recurrent(flow: Flow, name: str) -> bool:
    return name in flow.descendants(n for n in flow.uses if name in sites_among(flow.parents(n)))


def _require_parents(flow: Flow, kept: Collection[str], lacking: Collection[str]) -> None:
    for name in kept:
        if drawn := sorted(sites_among(flow.parents(name)).intersection(lacking)):
            raise ValueError(
                f"draws has {name!r} but lacks {listing(drawn)}, on which it depends, so the two"
                " would be unrelated. Pass draws of both, or put what is lacking in resample=."
            )

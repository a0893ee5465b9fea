"""Which sites a prediction keeps, in whole or in part, and which it draws."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxprob.core import labels as labelling
from jaxprob.core.arrays import Shape
from jaxprob.core.display import listing, warn
from jaxprob.models.do import effects_of_interventions
from jaxprob.models.flow import Flow, sites_among
from jaxprob.models.model import require_drawable
from jaxprob.models.outline import SiteInfo
from jaxprob.models.prediction.carrying import Carried, extension
from jaxprob.models.prediction.fitted import Fitted, as_arrays, common_leading_shape
from jaxprob.models.prediction.matching import Change, Match
from jaxprob.models.rewriting.imputation import SUFFIX, imputations

_SERIES = "GaussianRandomWalk", "HiddenMarkov", "LinearGaussianSSM"


class Options(NamedTuple):
    resample: tuple[str, ...]
    keep: tuple[str, ...]
    extend: tuple[str, ...]


class Plan(NamedTuple):
    carried: dict[str, Carried]
    draws: dict[str, Array]  # for those of them that need one
    shape: Shape  # of the draws' leading axes
    hidden: frozenset[str]  # the sites that stay as they were drawn, and so are not returned

    @classmethod
    def of(cls, match: Match, flow: Flow, fitted: Fitted, options: Options) -> "Plan":
        model, outline = match.model, match.outline
        _check_options(match, flow, fitted, options)
        arrays = as_arrays(fitted.draws_for(outline))
        outline.check_names(arrays, "draws", "unknown", "observed", "record")
        imputed = [name + SUFFIX for name in imputations(model.observed)]
        unknowns = {n: x for n, x in outline.of_kind("unknown").items() if n not in imputed}
        stale = flow.descendants(options.resample)
        kept = [name for name in unknowns if name in arrays and name not in stale]

        data = {name: fitted.observed[name] for name in options.extend if name not in kept}
        data |= {name: model.observed[name] for name in options.keep}
        carried = {name: Carried() for name in kept}
        carried |= {n: Carried.of_data(x, fitted.fills(n, x)) for n, x in data.items()}
        require_drawable({name: info for name, info in unknowns.items() if name not in carried})
        _warn_of_ignored_terms(match, flow, carried, kept, set(unknowns).difference(arrays, data))
        match.warn_of_bare_axes(kept)

        draws, shapes = {name: arrays[name] for name in kept}, {}
        for name, each in carried.items():
            if each.gaps is not None:
                draws |= {name: as_arrays({name: fitted.draws[name + SUFFIX]})[name]}
                shapes[name] = each.gaps.shape
            elif name in kept:
                shapes[name] = _shape_in_the_fit(match, name, arrays[name], options)
        if draws:
            shape = common_leading_shape(draws, shapes)
        else:  # the draws only say how many predictions to make
            ranks = {name: x.ndim - len(outline.sites[name].shape) for name, x in arrays.items()}
            shape = next((arrays[name].shape[:n] for name, n in ranks.items() if n >= 0), ())

        for name, each in carried.items():
            if name not in options.keep:
                old = shapes[name] if each.data is None else each.data.shape
                each = _moved(match, flow, name, each, old)
            carried[name] = each.checked(name, outline.sites[name], _is_recurrent(flow, name))
        hidden = (name for name in kept if not (match.axes[name] or name in options.extend))
        return cls(carried, draws, shape, frozenset(hidden))


def _check_options(match: Match, flow: Flow, fitted: Fitted, options: Options) -> None:
    outline = match.outline
    outline.check_names(options.resample, "resample", "unknown", "observed")
    outline.check_names(options.keep, "keep", "observed")
    outline.check_names(options.extend, "extend", "unknown", "observed")
    stale = flow.descendants(options.resample)
    for name in options.keep:
        if name in options.resample or name in options.extend:
            raise ValueError(f"keep names {name!r}, so resample and extend must not.")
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
    if found != shape and np.less_equal(found, shape).all():
        raise ValueError(
            f"The value of {name!r} has shape {draws.shape}, but must end in the site's shape,"
            f" {shape}. To keep the fitted entries and draw the further ones, pass extend={name!r}."
        )
    return shape


def _moved(match: Match, flow: Flow, name: str, carried: Carried, old: Shape) -> Carried:
    info, axes = match.outline.sites[name], match.axes[name]
    sources = extension(name, old, info.shape, axes)
    purpose = "the new entries of"
    for axis, change in axes.items():
        sources[axis] = change.sources
        if change.unseen:
            purpose = f"the unseen {change.name} {listing(map(labelling.text, change.unseen))} of"
            _check_unseen(name, info, axis, change, _is_recurrent(flow, name))
    carried = carried.moved(info.shape, sources, purpose)
    if info.is_improper and carried.known is not None:
        raise NotImplementedError(
            f"predict cannot draw {purpose} {name!r}, since its prior is improper. Give the groups"
            " or the steps a distribution."
        )
    return carried


def _check_unseen(name: str, info: SiteInfo, axis: int, change: Change, is_recurrent: bool) -> None:
    first_of_event = len(info.shape) - info.event_ndim
    is_time = is_recurrent and axis < info.num_scans
    is_time |= info.family in _SERIES and axis == first_of_event
    if is_time and not change.unseen_come_last:
        raise NotImplementedError(
            f"Site {name!r} takes one step for each {change.name}, so it can only go on after"
            f" {labelling.text(change.fitted[-1])}, but the new data has"
            f" {listing(map(labelling.text, change.unseen))}. Fit it with all of them, as the"
            " categories of the column."
        )
    is_joint = axis >= first_of_event and info.family != "Independent"
    if is_joint and np.sum(change.sources >= 0) < len(change.fitted):
        warn(
            f"The unseen groups of {name!r} are drawn given only those fitted ones that the new"
            f" data has. To use them all, give the model data for every {change.name} of the fit."
        )


def _is_recurrent(flow: Flow, name: str) -> bool:
    return name in flow.descendants(n for n in flow.uses if name in sites_among(flow.parents(n)))


def _warn_of_ignored_terms(
    match: Match,
    flow: Flow,
    carried: Mapping[str, Carried],
    kept: Collection[str],
    lacking: Collection[str],
) -> None:
    """A forward run draws each site given only those before it."""
    for name in match.outline.of_kind("factor"):
        if drawn := sorted(sites_among(flow.parents(name)).difference(carried)):
            warn(
                f"predict draws {listing(drawn)} as if the factor {name!r} were not there. Put it"
                " into the distribution of a site, or sample the model with jp.nuts."
            )
    for name in carried:
        parents = {parent.removesuffix(SUFFIX) for parent in sites_among(flow.parents(name))}
        if name in kept and (drawn := sorted(parents.intersection(lacking))):
            warn(
                f"draws has {name!r} but lacks {listing(drawn)}, on which it depends, so the two"
                " will be unrelated. Pass draws of both, or put what is lacking in resample=."
            )
        elif name not in kept and (drawn := sorted(parents.difference(carried))):
            warn(
                f"predict keeps the data of {name!r} but draws {listing(drawn)}, on which it"
                " depends, so the two will be unrelated. Keep both, or pass draws of them."
            )
    for name, effects in effects_of_interventions(match.model).items():
        if stale := sorted(effects.intersection(carried)):
            warn(
                f"predict keeps {listing(stale)} as fitted, though it depends on {name!r}, which"
                " jp.do has set, so it will not respond. Put it in resample= to draw it afresh."
            )

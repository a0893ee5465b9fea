"""A model on new data, matched with a fit by its labels.

Where it can, the model runs with all the fitted groups in their places, and unseen ones after them.
So whatever it does across groups, such as centring them or summing over years, is as in the fit.
A model that has other data for each of its own groups runs with just those.
"""

import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxprob.core import labels as labelling
from jaxprob.core.arrays import Shape, is_traced, to_device
from jaxprob.core.display import listing
from jaxprob.core.labels import Labels
from jaxprob.models.axis_labels import AxisLabels
from jaxprob.models.checks.indices import other_categories
from jaxprob.models.data import times
from jaxprob.models.memory import Memory
from jaxprob.models.model import Model
from jaxprob.models.outline import Outline
from jaxprob.models.prediction import reading
from jaxprob.models.series import steps_in_time


class Change(NamedTuple):
    """Of one grouping whose labels are not those of the fit."""

    name: str
    fitted: Labels
    own: Labels  # of the new data
    used: Labels  # with which the model runs
    may_grow: bool = False  # whether the model has no data of its own for each group
    is_time: bool = False  # whether the groups are the steps of a series
    fault: Exception | None = None  # why the new times do not go on from the fitted ones

    @property
    def sources(self) -> np.ndarray:
        """For each label that is used, its place in the fit, or -1."""
        return labelling.places(self.used, self.fitted)

    @property
    def unseen(self) -> Labels:
        return labelling.joined(self.fitted, self.used)[len(self.fitted) :]

    @property
    def has_the_fitted_first(self) -> bool:
        return np.array_equal(self.sources[: len(self.fitted)], np.arange(len(self.fitted)))

    def require_a_continuation(self, site: str) -> None:
        """Of a series, as far as its labels show."""
        if self.fault is not None:
            raise self.fault
        has_an_order = labelling.kind_of(self.used[0]) != "text" and labelling.is_sorted(
            self.fitted
        )
        if not self.has_the_fitted_first or (has_an_order and not labelling.is_sorted(self.used)):
            raise NotImplementedError(
                f"Site {site!r} takes one step for each {self.name}, so it can only go on after"
                f" {labelling.text(self.fitted[-1])}, with all the fitted steps before, but the new"
                f" data has {listing(map(labelling.text, self.unseen or self.used))}. Fit it with"
                " all of them, as the categories of the column, or give the model the whole"
                " series."
            )


class Match(NamedTuple):
    model: Model
    outline: Outline
    changes: tuple[Change, ...]
    axes: Mapping[str, Mapping[int, Change]]  # by site, those that run over changed groups
    has_other_rows: bool  # than the fit's, where that matters and can be seen

    @classmethod
    def of(cls, model: Model, memory: Memory, only_with_rows: bool = False) -> "Match":
        """`only_with_rows` leaves out the unseen labels that no row has."""
        fitted = dict(memory.labels.coords)
        model = _respelled(reading.by_name(model, memory), fitted)
        own = model.arguments.labels_by_grouping()
        changed = [name for name in own if own[name] != fitted.get(name, own[name])]
        series = steps_in_time(
            model.arguments, changed, lambda x: model._with(arguments=x)._outline()
        )
        wanted, faults = {}, {}
        for name in changed:
            _require_one_kind(name, fitted[name], own[name])
            labels = _with_rows(model, own[name]) if only_with_rows else own[name]
            wanted[name] = labelling.joined(fitted[name], labels)
            try:
                if name in series:
                    wanted[name] = times.continued(fitted[name], labels, name) or wanted[name]
            except (ValueError, NotImplementedError) as fault:  # which matters if a site is kept
                faults[name] = fault

        model, outline, found = _widest(model, own, wanted)
        growing = {name for axes in found.values() for name in axes.values()}
        changes = {
            name: Change(
                name,
                fitted[name],
                own.get(name, labels),
                labels,
                name in growing,
                name in series,
                faults.get(name),
            )
            for name, labels in AxisLabels.of(model, outline).coords
            if name in changed or labels != fitted.get(name, labels)
        }
        axes: dict[str, dict[int, Change]] = {site: {} for site in outline.sites}
        for site, info in outline.sites.items():
            labelled = {axis.name for axis in info.axes}
            bare = [
                (i, name) for i, name in found.get(site, {}).items() if info.dims[i] not in labelled
            ]
            for axis, dim in [*enumerate(info.dims), *bare]:
                if dim in changes and info.shape[axis] == len(changes[dim].used):
                    axes[site][axis] = changes[dim]
        for change in changes.values():
            _require_one_kind(change.name, change.fitted, change.own)
        has_other_rows = reading.has_other_rows(model, memory)
        if (frozen := reading.with_statistics(model, outline, memory, has_other_rows)) is not model:
            model, outline = frozen, frozen._outline()
        return cls(model, outline, tuple(changes.values()), axes, has_other_rows)

    def counts_to_check(self) -> dict[str, int]:
        """For each array of codes that may have changed its meaning, its number of labels."""
        arguments = self.model.arguments
        counts = {name: len(labels) for name, labels in arguments.categories.items()}
        return counts | arguments.count_groups([change.name for change in self.changes])

    def fitted_shape(self, site: str) -> Shape:
        sizes = enumerate(self.outline.sites[site].shape)
        return tuple(
            len(self.axes[site][i].fitted) if i in self.axes[site] else n for i, n in sizes
        )

    def for_own_groups(self, site: str, value: Array) -> Array:
        """One value of a site, with the groups of the new data in their own order."""
        for axis, change in self.axes[site].items():
            if change.used != change.own:
                value = value.take(labelling.places(change.own, change.used), axis)
        return value

    def require_fit_for(self, kept: Collection[str]) -> None:
        """Raise unless the draws of these sites can be placed among this model's groups."""
        for site, change in itertools.product(kept, self.changes):
            info, size = self.outline.sites[site], len(change.fitted)
            if change in self.axes[site].values() and (
                change.is_time
                or (
                    change.unseen
                    and info.series_lengths
                    and info.dims[-info.event_ndim] == change.name
                )
            ):
                change.require_a_continuation(site)
            is_moved = not np.array_equal(change.sources, np.arange(size))
            if (
                is_moved
                and len(change.used) == size
                and size in info.shape
                and not any(info.dims)
                and not self.axes[site]
            ):
                raise ValueError(
                    f"Site {site!r} has an axis of {size} with no labels, and the groups by"
                    f" {change.name!r}, of which there are as many, have changed. If it runs over"
                    " them, give them as its dims=. If not, give it any other name there."
                )


Found = dict[str, dict[int, str]]  # by site and axis, the grouping that it runs over


def _widest(
    model: Model, own: Mapping[str, Labels], wanted: Mapping[str, Labels]
) -> tuple[Model, Outline, Found]:
    """The model with as many of the wanted labels as it can run with."""
    for names in _subsets(list(wanted)):
        labels = {name: wanted[name] for name in names}
        if (outline := _outline_if_sound(wide := _relabelled(model, labels), names)) is None:
            continue
        found: Found = {}
        for name in names:
            # One group more shows which axes run over the groups, and whether any data does.
            longer = _relabelled(wide, {name: (*wanted[name], wanted[name][0])})
            padded = _outline_if_sound(longer, names)
            if padded is None and len(wanted[name]) == len(own[name]):
                break
            for site, axis in _grown(outline, padded, len(wanted[name])) if padded else ():
                found.setdefault(site, {})[axis] = name
        else:
            return wide, outline, found
    return model, model._outline(), {}


def _subsets(names: list[str]) -> Iterator[tuple[str, ...]]:
    for size in range(len(names), 0, -1):
        yield from itertools.combinations(names, size)


def _relabelled(model: Model, labels: Mapping[str, Labels]) -> Model:
    return model._with(arguments=model.arguments.relabelled(labels))


def _outline_if_sound(model: Model, groupings: Collection[str]) -> Outline | None:
    """None if the model has data, or constants, that fit another number of groups."""
    try:
        outline = model._outline()
    except (TypeError, ValueError, IndexError):
        return None
    counts, arguments = model.arguments.count_groups(groupings), model.arguments
    if is_traced(arguments):  # only what is done with concrete codes can be followed
        pairs = zip(arguments.names, arguments.arrays, strict=True)
        arrays = tuple(
            to_device(np.zeros(x.shape, x.dtype)) if n in counts else x for n, x in pairs
        )
        model = model._with(arguments=arguments._with(arrays=arrays))
    steps = model._flow(model._outline() if is_traced(arguments) else outline).steps
    return None if any(x for step in steps for x in other_categories(step, counts)) else outline


def _grown(outline: Outline, padded: Outline, size: int) -> Iterator[tuple[str, int]]:
    for site in outline.sites.keys() & padded.sites.keys():
        pairs = zip(outline.sites[site].shape, padded.sites[site].shape, strict=False)
        yield from ((site, axis) for axis, pair in enumerate(pairs) if pair == (size, size + 1))


def _respelled(model: Model, fitted: Mapping[str, Labels]) -> Model:
    """With each unseen label that is a fitted one in another spelling as that one."""
    own = model.arguments.labels_by_grouping()
    spelled = {name: labelling.respelled(x, fitted.get(name, x)) for name, x in own.items()}
    labels = {name: tuple(dict.fromkeys(x)) for name, x in spelled.items() if x != own[name]}
    return model._with(arguments=model.arguments.relabelled(labels, spelled))


def _with_rows(model: Model, labels: Labels) -> Labels:
    """Those that a row has, in any of the groupings that share these labels."""
    codes = [x.codes for x in model.arguments.groupings_by_array().values() if x.labels == labels]
    return (
        labels if is_traced(codes) else tuple(labels[x] for x in np.unique(np.concatenate(codes)))
    )


def _require_one_kind(name: str, fitted: Labels, own: Labels) -> None:
    """Otherwise every group would silently count as unseen."""
    old, new = ({labelling.kind_of(label) for label in labels} for labels in (fitted, own))
    if old and new and not old & new:
        raise ValueError(
            f"The labels of {name!r} are {min(new)}, such as {own[0]!r}, but were {min(old)} in the"
            f" fit, such as {fitted[0]!r}, so none would match. Convert the column."
        )

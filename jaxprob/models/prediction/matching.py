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
from jaxprob.core.display import listing, warn
from jaxprob.core.labels import Labels
from jaxprob.models.axis_labels import AxisLabels, categories_read_by
from jaxprob.models.checks.indices import other_categories
from jaxprob.models.model import Model
from jaxprob.models.outline import Outline


class Change(NamedTuple):
    """Of one grouping whose labels are not those of the fit."""

    name: str
    fitted: Labels
    own: Labels  # of the new data
    used: Labels  # with which the model runs

    @property
    def sources(self) -> np.ndarray:
        """For each label that is used, its place in the fit, or -1."""
        return labelling.places(self.used, self.fitted)

    @property
    def unseen(self) -> Labels:
        return labelling.joined(self.fitted, self.used)[len(self.fitted) :]

    @property
    def unseen_come_last(self) -> bool:
        """Whether the labels are a series that goes on from the fitted one, as far as it shows."""
        is_prefix = np.array_equal(self.sources[: len(self.fitted)], np.arange(len(self.fitted)))
        is_time = labelling.kind_of(self.used[0]) != "text" and labelling.is_sorted(self.fitted)
        return is_prefix and (not is_time or labelling.is_sorted(self.used))


class Match(NamedTuple):
    model: Model
    outline: Outline
    changes: tuple[Change, ...]
    axes: Mapping[str, Mapping[int, Change]]  # by site, those that run over changed groups

    @classmethod
    def of(cls, model: Model, legend: AxisLabels, only_with_rows: bool = False) -> "Match":
        """`only_with_rows` leaves out the unseen labels that no row has."""
        fitted, own = dict(legend.coords), model.arguments.labels_by_grouping()
        changed = [name for name in own if own[name] != fitted.get(name, own[name])]
        wanted = {}
        for name in changed:
            _require_one_kind(name, fitted[name], own[name])
            labels = _with_rows(model, name, own[name]) if only_with_rows else own[name]
            wanted[name] = labelling.joined(fitted[name], labels)
        model, outline, found = _widest(model, own, wanted)
        changes = {
            name: Change(name, fitted[name], own.get(name, labels), labels)
            for name, labels in AxisLabels.of(model, outline).coords
            if name in changed or labels != fitted.get(name, labels)
        }
        axes: dict[str, dict[int, Change]] = {site: {} for site in outline.sites}
        for site, info in outline.sites.items():
            for axis, dim in [*enumerate(info.dims), *found.get(site, {}).items()]:
                if dim in changes and info.shape[axis] == len(changes[dim].used):
                    axes[site][axis] = changes[dim]
        for change in changes.values():
            _require_one_kind(change.name, change.fitted, change.own)
        model, outline = _with_fitted_categories(model, outline, dict(legend.categories))
        return cls(model, outline, tuple(changes.values()), axes)

    def counts_to_check(self) -> dict[str, int]:
        """For each array of codes that may have changed its meaning, its number of labels."""
        arguments = self.model.arguments
        counts = {name: len(labels) for name, labels in (arguments.categories or {}).items()}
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

    def warn_of_bare_axes(self, kept: Collection[str]) -> None:
        """A model that runs with its own groups needs to say which axes run over them."""
        for site, change in itertools.product(kept, self.changes):
            shape, size = self.outline.sites[site].shape, len(change.fitted)
            is_moved = not np.array_equal(change.sources, np.arange(size))
            if is_moved and len(change.used) == size and size in shape and not self.axes[site]:
                warn(
                    f"Site {site!r} has an axis of {size} with no labels, so its draws are taken by"
                    f" position. If that runs over {change.name!r}, give the groups as its dims=."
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


def _with_rows(model: Model, name: str, labels: Labels) -> Labels:
    if is_traced(codes := model.arguments.codes_of(name)):
        return labels
    return tuple(labels[code] for code in np.unique(np.concatenate(codes)))


def _require_one_kind(name: str, fitted: Labels, own: Labels) -> None:
    """Otherwise every group would silently count as unseen."""
    old, new = ({labelling.kind_of(label) for label in labels} for labels in (fitted, own))
    if old and new and not old & new:
        raise ValueError(
            f"The labels of {name!r} are {min(new)}, such as {own[0]!r}, but were {min(old)} in the"
            f" fit, such as {fitted[0]!r}, so none would match. Convert the column."
        )


def _with_fitted_categories(
    model: Model, outline: Outline, fitted: Mapping[str, Labels]
) -> tuple[Model, Outline]:
    arguments = model.arguments
    if arguments.categories is None:
        if names := [name for name in fitted if name in arguments.names]:
            warn(
                f"The categories of {listing(names)} do not pass through jit, so their codes are"
                " taken to be those of the fit. Use jp.groups, or build the model outside jit and"
                " close over it."
            )
        return model, outline
    own = categories_read_by(model, outline) if fitted else {}
    changed = {name: fitted[name] for name in own if own[name] != fitted.get(name, own[name])}
    for name, labels in changed.items():
        codes = np.unique(np.asarray(arguments.arrays[arguments.names.index(name)]))
        present = tuple(own[name][int(code)] for code in codes[codes == codes])
        if unseen := labelling.joined(labels, present)[len(labels) :]:
            raise ValueError(
                f"{name!r} has {listing(map(labelling.text, unseen))}, which the fit did not have"
                " among its categories. To draw new groups afresh, number them with jp.groups, and"
                " give that as the shape= of their site. To go by position, pass run.draws."
            )
    if not changed:
        return model, outline
    model = model._with(arguments=arguments.with_categories(changed))
    return model, model._outline()

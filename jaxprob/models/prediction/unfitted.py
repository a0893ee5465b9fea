"""Which unknowns a score must integrate out, because the fit's draws do not apply to its rows."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from jaxprob.core.arrays import is_traced, to_device
from jaxprob.models.data.groups import Groups
from jaxprob.models.prediction.effects import Effects
from jaxprob.models.prediction.fitted import Fitted
from jaxprob.models.prediction.forward import FittedGroups
from jaxprob.models.prediction.matching import Match
from jaxprob.models.prediction.units import Reach, Reaches
from jaxprob.models.rewriting.imputation import SUFFIX, imputations

Wanted = dict[str, tuple[Reach, np.ndarray]]


class Unfitted(NamedTuple):
    match: Match
    sites: tuple[str, ...] = ()  # the continuous ones whose draws are of other rows altogether
    known_classes: tuple[str, ...] = ()  # the discrete ones that stay at their draws
    effects: Effects | None = None  # for quadrature
    observed: frozenset[str] = frozenset()  # the sites that those reach
    needs_simulation: bool = False

    @classmethod
    def of(cls, match: Match, fitted: Fitted, keep: Collection[str]) -> "Unfitted":
        model, unknowns = match.model, match.outline.of_kind("unknown")
        by_row = {
            n: axis
            for n, axis in fitted.memory.layout.sites_by_row
            if n in unknowns and n not in keep
        }
        by_row = {name: axis for name, axis in by_row.items() if not name.endswith(SUFFIX)}
        discrete = [name for name, info in unknowns.items() if info.is_discrete]
        kept_classes = tuple(name for name in discrete if name in keep)
        if fitted.is_plain:
            return cls(match, known_classes=kept_classes)
        has_other_data = any(fitted.is_other_data(name, x) for name, x in model.observed.items())
        if not (match.has_other_rows or match.changes or has_other_data):
            return cls._left_out(match, by_row, keep)._replace(known_classes=kept_classes)

        gaps = [name + SUFFIX for name in imputations(model.observed)]
        classes = tuple(
            n for n in discrete if n not in by_row and n not in gaps and n in fitted.draws
        )
        continuous = {name: axis for name, axis in by_row.items() if name not in discrete}
        unseen = [name for name in unknowns if any(x.unseen for x in match.axes[name].values())]
        has_gaps = any(name not in discrete for name in gaps)
        if not (continuous or unseen or has_gaps):
            return cls(match, known_classes=classes)

        reaches = Reaches(model, match.outline)
        for name, axis in continuous.items():
            if reaches.of(name, axis) is None:
                raise ValueError(
                    f"Site {name!r} has an element for each row of the fit, and these are other"
                    " rows. Its elements act together, so they cannot be integrated out row by"
                    f" row. If the rows are the same units, pass keep={name!r}. Otherwise fit all"
                    " rows together, with the new ones as jp.missing, and score them with keep=."
                )
        simulated = cls(match, tuple(by_row), needs_simulation=True)
        is_centred = FittedGroups.of(
            match, {n: match.fitted_shape(n) for n in unknowns if n not in by_row}
        )
        if has_gaps or is_centred or set(discrete) - set(classes) or set(unseen) & set(discrete):
            return simulated
        match = _with_a_group_for_each_unseen_row(match)
        wanted = _wanted(reaches := Reaches(match.model, match.outline), match, continuous, unseen)
        found = wanted is not None and cls._by_quadrature(match, reaches, wanted)
        return (
            found._replace(sites=tuple(continuous), known_classes=classes) if found else simulated
        )

    @classmethod
    def _left_out(cls, match: Match, by_row: dict[str, int], keep: Collection[str]) -> "Unfitted":
        """For the fitted data: the effects that only one row tells of, where they are apart."""
        unknowns = match.outline.of_kind("unknown")
        if any(info.is_discrete for name, info in unknowns.items() if name not in keep):
            return cls(match)
        single = {
            x.name for x in match.model.arguments.groupings_by_array().values() if _is_one_each(x)
        }
        by_row = by_row | {
            name: axis
            for name, info in unknowns.items()
            for axis, dim in enumerate(info.dims)
            if dim in single and name not in keep
        }
        if not by_row:
            return cls(match)
        reaches, wanted = Reaches(match.model, match.outline), {}
        for name, axis in by_row.items():
            if reach := reaches.of(name, axis):
                wanted[name] = reach, np.ones(unknowns[name].shape[axis], bool)
        while apart := [
            n for n, (reach, _) in wanted.items() if not reach.unknowns <= wanted.keys()
        ]:
            del wanted[apart[0]]
        return cls._by_quadrature(match, reaches, wanted) or cls(match)

    @classmethod
    def _by_quadrature(cls, match: Match, reaches: Reaches, wanted: Wanted) -> "Unfitted | None":
        observed = frozenset[str]().union(*(reach.observed for reach, _ in wanted.values()))
        if not observed:
            return None
        # An effect that reaches no data integrates to 1, whatever its rows are.
        wanted = {name: x for name, x in wanted.items() if x[0].observed or x[0].unknowns}
        rows = np.arange(match.outline.sites[min(observed)].shape[0])
        effects = reaches.effects(wanted, rows)
        return None if effects is None else cls(match, effects=effects, observed=observed)


def _wanted(
    reaches: Reaches, match: Match, by_row: dict[str, int], unseen: list[str]
) -> Wanted | None:
    flags = {
        n: (axis, np.ones(match.outline.sites[n].shape[axis], bool)) for n, axis in by_row.items()
    }
    for name in unseen:
        (axis, change), *others = [(i, x) for i, x in match.axes[name].items() if x.unseen]
        if others:
            return None
        flags[name] = axis, change.sources < 0
    found = {name: reaches.of(name, axis) for name, (axis, _) in flags.items()}
    wanted = {name: (reach, flags[name][1]) for name, reach in found.items() if reach}
    return wanted if len(wanted) == len(found) else None


def _is_one_each(found: Groups) -> bool:
    if is_traced(found.codes):
        return False
    return 1 < len(found.codes) == len(np.unique(np.asarray(found.codes)))


def _with_a_group_for_each_unseen_row(match: Match) -> Match:
    """Each row is scored by itself, so rows need not share an effect that no data has told of."""
    arguments, changes = match.model.arguments, {x.name: x for x in match.changes}
    for name, found in arguments.groupings_by_array().items():
        change = changes.get(found.name)
        is_free = (
            change
            and change.unseen
            and change.may_grow
            and len(arguments.codes_of(found.name)) == 1
        )
        if not (change and is_free) or is_traced(found.codes):
            continue
        codes = np.array(found.codes)
        rows = np.flatnonzero(change.sources[codes] < 0)
        used = change.fitted + tuple(change.used[code] for code in codes[rows])
        codes[rows] = len(change.fitted) + np.arange(len(rows))
        arguments = arguments.relabelled({found.name: used})
        arguments = arguments.with_arrays({name: (to_device(codes), arguments.tags_of(name))})
        changes[found.name] = change._replace(used=used)
    model = match.model._with(arguments=arguments)
    axes = {site: {i: changes[x.name] for i, x in own.items()} for site, own in match.axes.items()}
    return match._replace(
        model=model, outline=model._outline(), changes=tuple(changes.values()), axes=axes
    )

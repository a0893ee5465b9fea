"""Groups whose labels do not say what the model takes them to say."""

from collections.abc import Collection

import numpy as np

from jaxprob.core import labels as labelling
from jaxprob.core.arrays import gathered, is_traced
from jaxprob.core.display import listing, warn
from jaxprob.models.data.arguments import Arguments
from jaxprob.models.data.groups import Groups
from jaxprob.models.graph import ModelGraph, arguments_of
from jaxprob.models.outline import Outline
from jaxprob.models.provenance import Origins, Provenance


def may_be_misused(arguments: Arguments) -> bool:
    groupings = arguments.groupings_by_array().values()
    return len({x.name for x in groupings}) > 1 or any(map(_is_reordering, groupings))


def check_groupings(
    arguments: Arguments,
    outline: Outline,
    provenance: Provenance[ModelGraph],
    by_label: Collection[str],
) -> None:
    """`by_label` names the arguments and observations that were matched by their labels."""
    _require_own_codes(arguments, outline, provenance)
    for codes, found in arguments.groupings_by_array().items():
        if len(arguments.codes_of(found.name)) == 1 and _is_reordering(found):
            _require_codes_in_use(codes, found, arguments, outline, provenance, by_label)


def warn_of_lookalikes(arguments: Arguments) -> None:
    """For a fit. They stay apart, since "Ms" and "MS" can be two things."""
    for codes, found in arguments.groupings_by_array().items():
        is_known = arguments.tags is not None and not arguments.tags_of(codes).has_chosen_labels
        if is_known and (alike := labelling.lookalikes(found.labels)):
            warn(
                f"The labels {listing(map(labelling.text, alike))} of {found.name!r} differ only in"
                " letter case, width or a final stop, and are fitted as separate groups. If they"
                " are one, spell them alike. If not, make the column categorical."
            )


def _require_own_codes(
    arguments: Arguments, outline: Outline, provenance: Provenance[ModelGraph]
) -> None:
    groupings, labels = arguments.groupings_by_array(), arguments.labels_by_grouping()
    for step, table, _ in provenance.lookups:
        index = [groupings.get(name) for name in arguments_of(step.inputs[1])]
        names = {found.name for found in index if found is not None}
        if not index or None in index or not provenance.is_plain_index(step.inputs[1]):
            continue
        for site, over in _groupings_along(table, outline).items():
            if over in labels and not any(_is_like(labels[x], labels[over]) for x in names):
                other = min(names)
                raise ValueError(
                    f"Site {site!r} runs over the groups by {over!r}, but is indexed by the codes"
                    f" of {other!r}, which has other labels. Number both columns by the labels of"
                    f" both: jp.groups(df, {over!r}, shared={other!r}) and jp.groups(df, {other!r},"
                    f" shared={over!r})."
                )


def _is_like(first: labelling.Labels, second: labelling.Labels) -> bool:
    return np.array_equal(labelling.places(first, second), np.arange(len(first)))


def _groupings_along(origins: Origins, outline: Outline) -> dict[str, str | None]:
    sites = ((x.source.name, x.axis) for x in origins if x.source.kind == "unknown")
    return {name: (*outline.sites[name].dims, None)[axis] for name, axis in sorted(sites)}


def _is_reordering(found: Groups) -> bool:
    """Whether it has one row for each group, in another order than that of the labels."""
    if is_traced(found.codes) or found.codes.shape != (len(found),):
        return False
    codes, rows = np.asarray(gathered(found.codes)), np.arange(len(found))
    return not np.array_equal(codes, rows) and np.array_equal(np.sort(codes), rows)


def _require_codes_in_use(
    name: str,
    found: Groups,
    arguments: Arguments,
    outline: Outline,
    provenance: Provenance[ModelGraph],
    by_label: Collection[str],
) -> None:
    """The shapes agree without `codes`, so each result would silently get another's label."""
    read = set().union(*map(arguments_of, provenance.graph.outputs))
    shapes = {own: x.shape for own, x in arguments.by_name.items() if own in read}
    alike = [
        own for own, shape in (shapes | outline.shapes("observed")).items() if len(found) in shape
    ]
    alike = [own for own in alike if own not in by_label]
    sites = [site for site, info in outline.sites.items() if found.name in info.dims]
    if sites and alike and name not in read:
        codes = np.asarray(gathered(found.codes))
        row = int(np.argmax(codes != np.arange(len(found))))
        raise ValueError(
            f"Site {sites[0]!r} is in the order of the labels of {found.name!r}, and {alike[0]!r}"
            " may be in that of the rows, but the model never uses the groups' codes. Row"
            f" {row} is {labelling.text(found.labels[codes[row]])!r}, and would be taken for"
            f" {labelling.text(found.labels[row])!r}. Index the site by .codes, or sort the frame."
        )

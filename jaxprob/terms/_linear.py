"""Fixed effects of numbers and of labels."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

import jaxprob as jp
from jaxprob.terms._columns import as_list, labelled_axis, numbers_of, require_variation


class _Features(NamedTuple):
    """The columns of the design matrix that one column of the data gives."""

    labels: list[str]
    centred: Array  # (rows, features)
    means: Array
    units: Array  # the change for which a weight's prior is stated


def linear(
    site: jp.Site,
    name: str,
    df: Any,
    columns: Hashable | Sequence[Hashable],
    *,
    scale: float = 1.0,
    intercept: jp.Distribution | bool = True,
    weights: jp.Distribution | None = None,
) -> Array:
    """intercept + X @ weights, of shape `(rows,)`, for some columns of a frame or a dict.

    A column of text or a categorical gets a weight for each level but the first, which is the
    baseline. `name.weights` are in the columns' own units, labelled `price` or `region:north`.
    They and `name.intercept` are recorded from what is sampled, which has no units or offsets:
    `name.standard_weights`, and `name.average`, the term's mean over the fitted rows.

    Args:
        scale: By default a weight is Normal(0, 2.5 scale), for one standard deviation of a number
            or for a change of level, and the average is StudentT(3, 0, 10 scale).
        intercept: Another prior for the average, or False for no intercept.
        weights: A prior for `name.weights` themselves: for one, or with a batch of them all.

    >>> @jp.model
    ... def sales(site, df):
    ...     site("y", jp.Normal(jp.terms.linear(site, "fixed", df, ["price", "region"]), 1))
    >>> sales({"price": [4.0, 5.0, 7.0], "region": ["east", "west", "north"]}).event_shape
    {'fixed.standard_weights': (3,), 'fixed.average': (), 'y': (3,)}
    """
    site, parts = site.scope(name), []
    for column in as_list(columns):
        read = _of_labels if jp.holds_labels(df, column) else _of_numbers
        parts.append(read(site, df, column, f"The column {column!r} of the term {name!r}"))
    if not parts:
        raise ValueError(f"The term {name!r} needs a column. For an intercept alone, use a site.")
    labels, *arrays = zip(*parts, strict=True)
    centred, means, units = (jnp.concatenate(each, -1) for each in arrays)

    axis = labelled_axis(f"{name}.column", [label for own in labels for label in own])
    if weights is None:  # sampled without units, which may be of any size
        standard = site("standard_weights", jp.Normal(0, 2.5 * scale), shape=axis)
        found = site.record("weights", standard / units, dims=axis)
    else:
        found = site("weights", weights.broadcast_to((len(axis),)), dims=axis)
    if intercept is False:
        return site.record("value", means @ found + centred @ found)
    average = site("average", jp.StudentT(3, 0, 10 * scale) if intercept is True else intercept)
    site.record("intercept", average - means @ found)
    return site.record("value", average + centred @ found)


def _of_numbers(site: jp.Site, df: Any, column: Hashable, what: str) -> _Features:
    x = numbers_of(site, df[column], what)
    require_variation(site, x, what)
    return _Features([str(column)], (x - x.mean())[:, None], x.mean()[None], x.std()[None])


def _of_labels(site: jp.Site, df: Any, column: Hashable, what: str) -> _Features:
    levels = jp.groups(df, column)
    # In a prediction the fit's levels come first, and the greatest code is the fit's.
    site.require(
        levels.codes <= levels.codes.max(),
        f"{what} has a level that the fit did not have, and a fixed effect says nothing of it. Drop"
        " those rows, or use jp.terms.varying.",
    )
    require_variation(site, levels.codes, what)
    has_level = (levels.codes[:, None] == jnp.arange(len(levels))).astype(float)
    shares = has_level.mean(0)
    site.require(shares > 0, f"{what} has a category without rows. Remove it from the categories.")
    labels = [f"{levels.name}:{label}" for label in levels.labels[1:]]
    return _Features(labels, (has_level - shares)[:, 1:], shares[1:], jnp.ones(len(labels)))

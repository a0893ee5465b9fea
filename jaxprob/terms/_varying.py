"""Intercepts and slopes that vary from group to group."""

from collections.abc import Hashable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

import jaxprob as jp
from jaxprob.terms._columns import as_list, labelled_axis, numbers_of, require_variation


def varying(
    site: jp.Site,
    name: str,
    df: Any,
    by: Hashable | Sequence[Hashable],
    *,
    slopes: Hashable | Sequence[Hashable] = (),
    scale: float = 1.0,
    spread: jp.Distribution | None = None,
    correlation: jp.Distribution | None = None,
) -> Array:
    """effects[group] @ (1, x - mean(x)), of shape `(rows,)`, with effects ~ Normal(0, S R S).

    The groups are those of `jp.groups(df, by)`, and one that the fit has not seen is drawn afresh.
    `name.effects` has a row for each: its intercept at the columns' means, and then its slopes in
    the columns' units. `name.scale` is the diagonal of S, and `name.correlation` is R. Without
    slopes they have the shapes `(groups,)` and `()`, and there is no correlation. With slopes, what
    is sampled is `name.standard_effects` and `name.standard_scale`, for standardised columns.

    Args:
        slopes: Columns of numbers. Put them in a `linear` term too, for their mean slopes.
        scale: By default the intercepts' scale is HalfStudentT(3, 2.5 scale), and so is a slope's
            for one standard deviation of its column.
        spread: Another prior for those scales, a slope's still for one standard deviation.
        correlation: Another prior than LKJ(2).

    >>> @jp.model
    ... def sales(site, df):
    ...     site("y", jp.Normal(jp.terms.varying(site, "shop", df, "shop", slopes=["price"]), 1))
    >>> sales({"price": [4.0, 5.0, 7.0], "shop": ["Ely", "Bath", "Hull"]}).event_shape
    {'shop.standard_scale': (2,), 'shop.correlation': (2, 2), 'shop.standard_effects': (3, 2),
     'y': (3,)}
    """
    site, groups, slopes = site.scope(name), jp.groups(df, *as_list(by)), as_list(slopes)
    spread = jp.HalfStudentT(3, 2.5 * scale) if spread is None else spread
    if not slopes:
        size = site("scale", spread)
        return site.record("value", site("effects", jp.Normal(0, size), shape=groups)[groups.codes])

    features, units = [jnp.ones(len(groups.codes))], [jnp.ones(())]
    for column in slopes:
        what = f"The column {column!r} of the term {name!r}"
        if jp.holds_labels(df, column):
            raise TypeError(f"{what} holds labels, but a slope needs numbers. Group by it instead.")
        x = numbers_of(site, df[column], what)
        require_variation(site, x, what)
        features.append((x - x.mean()) / x.std())
        units.append(x.std())

    axis = labelled_axis(f"{name}.effect", ["intercept", *map(str, slopes)])
    sizes = site("standard_scale", spread.broadcast_to((len(axis),)), dims=axis)
    site.record("scale", sizes / jnp.stack(units), dims=axis)
    correlation = jp.LKJ(len(axis), 2) if correlation is None else correlation
    root = jnp.linalg.cholesky(site("correlation", correlation, dims=(axis, axis)))
    population = jp.MultivariateNormal(scale_tril=sizes[:, None] * root)
    effects = site("standard_effects", population, shape=groups, dims=(groups, axis))
    site.record("effects", effects / jnp.stack(units), dims=(groups, axis))
    return site.record("value", (effects[groups.codes] * jnp.stack(features, 1)).sum(1))

"""A penalised cubic spline (Eilers and Marx, 1996), as a straight line and random wiggles."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxprob as jp
from jaxprob.terms._columns import numbers_of, onto_unit_interval, require_count


def smooth(
    site: jp.Site,
    name: str,
    x: Any,
    *,
    size: int = 20,
    scale: float = 1.0,
    spread: jp.Distribution | None = None,
    trend: jp.Distribution | None = None,
) -> Array:
    """A smooth function of the column x, of shape `(rows,)`, whose smoothness is learned.

    It is a sum of `size` cubic B-splines, evenly spaced over the fitted range, whose coefficients
    have normal second differences. Its mean over the fitted rows is 0, and beyond them it goes on
    as a straight line. `name.trend` is the rise of its straight part over the range, and
    `name.scale` is how far the rest typically departs from that. `name.weights` shape the rest.

    Args:
        size: The most wiggles that it can have are about half as many. More cost only time.
        scale: By default `name.trend` is Normal(0, 10 scale), and `name.scale` is
            HalfStudentT(3, 2.5 scale).
        spread: Another prior for `name.scale`.
        trend: Another prior for `name.trend`.

    >>> @jp.model
    ... def growth(site, age):
    ...     site("height", jp.Normal(jp.terms.smooth(site, "curve", age, size=10), 1))
    >>> growth([1.0, 2.0, 5.0]).event_shape
    {'curve.trend': (), 'curve.scale': (), 'curve.weights': (8,), 'height': (3,)}
    """
    site, what = site.scope(name), f"The column of the term {name!r}"
    require_count(size, 4, f"The size of the term {name!r}")
    place, _ = onto_unit_interval(site, numbers_of(site, x, what), what)
    basis = jnp.column_stack([place, _b_splines(place, size) @ _wiggles(size)])
    basis -= basis.mean(0)

    rise = site("trend", jp.Normal(0, 10 * scale) if trend is None else trend)
    roughness = site("scale", jp.HalfStudentT(3, 2.5 * scale) if spread is None else spread)
    weights = site("weights", jp.Normal(0, roughness), shape=size - 2)
    return site.record("value", basis @ jnp.append(rise, weights))


def _b_splines(place: Array, size: int) -> Array:
    """Of shape (rows, size). Outside [0, 1] each goes on along its tangent."""
    steps = place * (size - 3)
    inside = jnp.clip(steps, 0, size - 3)
    offset = inside[:, None] - np.arange(-1, size - 1, dtype=np.float32)
    outer, inner = jnp.maximum(2 - abs(offset), 0), jnp.maximum(1 - abs(offset), 0)
    slope = -jnp.sign(offset) * (outer**2 - 4 * inner**2) / 2
    return (outer**3 - 4 * inner**3) / 6 + slope * (steps - inside)[:, None]


def _wiggles(size: int) -> np.ndarray:
    """The coefficients that independent weights give, with a mean variance of 1."""
    differences = np.diff(np.eye(size), 2, axis=0)
    _, roots, shapes = np.linalg.svd(differences, full_matrices=False)
    # The sign of each shape is arbitrary, and a saved run must meet the same one again.
    wiggles = (shapes * np.sign(shapes[:, :1]) / roots[:, None])[::-1].T
    return wiggles / np.sqrt((wiggles**2).sum(1).mean())

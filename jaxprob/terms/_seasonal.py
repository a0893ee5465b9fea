"""A periodic function, as a short Fourier series."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxprob as jp
from jaxprob.terms._columns import labelled_axis, numbers_of, require_count, require_variation


def seasonal(
    site: jp.Site,
    name: str,
    t: Any,
    *,
    period: float,
    harmonics: int = 3,
    scale: float = 1.0,
    weights: jp.Distribution | None = None,
) -> Array:
    """The sum over k of a[k] sin(2 pi k t / period) + b[k] cos(2 pi k t / period), for each row.

    `name.weights` holds a and b, labelled `sin 1`, `cos 1`, `sin 2` and so on.

    Args:
        period: In the units of t.
        harmonics: The greatest k. More allow a sharper shape.
        scale: By default a[k] and b[k] are Normal(0, 2.5 scale / k).
        weights: Another prior: for one weight, or with a batch of them all.

    >>> @jp.model
    ... def weather(site, day):
    ...     site("y", jp.Normal(jp.terms.seasonal(site, "year", day, period=365.25), 1))
    >>> weather([10, 100, 200]).event_shape
    {'year.weights': (6,), 'y': (3,)}
    """
    site, what = site.scope(name), f"The column of the term {name!r}"
    require_count(harmonics, 1, f"The harmonics of the term {name!r}")
    site.require(jnp.asarray(period) > 0, f"The period of the term {name!r} must be positive.")
    t, orders = numbers_of(site, t, what), np.arange(1, harmonics + 1, dtype=np.float32)
    require_variation(site, t, what)
    angles = 2 * np.pi * (t % period / period)[:, None] * orders
    basis = jnp.stack([jnp.sin(angles), jnp.cos(angles)], -1).reshape(len(t), -1)

    labels = [f"{wave} {k}" for k in range(1, harmonics + 1) for wave in ("sin", "cos")]
    prior = jp.Normal(0, 2.5 * scale / jnp.repeat(orders, 2)) if weights is None else weights
    axis = labelled_axis(f"{name}.wave", labels)
    return site.record(
        "value", basis @ site("weights", prior.broadcast_to((len(axis),)), dims=axis)
    )

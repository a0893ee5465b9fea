"""Reading a term's columns. A statistic taken here is the fit's own when new rows are predicted."""

import numbers
from collections.abc import Hashable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxprob as jp


def as_list(columns: Hashable | Sequence[Hashable]) -> list[Hashable]:
    return list(columns) if isinstance(columns, list | tuple) else [columns]


def require_count(value: object, least: int, what: str) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{what} must be a Python int of at least {least}, but is {value!r}.")


def numbers_of(site: jp.Site, x: Any, what: str) -> Array:
    """One column, with a finite number in every row."""
    x = jnp.asarray(x if isinstance(x, Array) else np.asarray(x), float)
    if x.ndim != 1:
        raise ValueError(f"{what} must have one number for each row, but has shape {x.shape}.")
    site.require(
        jnp.isfinite(x), f"{what} has a gap, or is infinite. Drop those rows, or fill them in."
    )
    return x


def standardised(site: jp.Site, x: Array, what: str) -> tuple[Array, Array, Array]:
    """The column less its mean, with that mean and its standard deviation."""
    require_variation(site, x, what)
    return x - x.mean(), x.mean(), x.std()


def onto_unit_interval(site: jp.Site, x: Array, what: str) -> tuple[Array, Array]:
    """The column with its fitted range as [0, 1], and the width of that range."""
    require_variation(site, x, what)
    width = x.max() - x.min()
    return (x - x.min()) / width, width


def require_variation(site: jp.Site, x: Array, what: str) -> None:
    site.require(x.max() > x.min(), f"{what} is constant, so it can explain nothing. Leave it out.")


def labelled_axis(name: str, labels: Sequence[str]) -> jp.Groups:
    return jp.Groups(jnp.zeros(0, int), tuple(labels), name)

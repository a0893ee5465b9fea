"""Which terms of a density are sums over the rows of the data, as minibatches need them to be.

Shapes do not tell: a factor may be a sum already, or a mean, and a row's term may depend on the
other rows. So the terms of some rows are compared with those of their two halves.
"""

import math
from collections.abc import Callable, Collection
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxprob.core import host
from jaxprob.core.arrays import AnyArray, is_traced
from jaxprob.models.model import Model, site_key
from jaxprob.models.protocol import Request
from jaxprob.models.trace import log_terms
from jaxprob.tracing.staging import call_traced

_TOLERANCE = 1e-3


class Separation(NamedTuple):
    """Of the sites and factors."""

    sums: list[str]  # which are to be scaled up
    inseparable: list[str]  # which no scaling makes right
    untried: list[str]  # which are traced or not finite, and whose shape does not tell
    is_tried: bool  # every one


def sums_over_rows(
    model: Model,
    take: Callable[[Model, np.ndarray], Model],
    rows: np.ndarray,
    with_rows: Collection[str],
    reading_rows: Collection[str],
) -> Separation:
    """Sort the terms.

    Args:
        model: With all its data.
        take: Cuts a model down to some rows.
        rows: An even number of them, on which to try.
        with_rows: The sites whose shape changes with the number of rows.
        reading_rows: Those that depend on data that is cut down.
    """

    def terms_of_parts(model: Model) -> list[dict[str, Array]]:
        return [_terms_somewhere(take(model, part)) for part in (rows, *np.split(rows, 2))]

    whole, first, second = host.on_host(call_traced(terms_of_parts, model))
    factors, found = model._outline().of_kind("factor"), Separation([], [], [], True)
    for name, both in whole.items():
        halves = first[name], second[name]
        if is_traced(both) or not all(np.isfinite(x).all() for x in (both, *halves)):
            is_sum = name in with_rows or (name in reading_rows and name in factors)
            found = found._replace(is_tried=False)
            if name in reading_rows and name not in with_rows:
                found.untried.append(name)
        else:
            is_additive = _is_additive(both, *halves)
            is_sum = name in with_rows or (name in reading_rows and is_additive)
            is_mean = not is_sum and _is_close(both, (halves[0] + halves[1]) / 2)
            if not (is_mean or (is_sum and is_additive)):
                found.inseparable.append(name)
        if is_sum:
            found.sums.append(name)
    return found


def _terms_somewhere(model: Model) -> dict[str, Array]:
    """At unknowns that are nothing special, and the same whatever the rows."""

    def choose(request: Request) -> tuple[Array, None]:
        d = request.distribution
        if d.support._has_atoms:
            return d.sample(site_key(jax.random.key(0), request), request.shape), None
        bijector = d.support.bijector()
        shape = bijector._inverse_shape(d._draw_shape(request.shape))
        z = np.cos(np.arange(1, math.prod(shape) + 1)).reshape(shape) / 2
        return bijector.forward(z.astype(d._dtype)), None

    return log_terms(model._run(choose))


def _is_additive(both: AnyArray, first: AnyArray, second: AnyArray) -> bool:
    if both.ndim and both.shape == (2 * len(first), *first.shape[1:]):
        return _is_close(np.sort(both, 0), np.sort(np.concatenate([first, second]), 0))
    return _is_close(both.sum(), first.sum() + second.sum())


def _is_close(a: AnyArray, b: AnyArray) -> bool:
    return np.allclose(a, b, rtol=_TOLERANCE, atol=_TOLERANCE)

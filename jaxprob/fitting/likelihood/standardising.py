"""Choose a flow's units from its data, in closed form.

The result is a Gaussian copula with a regression on the context, from which the networks have only
to learn what is left. The rows that are held out decide whether the columns are bent, and how far
the correlations are shrunk.
"""

from typing import NamedTuple

import jax
import numpy as np

from jaxprob.core.arrays import AnyArray, is_traced
from jaxprob.core.host import array_module, product
from jaxprob.distributions.flows.standardiser import Standardiser, Units
from jaxprob.fitting.likelihood.rows import Rows, Split

_MOST_SEARCHED = 5000  # rows
_CENTRES = 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99  # quantiles
_LOG_BENDS = -1.5, -0.5, 0.5, 1.5, 3.0  # in units of the quartiles
_SLIGHT = -8.0  # a log bend that shows only so far out that the density would overflow
_SHRINKAGES = 1e-6, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 0.6, 1.0
_COLLINEAR = 3e-3  # of a column's spread, which the least shrinkage leaves it


class _Candidate(NamedTuple):
    units: Units  # of the context's columns, and then of x's
    root: AnyArray
    score: AnyArray


def standardiser_for(split: Split) -> Standardiser:
    dtype, size = split.rows.x.dtype, split.rows.x.shape[1]
    (learned, weights), (judged, scored) = map(_table, (split.learned, split.judged))
    xp, given = array_module(learned, weights), learned.shape[1] - size
    candidates = []
    for units in _straight_and_bent(learned, weights):
        v, (held, log_slopes) = units.apply(learned)[0], units.apply(judged)
        correlation, identity = product(v.T * weights, v), np.eye(v.shape[1], dtype=v.dtype)
        for shrinkage in _SHRINKAGES:
            root = xp.linalg.cholesky((1 - shrinkage) * correlation + shrinkage * identity)
            w = xp.linalg.solve(root, held.T).T
            log_probs = (log_slopes - w**2 / 2 - xp.log(root.diagonal()))[:, given:].sum(1)
            candidates.append(_Candidate(units, root, (scored * log_probs).sum()))
    stacked = jax.tree.map(lambda *each: xp.stack(each), *candidates)
    best = xp.nan_to_num(stacked.score, nan=-np.inf).argmax()
    units, root, _ = jax.tree.map(lambda x: x[best], stacked)
    own = root[given:, given:]
    standardiser = Standardiser(
        units=jax.tree.map(lambda x: x[given:], units),
        context_units=jax.tree.map(lambda x: x[:given], units),
        slopes=xp.linalg.solve(root[:given, :given].T, root[given:, :given].T).T,
        root=xp.tril(own, -1) + xp.diag(xp.log(own.diagonal())),
    )
    return jax.tree.map(lambda x: x.astype(dtype), standardiser)


def is_determined(standardiser: Standardiser) -> AnyArray:
    """For each column, whether the context and the columns before it leave it next to no spread."""
    return standardiser.root.diagonal() < np.log(_COLLINEAR)


def require_spread(x: AnyArray) -> None:
    if not is_traced(x) and (is_constant := (x == x[0]).all(0)).any():
        column = int(is_constant.argmax())
        raise ValueError(
            f"Column {column} of data is {x[0, column]} in every row, in {x.dtype}, so it has no"
            " density. Drop it, or subtract an offset if it varies only in later digits."
        )


def _table(rows: Rows) -> tuple[AnyArray, AnyArray]:
    """The context beside x, and weights that sum to 1. The host works in float64."""
    xp = array_module(rows)
    table = rows.x if rows.context is None else xp.concatenate([rows.context, rows.x], 1)
    weights = rows.weights.astype(float) if xp is np else rows.weights
    return table.astype(weights.dtype), weights / weights.sum()


def _straight_and_bent(table: AnyArray, weights: AnyArray) -> tuple[Units, Units]:
    """In the second, each column has the bend that makes it most normal, if that gains enough."""
    xp, some, share = array_module(table), table[:_MOST_SEARCHED], weights[:_MOST_SEARCHED]
    levels = np.array([0.25, 0.75, *_CENTRES], table.dtype)
    lower, upper, *centres = xp.quantile(some, levels, axis=0)
    median, zeros = centres[len(centres) // 2], xp.zeros_like(lower)
    reach = xp.abs(table - median).mean(0)
    reach = xp.where(reach > 0, reach, 1)
    straight = Units(median, xp.log(reach), zeros + _SLIGHT, zeros, zeros)
    # Where most values are tied, the quartiles say nothing of the scale.
    log_scale = xp.log(xp.where(upper > lower, upper - lower, reach))
    options = [straight] + [
        Units(centre, log_scale, zeros + log_bend, zeros, zeros)
        for centre in centres
        for log_bend in _LOG_BENDS
    ]
    scores = xp.stack([_normality(units, some, share / share.sum()) for units in options])
    gains = scores - scores[0] - (0.02 + np.log(len(some)) / len(some))
    chosen = xp.where(gains.max(0) > 0, gains.argmax(0), 0)
    bent = jax.tree.map(lambda *each: xp.stack(each)[chosen, np.arange(len(zeros))], *options)
    return _centred(straight, table, weights), _centred(bent, table, weights)


def _normality(units: Units, table: AnyArray, weights: AnyArray) -> AnyArray:
    """Each column's mean log likelihood, up to a constant, if it is normal in these units."""
    v, log_slopes = units.apply(table)
    return product(weights, log_slopes) - _moments(v, weights)[1]


def _centred(units: Units, table: AnyArray, weights: AnyArray) -> Units:
    shift, log_spread = _moments(units.apply(table)[0], weights)
    return units._replace(shift=shift, log_spread=log_spread)


def _moments(v: AnyArray, weights: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The mean and the log standard deviation, which is taken as 0 for a constant."""
    xp, mean = array_module(v), product(weights, v)
    variance = product(weights, (v - mean) ** 2)
    return mean, xp.log(xp.where(variance > 0, variance, 1)) / 2

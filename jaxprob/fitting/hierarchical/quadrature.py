"""Adaptive Gauss-Hermite quadrature, for groups that have one effect each.

With few binary rows or small counts in a group, its effect is far from Gaussian, and Laplace's
method takes the effects' scale to be too small.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.targets.passes.gaussian.conditional import Conditional
from jaxprob.targets.passes.gaussian.likelihood import Likelihood
from jaxprob.targets.passes.gaussian.structure import Structure, apply
from jaxprob.tracing.sparse_forms import SparseForm

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(25)
_MOST_ROWS = 100  # in the median group. With more, its effect is as good as Gaussian


class Groups(NamedTuple):
    """The effect of each row. One that has none is given a number beyond them."""

    of_residuals: np.ndarray
    of_terms: np.ndarray

    @classmethod
    def of(cls, structure: Structure) -> Self | None:
        if len(structure.terms) != 1 or len(structure.predictor_nodes) != 1 or structure.zero_sums:
            return None
        (term,), (node,) = structure.terms, structure.predictor_nodes
        residuals, rows = (
            _effects_of(x, structure.size) for x in (structure.residuals, structure.predictors)
        )
        if (
            residuals is None
            or rows is None
            or term.shape[len(term.shape) - len(node.shape) :] != node.shape
        ):
            return None
        rows = np.broadcast_to(rows.reshape(node.shape), term.shape).ravel()
        return cls(residuals, rows) if np.median(np.bincount(rows)) <= _MOST_ROWS else None

    def log_volume(
        self, likelihood: Likelihood, coefficients: Array, mode: Array, conditional: Conditional
    ) -> Array:
        """The log of the integral over x, less the log density at the mode.

        The nodes stay where they are as theta changes, since the sum hardly depends on them.
        """
        structure, count = likelihood.structure, len(mode)
        spreads = jax.lax.stop_gradient(conditional.factor.colour(jnp.ones_like(mode)))

        def by_group(x: Array) -> Array:
            squares = apply(structure.residuals, x, coefficients) ** 2
            (terms,) = likelihood.terms(apply(structure.predictors, x, coefficients))
            totals = jax.ops.segment_sum(terms.ravel().astype(x.dtype), self.of_terms, count)
            return totals - jax.ops.segment_sum(squares, self.of_residuals, count) / 2

        nodes, weights = (x.astype(mode.dtype)[:, None] for x in (_NODES, np.log(_WEIGHTS)))

        def total() -> Array:
            heights = jax.vmap(by_group)(mode + spreads * nodes)
            gains = heights - heights[len(nodes) // 2][None] + weights + nodes**2 / 2
            return jnp.sum(jax.nn.logsumexp(gains, 0) + jnp.log(spreads))

        return likelihood.target.model._differentiable(total)


def _effects_of(form: SparseForm, size: int) -> np.ndarray | None:
    """None if a row has two."""
    terms, effects = form.where(form.columns >= 0), np.full(form.size, size)
    effects[terms.rows] = terms.columns
    return effects if (effects[terms.rows] == terms.columns).all() else None

"""Find the observed normal sites whose rows a few sums can replace."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from jaxprob.core.arrays import DType, is_sharded, is_traced
from jaxprob.core.host import one_thread
from jaxprob.distributions.continuous.normal import Normal
from jaxprob.models.observations import Missing, Observation
from jaxprob.models.trace import distributions_of
from jaxprob.targets.passes.sufficient_statistics.least_squares import CrossProducts, LeastSquares
from jaxprob.targets.target import Sites, Target
from jaxprob.tracing.affine import Affine
from jaxprob.tracing.graph import Graph, Node, sources_of
from jaxprob.tracing.linearity import Linearity
from jaxprob.tracing.monomials import UNIT
from jaxprob.tracing.parallel_scan import ParallelGraph
from jaxprob.tracing.sparse_forms import CONSTANT, TooManyTerms
from jaxprob.tracing.staging import call_traced

_FEWEST_ROWS = 1000
_FEWEST_SPARSE_ROWS = 4000  # below which the rows cost less than finding their cross products
_ROWS_FOR_EACH_COLUMN = 8  # at least, in a dense matrix
_MOST_NUMBERS = 2**27  # in a dense matrix


class _Regression(NamedTuple):
    mean: Affine
    scale: Affine  # known weights, times at most one number
    offset: float = 0.0  # what its density leaves out


class SufficientStatistics(NamedTuple):
    graph: Graph
    regressions: dict[str, _Regression]
    arrays: dict[str, LeastSquares]  # which a compiled program takes as data

    @classmethod
    def of(cls, target: Target) -> Self | None:
        """None if no observed site would gain, or the data has no numbers here."""
        observed, data = target.model.observed, jax.tree.leaves(target)
        plain = {n: x.values for n, x in observed.items() if type(x) in (Observation, Missing)}
        long = [n for n in target.normal_data if n in plain and plain[n].size >= _FEWEST_ROWS]
        if not long or is_traced(data) or any(map(is_sharded, data)):
            return None

        def parameters(target: Target, z: Sites) -> dict[str, tuple[Array, Array]]:
            families = distributions_of(target.run(z)).items()
            return {n: (d.loc, d.scale) for n, d in families if n in long and type(d) is Normal}

        found = cls(target.graph(parameters, ParallelGraph), {}, {})
        for name, (loc, scale) in found.graph.outputs.items():
            if _can_be_enumerated(target, [loc, scale]):
                with np.errstate(all="ignore"), one_thread():
                    found._add(name, loc, scale, np.asarray(plain[name], float), target)
        return found if found.arrays else None

    @property
    def offset(self) -> float:
        return sum(regression.offset for regression in self.regressions.values())

    def nearest(self, offset: float) -> Self | None:
        """As a saved run with this offset had them: that may have kept its sparse rows."""
        kept = [n for n, x in self.arrays.items() if not isinstance(x.squares, CrossProducts)]
        regressions = {name: self.regressions[name] for name in kept}
        dense = self._replace(regressions=regressions, arrays={n: self.arrays[n] for n in kept})
        return min([self, dense] if kept else [self], key=lambda x: abs(x.offset - offset))

    def apply_to(self, target: Target) -> Target:
        return target._with(shortcuts=lambda target, z: self._log_densities(target, z))

    def _log_densities(self, target: Target, z: Sites) -> dict[str, Array]:
        found, point = {}, {**z, **(target.discrete or {})}
        for name, (mean, scale, _) in self.regressions.items():
            sources = self.graph.evaluate([*mean.sources, *scale.sources], target.data, point)
            x = jnp.concatenate([jnp.zeros(0, target.dtype), *(x.ravel() for x in sources)])
            found[name] = self.arrays[name].log_density(
                x[: mean.size], x[-1] if scale.size else None
            )
        return found

    def _add(self, name: str, loc: Node, scale: Node, y: np.ndarray, target: Target) -> None:
        noise, is_seen = Affine.find(self.graph, scale, 1), ~np.isnan(y)
        if noise is None or noise.size > 1:
            return
        *zero, weights = [*noise.coefficients(self.graph)] or [np.asarray(np.nan)]
        weights = np.where(is_seen, weights, 1)
        if np.any(np.where(is_seen, zero[0] if zero else 0, 0)) or not np.all(weights > 0):
            return
        rows = _Rows(y, weights, is_seen)
        found = rows.condense_dense(self.graph, loc, target.dtype)
        found = found or rows.condense_sparse(self.graph, loc, target.dtype)
        if found and rows.agree(self.graph, _Regression(found[0], noise), found[1], target):
            offset = found[1].peak(noise.size > 0) - np.log(weights).sum()
            self.regressions[name] = _Regression(found[0], noise, offset)
            self.arrays[name] = found[1]


def _can_be_enumerated(target: Target, nodes: list[Node]) -> bool:
    """The rows become one term, which would tie together all the discrete variables in them."""
    names = sources_of(nodes)
    blocks = () if target.summation is None else target.summation.blocks
    met = [block for block in blocks if not names.isdisjoint(block.sites)]
    are_plain = all(cut.domain.gaps is None for block in met for cut in block.cuts)
    return are_plain and sum(block.size for block in met) <= 1


class _Rows(NamedTuple):
    """Each has the data's shape."""

    y: np.ndarray
    weights: np.ndarray  # of the scale
    is_seen: np.ndarray

    def condense_dense(
        self, graph: Graph, loc: Node, dtype: DType
    ) -> tuple[Affine, LeastSquares] | None:
        count = self.y.size
        mean = Affine.find(graph, loc, count // _ROWS_FOR_EACH_COLUMN)
        if not mean or mean.size**2 > mean.work + count or (mean.size + 1) * count > _MOST_NUMBERS:
            return None
        columns = np.full((mean.size + 1, count), np.nan)
        for number, column in enumerate(mean.coefficients(graph)):  # the offset comes first
            columns[number - 1] = self._whitened(column if number else self.y - column)
        found = LeastSquares.of_dense(columns, int(self.is_seen.sum()), dtype)
        return found and (mean, found)

    def condense_sparse(
        self, graph: Graph, loc: Node, dtype: DType
    ) -> tuple[Affine, LeastSquares] | None:
        count = self.y.size
        if count < _FEWEST_SPARSE_ROWS or not (mean := Affine.find(graph, loc, count // 2)):
            return None
        linearity = Linearity(graph, mean.sources)
        try:
            linearity.follow([loc])
        except TooManyTerms:
            return None
        if (form := linearity.forms.get(loc)) is None or (form.monomials != UNIT).any():
            return None
        form = form.take(np.broadcast_to(np.arange(loc.size).reshape(loc.shape), self.y.shape))
        offsets, terms = (form.where(x) for x in (form.columns == CONSTANT, form.columns >= 0))
        offset = np.bincount(offsets.rows, offsets.numbers, count).reshape(self.y.shape)
        scaling = self._whitened(np.ones(()))[terms.rows]
        numbers = np.where(scaling == 0, 0, terms.numbers * scaling)
        A = sparse.csr_array((numbers, (terms.rows, terms.columns)), (count, mean.size))
        y = self._whitened(self.y - offset)
        found = LeastSquares.of_sparse(A, y, int(self.is_seen.sum()), dtype)
        return found and (mean, found)

    def agree(self, graph: Graph, regression: _Regression, sums: LeastSquares, at: Target) -> bool:
        """Whether the sums are those of JAX's own rows, at a random point near the best one."""
        mean, scale, _ = regression
        # A column that was lost has a centre of 0, and shows only under a large coefficient.
        centre = sums.squares.centre
        centre = np.where(centre == 0, 1 / np.finfo(centre.dtype).eps, centre)
        x = centre * (1 + np.random.default_rng(0).normal(0, 0.1, len(centre)).astype(centre.dtype))

        def evaluate(target: Target, sums: LeastSquares, x: Array) -> list[Array]:
            (loc,) = graph.evaluate([mean.output], target, {}, mean.unpack(x))
            (weights,) = graph.evaluate([scale.output], target, {}, scale.unpack(jnp.ones(1)))
            return [loc, weights, sums.squares.excess(x)]

        loc, weights, excess = map(np.float64, call_traced(evaluate, at.data, sums, x))
        expected = np.sum(np.where(self.is_seen, (self.y - loc) / weights, 0) ** 2)
        found = excess + float(sums.count) * float(sums.spread) ** 2
        return bool(abs(found - expected) <= 1e-3 * expected)

    def _whitened(self, values: np.ndarray) -> np.ndarray:
        return np.where(self.is_seen, values / self.weights, 0).ravel()

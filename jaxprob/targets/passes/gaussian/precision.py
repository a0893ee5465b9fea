"""H = R^T R + A^T W A, and the gradient that goes with it, from sums that are taken once.

Each entry of H is a sum of numbers times monomials in theta. The rows of R have fixed weights, so
their cross products are added up beforehand, however many rows there are.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from jaxprob.core.arrays import AnyArray, take
from jaxprob.core.precision import every_digit
from jaxprob.special.sparse.cholesky import Factor, Layout
from jaxprob.special.sparse.ordering import Ordering
from jaxprob.targets.passes.gaussian.likelihood import Expansion
from jaxprob.targets.passes.gaussian.structure import Structure
from jaxprob.tracing.monomials import Monomials
from jaxprob.tracing.sparse_forms import CONSTANT, SparseForm, spans

_PER_PRODUCT, _PER_TERM = 10, 20
_SPARSEST_TABLE = (
    10  # cells for each term. A product with a table is so much quicker than a scatter
)


class Split(NamedTuple):
    """Rows whose products with other columns are left out, so that the factor does not fill in.

    What is left of a row is still a sum of squares, so the matrix stays positive definite.
    """

    within: Collection[int] = ()  # the sites of which no row joins two elements
    across: Collection[int] = ()  # those that the data joins to nothing else


class Products(NamedTuple):
    """Of two terms of one row: first <= second, and first may be the constant."""

    first: np.ndarray
    second: np.ndarray
    numbers: np.ndarray
    monomials: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, form: SparseForm, table: Monomials) -> Self:
        # A term meets those of its own column and the later ones, of which no constant is one.
        stride = form.columns.max(initial=0) + 2
        keys = form.rows * stride + form.columns - CONSTANT
        begins = np.searchsorted(keys, keys + (form.columns == CONSTANT))
        a, b = spans(begins, np.searchsorted(form.rows, form.rows, "right") - begins)
        monomials = table.multiply(form.monomials[a], form.monomials[b])
        numbers = form.numbers[a] * form.numbers[b]
        return cls(form.columns[a], form.columns[b], numbers, monomials, form.rows[a])

    def where(self, flags: np.ndarray) -> "Products":
        return Products(*(x[flags] for x in self))

    def summed(self) -> "Products":
        """Over the rows."""
        size = self.second.max(initial=0) + 1
        keys = (self.first - CONSTANT) * size + self.second
        keys = keys * (self.monomials.max(initial=0) + 1) + self.monomials
        _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
        return self.where(firsts)._replace(numbers=np.bincount(groups, self.numbers))

    def both_ways(self) -> "Products":
        """With `second` as the element of the gradient that each adds to."""
        mirrored = self.where((self.first != self.second) & (self.first != CONSTANT))
        mirrored = mirrored._replace(first=mirrored.second, second=mirrored.first)
        return Products(*map(np.concatenate, zip(self, mirrored, strict=True)))

    def kept(self, form: SparseForm, blocks: np.ndarray, split: Split, is_data: np.ndarray) -> Self:
        """The entries of H."""
        is_kept = self.first != CONSTANT
        first, second = blocks[self.first], blocks[self.second]
        is_apart = is_kept & (self.first != self.second)
        is_whole = np.ones(form.size, bool)
        is_whole[self.rows[is_apart & (first == second) & np.isin(first, [*split.within])]] = False
        is_cut = is_data[self.rows] & np.isin([first, second], [*split.across]).any(0)
        return self.where(is_kept & ~(is_apart & (is_cut | ~is_whole[self.rows])))  # type: ignore[return-value]


class Pattern(NamedTuple):
    """The products of a structure's rows, before it is known which of them H will keep."""

    structure: Structure
    gaussian: Products
    others: Products

    @classmethod
    def of(cls, structure: Structure) -> Self:
        forms = structure.residuals, structure.predictors
        return cls(structure, *(Products.of(form, structure.monomials) for form in forms))

    def entries(self, split: Split) -> tuple[Products, Products]:
        structure, blocks = self.structure, self.structure.blocks
        is_data = np.ones(structure.predictors.size, bool)
        gaussian = self.gaussian.kept(structure.residuals, blocks, split, ~structure.is_prior)
        return gaussian.summed(), self.others.kept(structure.predictors, blocks, split, is_data)

    def ordering(self, split: Split, most: float = np.inf) -> Ordering:
        entries, size = self.entries(split), self.structure.size
        first, second = (np.concatenate([own[side] for own in entries]) for side in (0, 1))
        upper = sparse.csr_array((np.ones(len(first), bool), (first, second)), (size, size))
        return Ordering.of(upper + upper.T, self.structure.blocks, most)


class _Terms(NamedTuple):
    """Each is to be multiplied by its monomial, and added to its place."""

    places: np.ndarray
    monomials: np.ndarray
    values: AnyArray

    @classmethod
    def joined(cls, parts: Sequence["_Terms"]) -> "_Terms":
        places, monomials, values = zip(*parts, strict=True)
        return cls(np.concatenate(places), np.concatenate(monomials), jnp.concatenate(values))

    def total(self, coefficients: Array, size: int) -> Array:
        values = jnp.asarray(self.values, coefficients.dtype)
        return _added(values * take(coefficients, self.monomials), self.places, size)

    def tabulated_total(self, coefficients: Array, size: int) -> Array:
        """The same, after adding up by monomial. A sampler does that much outside its loop."""
        values = self.values.astype(coefficients.dtype)
        used, numbers = np.unique(self.monomials, return_inverse=True)
        cells, groups = np.unique(numbers * size + self.places, return_inverse=True)
        if len(used) * size > _SPARSEST_TABLE * len(cells):
            sums = _added(values, groups, len(cells))
            return _Terms(cells % size, used[cells // size], sums).total(coefficients, size)
        table = _added(values, cells[groups], len(used) * size).reshape(len(used), size)
        return jnp.matmul(take(coefficients, used), table, precision=every_digit())


def _added(values: AnyArray, places: np.ndarray, size: int) -> AnyArray:
    if isinstance(values, np.ndarray):
        return np.bincount(places, values, size).astype(values.dtype)
    return jax.ops.segment_sum(values, places.astype(np.int32), size, mode="promise_in_bounds")


class Precision:
    def __init__(self, pattern: Pattern, split: Split, ordering: Ordering) -> None:
        self.layout = Layout(ordering)
        predictors, self._size = pattern.structure.predictors, pattern.structure.size
        self._predictors = predictors.where(predictors.columns != CONSTANT)
        self._entries = pattern.entries(split)
        self._places = [self.layout.places(x.first, x.second) for x in self._entries]
        # Of a factor and its gradient, in about nanoseconds.
        terms = len(pattern.structure.residuals.rows) + len(predictors.rows)
        self.cost = ordering.cost + _PER_PRODUCT * len(self._entries[1].rows) + _PER_TERM * terms
        self._slopes = pattern.gaussian.summed().both_ways(), pattern.others.both_ways()

    def factor(self, coefficients: Array, expansion: Expansion) -> Factor:
        gaussian, others = self._entries
        fixed = _Terms(self._places[0], gaussian.monomials, gaussian.numbers)

        def weighted(pull: Array, weight: Array) -> _Terms:
            values = others.numbers * take(weight, others.rows)
            return _Terms(self._places[1], others.monomials, values)

        entries = self._total(fixed, weighted, coefficients, expansion, self.layout.size)
        return Factor.of(self.layout, entries)

    def gradient(self, coefficients: Array, expansion: Expansion, x: AnyArray) -> Array:
        """Of the quadratic log density at x, with no product left out."""
        (gaussian, others), rows = self._slopes, self._predictors
        x = jnp.pad(jnp.asarray(x), (-CONSTANT, 0), constant_values=1)

        def times_x(own: Products, weights: AnyArray) -> _Terms:
            values = -own.numbers * take(x, own.first - CONSTANT) * weights
            return _Terms(own.second, own.monomials, values)

        def weighted(pull: Array, weight: Array) -> _Terms:
            pulled = _Terms(rows.columns, rows.monomials, rows.numbers * take(pull, rows.rows))
            return _Terms.joined([pulled, times_x(others, take(weight, others.rows))])

        return self._total(times_x(gaussian, 1), weighted, coefficients, expansion, self._size)

    def _total(
        self,
        fixed: _Terms,
        weighted: Callable[[Array, Array], _Terms],
        coefficients: Array,
        expansion: Expansion,
        size: int,
    ) -> Array:
        if not self._predictors.size:
            return fixed.tabulated_total(coefficients, size)
        pairs = zip(jnp.asarray(expansion.pulls), jnp.asarray(expansion.weights), strict=True)
        parts, count = [weighted(*pair) for pair in pairs], len(coefficients)
        parts = [x._replace(monomials=x.monomials + n * count) for n, x in enumerate(parts)]
        total, terms = fixed.tabulated_total(coefficients, size), _Terms.joined(parts)
        if expansion.mixture is None:
            return total + terms.total(coefficients, size)
        mixed = jnp.outer(expansion.mixture, coefficients).ravel().astype(coefficients.dtype)
        return total + terms.tabulated_total(mixed, size)

"""An array that is affine in a vector x, as a list of terms: number * monomial * x[column]."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from jaxprob.tracing.monomials import UNIT, Monomials

CONSTANT = -1  # the column of a term without x
MOST_TERMS = 2**24


class TooManyTerms(Exception):
    """The array is too far from sparse to be followed."""


class Coefficients(NamedTuple):
    """An array that does not depend on x: each element is a number times a monomial."""

    numbers: np.ndarray
    monomials: np.ndarray

    def times(self, other: Self, table: Monomials) -> "Coefficients":
        """A zero beats a NaN, as a mask is meant to."""
        a, b, first, second = np.broadcast_arrays(self[0], other[0], self[1], other[1])
        numbers = np.where((a == 0) | (b == 0), 0, a * b)
        return Coefficients(numbers, table.multiply(first.ravel(), second.ravel()).reshape(a.shape))

    def at(self, places: np.ndarray) -> "Coefficients":
        return Coefficients(*(x.ravel()[places] for x in self))


@dataclasses.dataclass(frozen=True, eq=False)
class SparseForm:
    """Its rows are the elements of the flattened array. The terms are sorted by row."""

    size: int
    rows: np.ndarray
    columns: np.ndarray
    numbers: np.ndarray
    monomials: np.ndarray

    @classmethod
    def of_variables(cls, start: int, size: int) -> Self:
        rows = np.arange(size)
        return cls(size, rows, start + rows, np.ones(size), np.full(size, UNIT))

    @classmethod
    def of_constants(cls, constants: Coefficients) -> Self:
        numbers, monomials = (x.ravel() for x in np.broadcast_arrays(*constants))
        size = len(numbers)
        return cls(size, np.arange(size), np.full(size, CONSTANT), numbers, monomials)

    @classmethod
    def stacked(cls, forms: Sequence["SparseForm"]) -> Self:
        """One after the other."""
        starts = np.cumsum([0, *(form.size for form in forms)])
        pairs = zip(forms, starts, strict=False)
        parts = [(x.rows + start, x.columns, x.numbers, x.monomials) for x, start in pairs]
        empty = np.zeros(0, int), np.zeros(0, int), np.zeros(0), np.zeros(0, int)
        return cls(int(starts[-1]), *map(np.concatenate, zip(empty, *parts, strict=True)))

    @property
    def coefficients(self) -> Coefficients:
        return Coefficients(self.numbers, self.monomials)

    def __neg__(self) -> "SparseForm":
        return self.replace(numbers=-self.numbers)

    def __add__(self, other: "SparseForm") -> "SparseForm":
        both = SparseForm.stacked([self, other])
        return both.summed_into(np.tile(np.arange(self.size), 2), self.size)

    def __sub__(self, other: "SparseForm") -> "SparseForm":
        return self + -other

    def replace(self, **changes: np.ndarray | int) -> "SparseForm":
        return dataclasses.replace(self, **changes)  # type: ignore[arg-type]

    def where(self, terms: np.ndarray) -> "SparseForm":
        """With these terms alone."""
        return SparseForm(
            self.size, *(x[terms] for x in (self.rows, self.columns, *self.coefficients))
        )

    def take(self, rows: np.ndarray) -> "SparseForm":
        starts = np.searchsorted(self.rows, np.arange(self.size + 1))
        owners, terms = spans(starts[rows.ravel()], np.diff(starts)[rows.ravel()])
        return self.where(terms).replace(size=rows.size, rows=owners)

    def summed_into(self, targets: np.ndarray, size: int) -> "SparseForm":
        """Each row is added to its target."""
        moved = self.replace(size=size, rows=targets.ravel()[self.rows])
        return moved.where(np.argsort(moved.rows, kind="stable"))

    def times(self, factors: Coefficients, table: Monomials) -> "SparseForm":
        """`factors` has one for each row."""
        product = self.coefficients.times(factors.at(self.rows), table)
        return self.replace(numbers=product.numbers, monomials=product.monomials)

    def merged(self) -> "SparseForm":
        """With like terms collected."""
        ordered = self.where(np.lexsort((self.monomials, self.columns, self.rows)))
        keys = ordered.rows, ordered.columns, ordered.monomials
        firsts = np.flatnonzero(np.any([np.diff(key, prepend=-2) for key in keys], 0))
        numbers = np.add.reduceat(ordered.numbers, firsts) if len(firsts) else ordered.numbers
        return ordered.where(firsts).replace(numbers=numbers)


def spans(starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For every member of some ranges, the number of its range, and the member itself."""
    if (total := int(lengths.sum())) > MOST_TERMS:
        raise TooManyTerms
    owners = np.repeat(np.arange(len(lengths)), lengths)
    return owners, np.arange(total) + (starts - np.cumsum(lengths) + lengths)[owners]

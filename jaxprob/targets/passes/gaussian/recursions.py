"""Follow a series that is written by its noise, as in cumsum(scale * noise), through its states.

Each state depends on all the noise before it, so the matrices would be dense. But each element of
the noise depends on two states. So the states take the noise's place in x, and all stays sparse.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxprob.tracing.graph import Node, Step
from jaxprob.tracing.linearity import Linearity
from jaxprob.tracing.parallel_scan import ParallelGraph, Recursion
from jaxprob.tracing.sparse_forms import CONSTANT, Coefficients, SparseForm

_SHORTEST = 16  # steps. A shorter series is left dense


class States(NamedTuple):
    node: Node
    columns: np.ndarray  # of x, which its elements have taken over
    slopes: Coefficients  # of each state, in the element that it replaced


class StateLinearity(Linearity):
    def __init__(self, graph: ParallelGraph, variables: Sequence[Node]) -> None:
        super().__init__(graph, variables)
        self.states: list[States] = []
        self._recursions, self._size = graph.recursions, sum(node.size for node in variables)

    def _forms_after(self, step: Step) -> list[SparseForm] | None:
        if step.name == "cumsum" and (found := self._through_cumsum(step)):
            return found
        if step in self._recursions and (found := self._through_scan(self._recursions[step])):
            lasts = step.outputs[: -len(found)]  # which nothing reads
            return [*(SparseForm.of_variables(0, 0) for _ in lasts), *found]
        return super()._forms_after(step)

    def _through_cumsum(self, step: Step) -> list[SparseForm] | None:
        (increments,), (totals,), params = step.inputs, step.outputs, step.equation.params
        if params["reverse"] or totals.shape[params["axis"]] < _SHORTEST:
            return None
        states = SparseForm.of_variables(self._size, totals.size)
        places = np.moveaxis(np.arange(totals.size).reshape(totals.shape), params["axis"], 0)
        before = states.take(places[:-1]).summed_into(places[1:], totals.size)
        self.forms[totals] = before + self.forms[increments]
        if self._take_over(totals, self._size):
            return [self.forms[totals]]
        del self.forms[totals]
        return None

    def _through_scan(self, recursions: Sequence[Recursion]) -> list[SparseForm] | None:
        """The forms of the histories. Until its noise is known, a state has columns beyond x."""
        if any(len(x.history.shape) == 0 or not x.history.is_real for x in recursions):
            return None
        before = dict(self.forms), list(self.states), list(self.nonlinear), set(self._followed)
        starts = self._size + np.cumsum([0, *(x.history.size for x in recursions)])
        for (first, history, _), start in zip(recursions, starts, strict=False):
            earlier = SparseForm.of_variables(start, history.size - first.size)
            self.forms[history] = SparseForm.stacked([self.form_of(first), earlier])
        self.follow(x.following for x in recursions)
        pairs = zip(recursions, starts, strict=False)
        if all(x.following in self.forms and self._take_over(x.following, n) for x, n in pairs):
            return [self.forms[x.history] for x in recursions]
        self.forms, self.states, self.nonlinear, self._followed = before
        return None

    def _take_over(self, node: Node, start: int) -> bool:
        """Solve state = form for one element of x in each row. States' columns are from `start`."""
        form = self.forms[node].merged()
        counts = np.bincount(form.columns - CONSTANT)[form.columns - CONSTANT]
        is_free = (counts == 1) & (form.numbers != 0)
        is_free &= (form.columns >= 0) & (form.columns < self._size)
        rows, firsts = np.unique(form.rows[is_free], return_index=True)
        if len(rows) < form.size:
            return False
        is_pivot = np.isin(np.arange(len(form.rows)), np.flatnonzero(is_free)[firsts])
        pivots, states = form.where(is_pivot), SparseForm.of_variables(start, form.size)
        inverse = Coefficients(1 / pivots.numbers, self.monomials.invert(pivots.monomials))
        noise = (states - form.where(~is_pivot)).times(inverse, self.monomials)
        renamed = states.replace(columns=pivots.columns)
        self.forms[node] = states
        for each, own in self.forms.items():
            own = self._substituted(own, pivots.columns, noise)
            self.forms[each] = self._substituted(own, states.columns, renamed)
        self.states.append(States(node, pivots.columns, pivots.coefficients))
        return True

    def _substituted(self, form: SparseForm, columns: np.ndarray, by: SparseForm) -> SparseForm:
        """With each of these elements of x replaced by its row of `by`."""
        if not (is_replaced := np.isin(form.columns, columns)).any():
            return form
        terms, order = form.where(is_replaced), np.argsort(columns)
        rows = order[np.searchsorted(columns[order], terms.columns)]
        expanded = by.take(rows).times(terms.coefficients, self.monomials)
        return (form.where(~is_replaced) + expanded.summed_into(terms.rows, form.size)).merged()

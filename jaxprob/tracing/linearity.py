"""Which values of a graph are affine in some of its nodes, and by which sparse matrices.

The matrices may depend on the graph's other arguments, through monomials.
"""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from jaxprob.tracing import numpy_rules
from jaxprob.tracing.graph import Graph, Node, Step
from jaxprob.tracing.monomials import UNIT, Monomials
from jaxprob.tracing.primitives import COPIES, MOVES, REARRANGING
from jaxprob.tracing.sparse_forms import (
    MOST_TERMS,
    Coefficients,
    SparseForm,
    TooManyTerms,
    spans,
)

_MOVING = frozenset([*MOVES, *REARRANGING, "select_n"])
_PRODUCTS = ("mul", "div", "dot_general")


class Linearity:
    """x is the elements of `variables`, one after the other. It may raise `TooManyTerms`."""

    def __init__(self, graph: Graph, variables: Sequence[Node]) -> None:
        self.graph, self.monomials, self._variables = graph, Monomials(), variables
        starts = np.cumsum([0, *(node.size for node in variables)])
        pairs = zip(variables, starts, strict=False)
        self.forms = {node: SparseForm.of_variables(start, node.size) for node, start in pairs}
        self.nonlinear: list[Step] = []  # the steps that read a form, and give none
        self._dependents, self._followed = set(variables), set[Step]()
        self._coefficients: dict[tuple[Node, bool], Coefficients] = {}

    def follow(self, wanted: Iterable[Node]) -> None:
        """Find the forms on the way to these nodes."""
        with np.errstate(all="ignore"):
            for step in self.graph.needed_for(wanted, known=self._variables):
                if step not in self._followed:
                    self._follow(step)

    def form_of(self, node: Node) -> SparseForm:
        """Of a node that has one, or that does not depend on x."""
        if node in self._dependents:
            return self.forms[node]
        return SparseForm.of_constants(self._coefficients_of(node))

    def _follow(self, step: Step) -> None:
        self._followed.add(step)
        if not (varying := [node for node in step.inputs if node in self._dependents]):
            return
        self._dependents.update(step.outputs)
        is_affine = all(x in self.forms for x in varying) and all(x.is_real for x in step.outputs)
        is_affine &= step.name not in _PRODUCTS or len(varying) == 1
        if is_affine and (found := self._forms_after(step)):
            self.forms.update(zip(step.outputs, found, strict=True))
        elif any(node in self.forms for node in varying):
            self.nonlinear.append(step)

    def _forms_after(self, step: Step) -> list[SparseForm] | None:
        rule = _move if step.name in _MOVING else _RULES.get(step.name)
        return rule(self, step) if rule else None

    def _coefficients_of(self, node: Node, is_inverted: bool = False) -> Coefficients:
        if (node, is_inverted) not in self._coefficients:
            found = self._factorise(node, is_inverted)
            full = (np.broadcast_to(x, node.shape) for x in found)
            self._coefficients[node, is_inverted] = Coefficients(*full)
        return self._coefficients[node, is_inverted]

    def _factorise(self, node: Node, is_inverted: bool) -> Coefficients:
        """So that data times one unknown, however it was spread over the rows, is one monomial."""
        if (numbers := self.graph.numbers(node)) is not None:
            numbers = numbers.astype(float)
            return Coefficients(1 / numbers if is_inverted else numbers, np.array(UNIT))
        step = node.maker
        if step and node.size > 1 and node.is_real:
            if step.name in COPIES and step.inputs[0].is_real:
                return self._coefficients_of(step.inputs[0], is_inverted)
            if step.name in ("mul", "div"):
                first = self._coefficients_of(step.inputs[0], is_inverted)
                second = self._coefficients_of(step.inputs[1], is_inverted ^ (step.name == "div"))
                return first.times(second, self.monomials)
            if step.name in _MOVING and (places := self._places(step)):
                parts = [self._coefficients_of(x, is_inverted) for x in step.inputs if x.is_real]
                joined = (np.concatenate(x, axis=None) for x in zip(*parts, strict=True))
                return Coefficients(*joined).at(places[step.outputs.index(node)])
        return Coefficients(np.array(1.0), self.monomials.of(node, is_inverted))

    def _places(self, step: Step) -> list[np.ndarray] | None:
        """For each element of each result, which it is of all those of the real operands."""
        operands, count = [], 0
        for node in step.inputs:
            if node.is_real:
                numbers = np.arange(count, count := count + node.size).reshape(node.shape)
                operands.append(numbers.astype(node.aval.dtype))
            elif (indices := self.graph.numbers(node)) is not None:
                operands.append(indices)
            else:
                return None
        if count > MOST_TERMS:  # which float32 can count
            raise TooManyTerms
        if step.equation.params.get("fill_value") is not None and not _fills_with_nan(step):
            return None
        moved = numpy_rules.evaluate(step.equation, operands, 0)
        return None if any(np.isnan(x).any() for x in moved) else [x.astype(int) for x in moved]

    def _spread(self, node: Node, like: Node) -> SparseForm:
        form = self.form_of(node)
        if node.shape == like.shape:
            return form
        return form.take(np.broadcast_to(_numbered(node), like.shape))


def _fills_with_nan(step: Step) -> bool:
    return bool(np.isnan(step.equation.params["fill_value"]))


def _numbered(node: Node) -> np.ndarray:
    return np.arange(node.size).reshape(node.shape)


def _copy(linearity: Linearity, step: Step) -> list[SparseForm]:
    return [linearity.forms[step.inputs[0]]]


def _add(linearity: Linearity, step: Step) -> list[SparseForm]:
    (output,) = step.outputs
    first, second = (linearity._spread(node, output) for node in step.inputs)
    return [first - second if step.name == "sub" else first + second]


def _scale(linearity: Linearity, step: Step) -> list[SparseForm] | None:
    (output,), divides = step.outputs, step.name == "div"
    varying, factor = step.inputs if step.inputs[0] in linearity.forms else step.inputs[::-1]
    if divides and varying is not step.inputs[0]:
        return None
    factors = (
        np.broadcast_to(x, output.shape) for x in linearity._coefficients_of(factor, divides)
    )
    return [linearity._spread(varying, output).times(Coefficients(*factors), linearity.monomials)]


def _move(linearity: Linearity, step: Step) -> list[SparseForm] | None:
    if (places := linearity._places(step)) is None:
        return None
    joined = SparseForm.stacked([linearity.form_of(x) for x in step.inputs if x.is_real])
    return [joined.take(own) for own in places]


def _reduce(linearity: Linearity, step: Step) -> list[SparseForm]:
    (operand,), (output,) = step.inputs, step.outputs
    targets = np.expand_dims(_numbered(output), tuple(step.equation.params["axes"]))
    form = linearity.forms[operand]
    return [form.summed_into(np.broadcast_to(targets, operand.shape), output.size).merged()]


def _accumulate(linearity: Linearity, step: Step) -> list[SparseForm]:
    (operand,), params = step.inputs, step.equation.params
    places = np.moveaxis(_numbered(operand), params["axis"], -1)
    places = (places[..., ::-1] if params["reverse"] else places).ravel()
    position = np.arange(operand.size) % operand.shape[params["axis"]]
    totals, terms = spans(np.arange(operand.size) - position, position + 1)
    form = linearity.forms[operand].take(places[terms])
    return [form.summed_into(places[totals], operand.size).merged()]


def _contract(linearity: Linearity, step: Step) -> list[SparseForm]:
    """Each operand is seen as (batch, free, summed). A zero of the matrix leaves no term."""
    (output,), (summed, batched) = step.outputs, step.equation.params["dimension_numbers"]

    def arranged(side: int) -> np.ndarray:
        node = step.inputs[side]
        free = [a for a in range(len(node.shape)) if a not in (*summed[side], *batched[side])]
        groups = batched[side], free, summed[side]
        sizes = [math.prod(node.shape[axis] for axis in group) for group in groups]
        return _numbered(node).transpose([a for group in groups for a in group]).reshape(sizes)

    side = 0 if step.inputs[0] in linearity.forms else 1
    own, other = arranged(side), arranged(1 - side)
    matrix = linearity._coefficients_of(step.inputs[1 - side]).at(other)
    if np.count_nonzero(matrix.numbers) * own.shape[1] > MOST_TERMS:
        raise TooManyTerms
    batch, free, inner = (x[:, None] for x in np.nonzero(matrix.numbers))
    kept = np.arange(own.shape[1])
    results = _numbered(output).reshape(len(own), *(own.shape[1], other.shape[1])[:: 1 - 2 * side])
    targets = results[batch, free, kept] if side else results[batch, kept, free]
    factors = Coefficients(*(np.broadcast_to(x[batch, free, inner], targets.shape) for x in matrix))
    terms = linearity.forms[step.inputs[side]].take(own[batch, kept, inner])
    return [terms.times(factors, linearity.monomials).summed_into(targets, output.size).merged()]


_RULES: dict[str, Callable[[Linearity, Step], list[SparseForm] | None]] = {
    **dict.fromkeys(COPIES, _copy),
    **dict.fromkeys(["add", "add_any", "sub"], _add),
    **dict.fromkeys(["mul", "div"], _scale),
    "neg": lambda linearity, step: [-linearity.forms[step.inputs[0]]],
    "reduce_sum": _reduce,
    "cumsum": _accumulate,
    "dot_general": _contract,
}

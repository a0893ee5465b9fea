"""How each family of primitives moves the ids of one operand to its outputs.

Variable ids have the rank of their value, and may have size 1 where they do not change. A rule may
name a variable on which an element does not depend, but must never miss one. It raises `Conflict`
where an element would have two. A primitive with no rule couples all that it touches.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxpr_as_fun

from jaxprob.core.arrays import Shape
from jaxprob.core.loops import ANY_OPEN
from jaxprob.models.enumeration.lookups import Lookup
from jaxprob.models.enumeration.variables import NOBODY, compact, merge, merge_along
from jaxprob.tracing import numpy_rules
from jaxprob.tracing.jaxprs import interpret, shape_of, split_scan, touches_ref
from jaxprob.tracing.primitives import (
    BODIES,
    CALLS,
    ELEMENTWISE,
    FACTORISATIONS,
    PLACEMENTS,
    REARRANGING,
    REDUCTIONS,
)

VariableIds = np.ndarray | None

# Our own functions that give a value the derivatives of other operands, element by element.
_LENDERS_OF_SLOPES = ("as_if", "_derivative")


class Operand(NamedTuple):
    equation: JaxprEqn
    position: int
    ids: np.ndarray
    constant: Callable[[int], np.ndarray | None] = lambda _: None  # another operand, if it is one

    @property
    def shapes(self) -> list[Shape]:
        """Of the outputs."""
        return [shape_of(v) for v in self.equation.outvars]

    def among_unowned(self, count: int | None = None) -> list[np.ndarray]:
        """The first operands in full, as their ids."""
        return [
            np.broadcast_to(self.ids if i == self.position else np.int32(NOBODY), shape_of(v))
            for i, v in enumerate(self.equation.invars[:count])
        ]

    def alone(self) -> list[VariableIds]:
        return [self.ids if i == self.position else None for i in range(len(self.equation.invars))]


def follow(x: Operand) -> list[VariableIds]:
    """For each output, the ids that it has through this operand."""
    rule = _unknown if touches_ref(x.equation) else _RULES.get(x.equation.primitive.name, _unknown)
    return [
        None if found is None or 0 in shape or found.max(initial=NOBODY) == NOBODY else found
        for found, shape in zip(rule(x), x.shapes, strict=True)
    ]


def _unknown(x: Operand) -> list[VariableIds]:
    only = merge_along(x.ids, range(x.ids.ndim))
    return [only.reshape((1,) * len(shape)) for shape in x.shapes]


def _elementwise(x: Operand) -> list[VariableIds]:
    return [x.ids] if x.ids.ndim == len(x.shapes[0]) else _unknown(x)


def _passes_on(x: Operand) -> list[VariableIds]:
    return x.alone()


def _moves(x: Operand, operands: Sequence[np.ndarray] | None = None) -> list[VariableIds]:
    """The primitive itself moves the ids as it would the values."""
    operands = operands or x.among_unowned()
    if numpy_rules.has_rule(x.equation):
        return [compact(np.asarray(numpy_rules.apply_rule(x.equation, operands, 0)))]
    return [compact(moved) for moved in numpy_rules.evaluate(x.equation, operands, 0)]


def _looks_up(x: Operand) -> list[VariableIds]:
    lookup = Lookup.of(x.equation)
    if x.position > 0:
        return [lookup.from_index(x.ids)]
    return [lookup.pick(lookup.anywhere_along(x.ids, lookup.columns), {}, np)]


def _overwrites(x: Operand) -> list[VariableIds]:
    starts = [x.constant(i) for i in range(2, len(x.equation.invars))]
    if all(start is not None for start in starts):
        return _moves(x, [*x.among_unowned(2), *starts])  # type: ignore[list-item]
    return _elementwise(x) if x.position == 0 else _unknown(x)


def _scatters(x: Operand) -> list[VariableIds]:
    index, params = x.constant(1), x.equation.params
    if x.position == 0 and (index is None or params["update_jaxpr"] is not None):
        return _elementwise(x)
    if index is None:
        return _unknown(x)
    base, _, updates = x.among_unowned()
    if x.position == 0:
        return _moves(x, [base, index, updates])
    last, options = np.iinfo(np.int32).max, (params["dimension_numbers"],)
    with jax.ensure_compile_time_eval():
        most = jax.lax.scatter_max(base, index, updates, *options, mode=params["mode"])
        base, updates = (np.where(own == NOBODY, last, own) for own in (base, updates))
        least = jax.lax.scatter_min(base, index, updates, *options, mode=params["mode"])
    return [merge(np.asarray(most), np.where(np.asarray(least) == last, NOBODY, least))]


def _reduces(x: Operand) -> list[VariableIds]:
    axes = tuple(x.equation.params["axes"])
    return [merge_along(x.ids, axes).squeeze(axes)]


def _mixes_along_an_axis(x: Operand) -> list[VariableIds]:
    params = x.equation.params
    return [merge_along(x.ids, [params.get("axis", params.get("dimension", -1))])] * len(x.shapes)


def _mixes_matrices(x: Operand) -> list[VariableIds]:
    batch = merge_along(x.ids, (-2, -1))[..., 0, 0]
    return [batch[(..., *[None] * (len(shape) - batch.ndim))] for shape in x.shapes]


def _contracts(x: Operand) -> list[VariableIds]:
    summed, batch = (pair[x.position] for pair in x.equation.params["dimension_numbers"])
    free = [axis for axis in range(x.ids.ndim) if axis not in (*summed, *batch)]
    merged = merge_along(x.ids, summed).transpose(*batch, *free, *summed)
    first, own = merged.shape[: len(batch)], merged.shape[len(batch) :][: len(free)]
    others = (1,) * (len(x.shapes[0]) - len(batch) - len(free))
    return [merged.reshape(first + (others + own if x.position else own + others))]


def _calls(x: Operand) -> list[VariableIds]:
    body = x.equation.params[BODIES[x.equation.primitive.name]]
    return _unknown(x) if _uses_refs(body) else _through(body, x.alone())


def _expands(x: Operand) -> list[VariableIds]:
    """A composite operation, which newer JAX keeps whole, counts as the primitives in it."""
    (operation,), avals = x.equation.params.values(), [v.aval for v in x.equation.invars]
    body = jax.make_jaxpr(lambda *flat: operation.expand(*operation.in_tree.unflatten(flat)))
    return _through(body(*avals), x.alone())


def _has_its_own_derivative(x: Operand) -> list[VariableIds]:
    """An operand that the value does not use may still be used by the rule."""
    found = _calls(x)
    if any(ids is not None for ids in found):
        return found
    if x.equation.params["call_jaxpr"].jaxpr.debug_info.func_name not in _LENDERS_OF_SLOPES:
        return _unknown(x)
    return [x.ids[(None,) * (len(shape) - x.ids.ndim) + (...,)] for shape in x.shapes]


def _branches(x: Operand) -> list[VariableIds]:
    if x.position == 0:
        return _unknown(x)
    by_branch = [_through(branch, x.alone()[1:]) for branch in x.equation.params["branches"]]
    return [functools.reduce(merge, found) for found in zip(*by_branch, strict=True)]


def _scans(x: Operand) -> list[VariableIds]:
    constants, carry, xs = split_scan(x.equation, x.alone())
    body = x.equation.params["jaxpr"]
    if not carry and xs and not body.effects:
        return _through(_as_one_batch(x.equation), [*constants, *xs])
    xs = [own if own is None else merge_along(own, [0])[0, ...] for own in xs]
    carry, results = _settle(lambda carry: _through(body, [*constants, *carry, *xs]), carry)
    return [*carry, *(own if own is None else own[None] for own in results[len(carry) :])]


def _as_one_batch(scan: JaxprEqn) -> ClosedJaxpr:
    """What a scan without a carry computes, as `lax.map` does: its steps do not meet."""
    constants, _, xs = split_scan(scan, [v.aval for v in scan.invars])
    step = jax.vmap(jaxpr_as_fun(scan.params["jaxpr"]), (None,) * len(constants) + (0,) * len(xs))
    return jax.make_jaxpr(step)(*constants, *xs)


def _repeats(x: Operand) -> list[VariableIds]:
    params, inputs = x.equation.params, x.alone()
    middle, last = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    carry, _ = _settle(
        lambda carry: _through(params["body_jaxpr"], [*inputs[middle:last], *carry]), inputs[last:]
    )
    if _waits_for_every_element(params["cond_jaxpr"]):
        return carry
    (goes_on,) = _through(params["cond_jaxpr"], [*inputs[:middle], *carry])
    return carry if goes_on is None else _unknown(x)


def _waits_for_every_element(condition: ClosedJaxpr) -> bool:
    """Whether it is that of `loops.while_any`."""
    return any(equation.params.get("name") == ANY_OPEN for equation in condition.eqns[-1:])


def _settle(
    step: Callable[[list[VariableIds]], list[VariableIds]], carry: list[VariableIds]
) -> tuple[list[VariableIds], list[VariableIds]]:
    """The ids of a loop's carry after any number of steps, and the results of a step then."""
    while True:
        results = step(carry)
        wider = [merge(old, new) for old, new in zip(carry, results, strict=False)]
        if all(map(_are_equal, carry, wider)):
            return carry, results
        carry = wider


def _are_equal(a: VariableIds, b: VariableIds) -> bool:
    return a is b or (a is not None and b is not None and bool((a == b).all()))


def _through(body: ClosedJaxpr | Jaxpr, inputs: Sequence[VariableIds]) -> list[VariableIds]:
    def apply(equation: JaxprEqn, operands: list[VariableIds]) -> list[VariableIds]:
        outputs: list[VariableIds] = [None] * len(equation.outvars)
        for position, ids in enumerate(operands):
            if ids is not None:
                outputs = [*map(merge, outputs, follow(Operand(equation, position, ids)))]
        return outputs

    return interpret(body, inputs, apply, lambda _: None)


def _uses_refs(body: ClosedJaxpr | Jaxpr) -> bool:
    return any(map(touches_ref, body.eqns))


_RULES: dict[str, Callable[[Operand], list[VariableIds]]] = {
    **dict.fromkeys([*ELEMENTWISE, "bitcast_convert_type", *PLACEMENTS], _elementwise),
    **dict.fromkeys(["device_put", "optimization_barrier"], _passes_on),
    **dict.fromkeys([*REARRANGING, "pad", "rev"], _moves),
    **dict.fromkeys(["split", "stack", "tile", "unstack"], _moves),
    **dict.fromkeys(["gather", "dynamic_slice"], _looks_up),
    "dynamic_update_slice": _overwrites,
    **dict.fromkeys(["scatter", "scatter-add", "scatter-sub", "scatter-mul"], _scatters),
    **dict.fromkeys(["scatter-max", "scatter-min"], _scatters),
    **dict.fromkeys(REDUCTIONS, _reduces),
    **dict.fromkeys(["cumlogsumexp", "cummax", "cummin", "cumprod"], _mixes_along_an_axis),
    **dict.fromkeys(["cumsum", "sort", "top_k"], _mixes_along_an_axis),
    **dict.fromkeys(FACTORISATIONS, _mixes_matrices),
    "dot_general": _contracts,
    **dict.fromkeys(BODIES, _has_its_own_derivative),
    **dict.fromkeys(CALLS, _calls),
    "call_hi_primitive": _expands,
    "cond": _branches,
    "scan": _scans,
    "while": _repeats,
}

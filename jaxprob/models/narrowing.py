"""Arithmetic on the data alone is done before the data is narrowed to 32 bits, where that matters.

Seconds since 1970 differ only in digits that float32 lacks, and a squared income does not fit
int32.
"""

from collections.abc import Callable, Mapping, Sequence

import jax
import numpy as np
from jax import Array
from jax.extend.core import jaxprs_in_params

from jaxprob.core.arrays import DType, is_traced, to_device
from jaxprob.core.display import warn
from jaxprob.models.data.arguments import Arguments
from jaxprob.models.data.digits import has_an_offset, loses_digits, rounding_message
from jaxprob.models.graph import ModelGraph, arguments_of, is_data
from jaxprob.models.precomputed import recipes_in
from jaxprob.models.provenance import Origin, Provenance
from jaxprob.tracing import numpy_rules
from jaxprob.tracing.graph import Node, Step
from jaxprob.tracing.jaxprs import bind

_WIDER = {np.dtype(np.float32): np.dtype(np.float64), np.dtype(np.int32): np.dtype(np.int64)}
_SMALL_INTEGER, _WHOLE_IN_FLOAT32 = 64, 2**24
_GROWING = (
    "cumprod",
    "cumsum",
    "dot_general",
    "integer_pow",
    "mul",
    "reduce_prod",
    "reduce_sum",
    "square",
)
_CANCELLING = "add", "cos", "eq", "floor", "ge", "gt", "le", "lt", "rem", "round", "sin", "sub"
_NEGLIGIBLE = 1e-5  # of the largest element of a column


def at_risk(arguments: Arguments, with_any_offset: bool = False) -> dict[str, np.ndarray]:
    """The arguments whose arithmetic 32 bits may spoil, in 64."""
    found, codes = {}, arguments.groupings_by_array()
    for name, array in arguments.by_name.items():
        wide = arguments.tags_of(name).wide
        if wide is not None and (with_any_offset or has_an_offset(wide)):
            found[name] = wide
        elif array.dtype == np.int32 and name not in codes and numpy_rules.is_readable(array):
            numbers = np.asarray(array, np.int64)
            if np.abs(numbers).max(initial=0) > _SMALL_INTEGER:
                found[name] = numbers
    return found


def in_64_bits(
    graph: ModelGraph,
    wide: Mapping[str, np.ndarray],
    constants: Callable[[], list[np.ndarray]],
    fixed: Mapping[Node, np.ndarray] = {},
) -> dict[str, Array]:
    """By recipe, the values of the data alone that would otherwise be wrong, narrowed at last."""
    recipes, outputs = recipes_in(graph), {*graph.outputs, *graph.required}
    nodes = [
        _before_reshaping(node)
        for node in filter(is_data, recipes)
        if node in outputs or not all(is_data(step.outputs[0]) for step in graph.users(node))
        if _may_be_spoilt(graph, node, wide)
    ]
    narrow = {node: value.astype(node.aval.dtype) for node, value in fixed.items()}
    fixed = {**_large_constants(graph, nodes, constants), **fixed}
    found = {}
    for node, right, own in zip(
        nodes,
        numbers_of(graph, nodes, wide, fixed),
        numbers_of(graph, nodes, {}, narrow),
        strict=True,
    ):
        with np.errstate(all="ignore"):
            rounded, sizes = right.astype(own.dtype), np.atleast_1d(np.abs(right * 1.0))
            tolerance = _NEGLIGIBLE * sizes.max(0, where=np.isfinite(sizes), initial=0)
            is_right = np.isclose(own, rounded, 0, tolerance, equal_nan=True).all()
        if not is_right and (own.dtype.kind == "f" or np.array_equal(rounded, right)):
            found[recipes[node]] = to_device(rounded)
    return found


def warn_of_lost_digits(wide: Mapping[str, np.ndarray], graph: ModelGraph) -> None:
    """Of each argument whose elements reach a site or a record in 32 bits."""
    along = frozenset[Origin]().union(*map(Provenance.of(graph).along, graph.outputs))
    for name in sorted({x.source.name for x in along if x.source.kind == "argument"}):
        if name in wide and wide[name].dtype.kind == "f" and loses_digits(wide[name]):
            warn(rounding_message(f"The argument {name!r}"))


def can_compute(graph: ModelGraph, nodes: Sequence[Node]) -> bool:
    """Whether `numbers_of` can: nothing is traced, and no step needs a key or has an effect."""
    steps = graph.needed_for(nodes)
    leaves = [graph.leaves[x] for step in steps for x in step.inputs if x in graph.leaves]
    is_readable = not is_traced(leaves) and all(map(numpy_rules.is_readable, leaves))
    return is_readable and all(numpy_rules.can_evaluate(step.equation) for step in steps)


def numbers_of(
    graph: ModelGraph,
    nodes: Sequence[Node],
    wide: Mapping[str, np.ndarray],
    fixed: Mapping[Node, np.ndarray] = {},
) -> list[np.ndarray]:
    """On the host, and in 64 bits wherever one of the `wide` arguments has a part."""
    values = {x: wide[s.name] for x, s in graph.named.items() if is_data(x) and s.name in wide}
    values |= {node: value for node, value in fixed.items() if value.shape == node.shape}

    def read(node: Node) -> np.ndarray:
        return values[node] if node in values else np.asarray(graph.leaves[node], node.aval.dtype)

    with np.errstate(all="ignore"):
        for step in graph.needed_for(nodes, list(values)):
            operands = [read(x) for x in step.inputs]
            has_digits = any(
                x.dtype != node.aval.dtype for x, node in zip(operands, step.inputs, strict=True)
            )
            if has_digits and _can_be_widened(step):
                operands = list(map(_widened, operands))
                results = _apply_widely(step, operands)
            else:
                operands = [
                    x.astype(node.aval.dtype) for x, node in zip(operands, step.inputs, strict=True)
                ]
                results = numpy_rules.evaluate(step.equation, operands, 0)
            values = dict(zip(step.outputs, results, strict=True)) | values
    return [read(node) for node in nodes]


def _before_reshaping(node: Node) -> Node:
    """How it is broadcast depends on the shapes of the sites that it meets."""
    while (
        node.maker
        and node.maker.name in ("broadcast_in_dim", "reshape")
        and node.maker.inputs[0].maker
    ):
        node = node.maker.inputs[0]
    return node


def _large_constants(
    graph: ModelGraph, nodes: Sequence[Node], constants: Callable[[], list[np.ndarray]]
) -> dict[Node, np.ndarray]:
    """Such as the start in `t - 1_700_000_001.5`, each known by what it is rounded to."""
    read = {x for step in graph.needed_for(nodes) for x in step.inputs if x.is_constant}
    narrow = {
        x: np.asarray(graph.leaves[x], np.float32)
        for x in read
        if x in graph.leaves and x.aval.dtype == np.float32
    }
    large = {node: x for node, x in narrow.items() if has_an_offset(x)}
    try:
        with np.errstate(over="ignore"):
            wide = {x.astype(np.float32).tobytes(): x for x in constants()} if large else {}
    except (TypeError, ValueError):  # its function insists on 32 bits
        return {}
    return {node: wide[x.tobytes()] for node, x in large.items() if x.tobytes() in wide}


def _may_be_spoilt(graph: ModelGraph, node: Node, wide: Mapping[str, np.ndarray]) -> bool:
    own = [wide[name] for name in arguments_of(node) if name in wide]
    if not own or not can_compute(graph, [node]):
        return False
    steps = graph.needed_for([node])
    if any(x.name in _GROWING and x.outputs[0].aval.dtype == np.int32 for x in steps):
        return True
    inexact = [x for x in own if x.dtype.kind == "f" or np.abs(x).max() > _WHOLE_IN_FLOAT32]
    return any(map(loses_digits, inexact)) or bool(
        inexact and any(x.name in _CANCELLING for x in steps)
    )


def _can_be_widened(step: Step) -> bool:
    """The body of a loop has its own types, and unsigned integers wrap around on purpose."""
    kinds = {node.aval.dtype.kind for node in (*step.inputs, *step.outputs)}
    has_body = any(True for _ in jaxprs_in_params(step.equation.params))
    return kinds <= set("bif") and not has_body and step.name != "bitcast_convert_type"


def _widened(value: np.ndarray) -> np.ndarray:
    """A number that the user wrote gets its digits back, so that x == 0.1 holds in both widths."""
    if value.dtype == np.float32 and value.size == 1 and abs(value) < _WHOLE_IN_FLOAT32:
        return value.astype(str).astype(float)
    return value.astype(_wider(value.dtype))


def _wider(dtype: DType) -> DType:
    return _WIDER.get(dtype, dtype)


def _apply_widely(step: Step, operands: list[np.ndarray]) -> list[np.ndarray]:
    equation = step.equation
    if numpy_rules.has_rule(equation):
        result = np.asarray(numpy_rules.apply_rule(equation, operands, 0))
        return [result.astype(_wider(step.outputs[0].aval.dtype))]
    params = {k: _wider(x) if isinstance(x, np.dtype) else x for k, x in equation.params.items()}
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        return [np.asarray(x) for x in bind(equation.replace(params=params), operands)]

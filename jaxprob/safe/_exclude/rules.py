"""How each family of primitives moves the mask of a cotangent.

These are the primitives of a backward pass, so `pad` stands for a slice in the user's function,
`scatter-add` for indexing or sorting, and `mul` for the slope of any element-wise operation.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, Literal

from jaxprob.core.arrays import broadcast_shapes
from jaxprob.safe._exclude.reach import (
    Mask,
    Tracked,
    any_along,
    both,
    clear,
    either,
    move_axes,
    settle,
    with_rank,
)
from jaxprob.tracing.jaxprs import bind, is_inexact
from jaxprob.tracing.primitives import MOVES

Rule = Callable[[JaxprEqn, list[Tracked]], list[Tracked]]


def evaluate(equation: JaxprEqn, operands: list[Tracked]) -> list[Any]:
    return bind(equation, [operand.value for operand in operands])


def _summands(equation: JaxprEqn) -> list[bool]:
    """Which operands of a linear primitive it is linear in. The rest say where elements go."""
    if equation.primitive.name.startswith("select_and"):
        return [True, False]
    return [is_inexact(variable.aval) for variable in equation.invars]


def unknown(equation: JaxprEqn, operands: list[Tracked]) -> list[Tracked]:
    """Every output uses every input."""
    reached = either(move_axes(x.mask, {}, 0) for x in operands if x.is_active)
    return [settle(value, reached) for value in evaluate(equation, operands)]


def _passes_on(equation: JaxprEqn, operands: list[Tracked]) -> list[Tracked]:
    """Each output is an input, element for element."""
    values = evaluate(equation, operands)
    return [
        Tracked(value, x.reached if is_inexact(value) else None)
        for value, x in zip(values, operands, strict=True)
    ]


def _adds(equation: JaxprEqn, operands: list[Tracked]) -> list[Tracked]:
    (value,) = evaluate(equation, operands)
    return [Tracked(value, with_rank(either(x.mask for x in operands), value.ndim))]


def _selects(equation: JaxprEqn, operands: list[Tracked]) -> list[Tracked]:
    (value,), (which, *cases) = evaluate(equation, operands), operands
    if all(case.mask is True for case in cases):
        return [Tracked(value, True)]
    shape = broadcast_shapes(np.shape(which.value), *(np.shape(case.mask) for case in cases))
    mask = lax.select_n(which.value, *(jnp.broadcast_to(case.mask, shape) for case in cases))
    return [Tracked(value, with_rank(mask, value.ndim))]


def _scales(equation: JaxprEqn, operands: list[Tracked]) -> list[Tracked]:
    """A cotangent times a slope, which is where `0 * inf` would arise."""
    factors = operands[:1] if equation.primitive.name == "div" else operands
    if not any(x.is_active for x in factors):
        return _bends(equation, operands)
    (value,) = evaluate(equation, operands)
    mask = both(x.mask for x in factors if x.is_active)
    if any(isinstance(v, Literal) and 0 < np.abs(v.val) < np.inf for v in equation.invars):
        return [Tracked(value, mask)]
    return [clear(value, mask)]


def _bends(equation: JaxprEqn, operands: list[Tracked]) -> list[Tracked]:
    """Element-wise but not linear, as in a `custom_vjp` that clips its cotangent."""
    (value,) = evaluate(equation, operands)
    return [settle(value, either(x.mask for x in operands if x.is_active))]


def _rearranges_axes(equation: JaxprEqn, operands: list[Tracked]) -> list[Tracked]:
    """Whole axes are added, moved, dropped or summed, so a compact mask stays compact."""
    (value,), params = evaluate(equation, operands), equation.params
    axes = range(np.ndim(operands[0].value))
    if "broadcast_dimensions" in params:
        targets = dict(enumerate(params["broadcast_dimensions"]))
    else:
        dropped = params.get("axes", params.get("dimensions", ()))
        kept = params.get("permutation", [axis for axis in axes if axis not in dropped])
        targets = {axis: target for target, axis in enumerate(kept)}
    return [Tracked(value, move_axes(operands[0].mask, targets, value.ndim))]


def _reshapes(equation: JaxprEqn, operands: list[Tracked]) -> list[Tracked]:
    """A mask of rows stays one if the rows do."""
    mask, old, new = operands[0].mask, np.shape(operands[0].value), equation.params["new_sizes"]
    keeps_rows = old[:1] == tuple(new[:1]) and equation.params["dimensions"] is None
    if isinstance(mask, bool) or not (old and keeps_rows and math.prod(mask.shape[1:]) == 1):
        return _moves(equation, operands)
    return [Tracked(evaluate(equation, operands)[0], move_axes(mask, {0: 0}, len(new)))]


def _moves(equation: JaxprEqn, operands: list[Tracked], sums: bool = False) -> list[Tracked]:
    """Elements are copied, or added up, so the same primitive can move their masks."""
    values, summands = evaluate(equation, operands), _summands(equation)
    pairs = list(zip(summands, operands, strict=True))
    # These two make zeros of their own: for an index out of range, and for what pooling drops.
    drops = equation.params.get("fill_value") == 0 or "select_prim" in equation.params
    if not drops and all(x.mask is True for summand, x in pairs if summand):
        return [Tracked(value, True) for value in values]
    dtype = values[0].dtype if sums else bool
    masks = bind(equation, [x.full_mask.astype(dtype) if s else x.value for s, x in pairs])
    return [Tracked(v, mask.astype(bool)) for v, mask in zip(values, masks, strict=True)]


def _sums(equation: JaxprEqn, operands: list[Tracked]) -> list[Tracked]:
    return _moves(equation, operands, sums=True)


def _contracts(equation: JaxprEqn, operands: list[Tracked]) -> list[Tracked]:
    """A matrix product: a row of one factor that meets no reached element is left out."""
    contracted, batch = equation.params["dimension_numbers"]
    ranks = [np.ndim(x.value) for x in operands]
    free = [[a for a in range(ranks[i]) if a not in (*contracted[i], *batch[i])] for i in (0, 1)]
    ndim = len(batch[0]) + len(free[0]) + len(free[1])
    factors, masks, is_clean = list(operands), [], False
    for own, other in (0, 1), (1, 0):
        mask = operands[own].mask
        if isinstance(mask, bool):
            continue
        if any(mask.shape[axis] != 1 for axis in contracted[own]):
            mine, theirs = [*batch[own], *contracted[own]], [*batch[other], *contracted[other]]
            met = move_axes(mask, dict(zip(mine, theirs, strict=True)), ranks[other])
            factors[other], is_clean = clear(operands[other].value, met), True
        start = len(batch[0]) + own * len(free[0])
        targets = {axis: i for i, axis in enumerate(batch[own])}
        targets |= {axis: start + i for i, axis in enumerate(free[own])}
        masks.append(move_axes(mask, targets, ndim))
    (value,) = evaluate(equation, factors)
    return [Tracked(value, both(masks)) if is_clean else clear(value, both(masks))]


def _convolves(equation: JaxprEqn, operands: list[Tracked]) -> list[Tracked]:
    """As for a matrix product, by example and by position. Channels count as one."""
    params, (signal, window) = equation.params, operands
    signal_axes, window_axes, out_axes = params["dimension_numbers"]
    ones = [np.ones((1, 1, *np.take(np.shape(x.value), axes[2:])), np.float32) for x, axes in
            ((signal, signal_axes), (window, window_axes))]  # fmt: skip

    def count(signal: Any, window: Any) -> Any:
        geometry = "window_strides", "padding", "lhs_dilation", "rhs_dilation"
        return lax.conv_general_dilated(signal, window, *(params[name] for name in geometry))

    def in_order(mask: Mask, axes: Any, kept: int, like: np.ndarray) -> Any:
        """The mask as numbers, in the default layout, keeping the first or the second axis."""
        targets = {axis: i for i, axis in enumerate(axes) if i != 1 - kept}
        moved = jnp.asarray(move_axes(mask, targets, len(axes)))
        return like * moved

    reached: Mask = True
    if not isinstance(signal.mask, bool) and params["batch_group_count"] == 1:
        hits = count(in_order(signal.mask, signal_axes, 0, ones[0]), ones[1])
        reached = move_axes(hits > 0, dict(enumerate(out_axes)), len(out_axes))
    if not isinstance(window.mask, bool) and params["feature_group_count"] == 1:
        weights = in_order(window.mask, window_axes, 1, ones[1])
        inputs = np.broadcast_to(ones[0], weights.shape[:2] + ones[0].shape[2:])
        outputs, pull_back = jax.vjp(lambda x: count(x, weights), inputs)
        met = pull_back(jnp.ones_like(outputs))[0] > 0
        signal = clear(signal.value, move_axes(met, dict(enumerate(signal_axes)), met.ndim))
        reached = both([reached, move_axes(window.mask, {window_axes[0]: out_axes[1]}, met.ndim)])
    return [clear(evaluate(equation, [signal, window])[0], reached)]


def _mixes_vectors(equation: JaxprEqn, operands: list[Tracked]) -> list[Tracked]:
    """A solve or a Fourier transform of the last operand treats each of its vectors apart."""
    *matrices, vectors = operands
    if any(x.is_active for x in matrices):
        return unknown(equation, operands)
    if "fft_lengths" in equation.params:
        axes = range(-len(equation.params["fft_lengths"]), 0)
    else:
        axes = range(-2, -1) if equation.params.get("left_side", True) else range(-1, 0)
    return [clear(evaluate(equation, operands)[0], any_along(vectors.mask, axes))]


def _table(families: dict[Rule, str]) -> dict[str, Rule]:
    return {name: rule for rule, names in families.items() for name in names.split()}


_LINEAR = _table(
    {
        _passes_on: "conj convert_element_type copy device_put imag neg optimization_barrier "
        "pvary real reduce_precision reshard sharding_constraint",
        _adds: "add add_any complex sub",
        _selects: "select_n",
        _rearranges_axes: "broadcast_in_dim reduce_sum squeeze transpose",
        _reshapes: "reshape",
        _moves: " ".join(MOVES),
        _sums: "cumsum reduce_window_sum scatter-add select_and_gather_add select_and_scatter_add",
    }
)
_PRODUCTS = _table(
    {
        _scales: "apply_slope div mul",
        _contracts: "dot_general",
        _convolves: "conv_general_dilated",
    }
)
RULES = {
    **_LINEAR,
    **_PRODUCTS,
    **_table(
        {
            _mixes_vectors: "fft triangular_solve tridiagonal_solve",
            _bends: "abs clamp fma integer_pow Ldexp max min round sign square tanh",
        }
    ),
}


def makes_zeros(equation: JaxprEqn, operands: list[Tracked]) -> bool:
    """Whether an equation only passes on the zeros that stand for an unused cotangent."""
    name, zeros = equation.primitive.name, [x.reached is False for x in operands]
    if not any(zeros) or not all(is_inexact(variable.aval) for variable in equation.outvars):
        return False
    if name in _PRODUCTS:
        return zeros[0] if name == "div" else True
    summands = _summands(equation)
    is_exact = name in _LINEAR and name != "gather"  # which may fill in NaN
    return is_exact and all(zero for s, zero in zip(summands, zeros, strict=True) if s)

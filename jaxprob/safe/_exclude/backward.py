"""Run a backward pass with a mask beside each cotangent, through calls, loops and branches."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import JaxprEqn

from jaxprob.core.strictness import lenient
from jaxprob.safe._exclude.reach import Tracked, constant, settle, with_rank
from jaxprob.safe._exclude.rules import RULES, Rule, evaluate, makes_zeros, unknown
from jaxprob.tracing.jaxprs import (
    CALLS,
    NEEDS_VALUES,
    interpret,
    is_inexact,
    is_ref,
    name_of,
    split_scan,
)


@lenient
def run_pruned(pull_back: Callable[..., Any], cotangents: Sequence[Any]) -> list[Any]:
    """`pull_back(*cotangents)`, with nothing from the elements that the cotangents do not reach."""
    jaxpr = jax.make_jaxpr(pull_back)(*cotangents)
    return [x.value for x in _run(jaxpr, [Tracked(x, True) for x in cotangents])]


def _run(jaxpr: Any, inputs: Sequence[Tracked]) -> list[Tracked]:
    return interpret(jaxpr, inputs, _apply, constant)


def _apply(equation: JaxprEqn, operands: list[Tracked]) -> list[Tracked]:
    name = name_of(equation)
    if any(map(is_ref, [*equation.invars, *equation.outvars])):  # as in a `custom_vjp`'s rule
        return [Tracked(value, True) for value in evaluate(equation, operands)]
    if any(x.is_active for x in operands):
        return (_NESTED.get(name) or RULES.get(name, unknown))(equation, operands)
    values = evaluate(equation, operands)
    if makes_zeros(equation, operands):
        return [Tracked(lax.full_like(value, 0), False) for value in values]
    return [Tracked(value) for value in values]


def _spell_out(x: Tracked) -> Tracked:
    """With a mask of a form that is the same in every step of a loop and in every branch."""
    return Tracked(x.value, x.full_mask if is_inexact(jax.typeof(x.value)) else None)


def _call(equation: JaxprEqn, operands: list[Tracked]) -> list[Tracked]:
    if equation.params.get("prevent_cse") and equation.params.get("differentiated"):
        # What keeps `jax.checkpoint`'s second forward pass from being merged with the first.
        values = lax.optimization_barrier([x.value for x in operands])
        operands = [x._replace(value=value) for x, value in zip(operands, values, strict=True)]
    return _run(equation.params[CALLS[equation.primitive.name]], operands)


def _cond(equation: JaxprEqn, operands: list[Tracked]) -> list[Tracked]:
    def run(branch: Any) -> list[Tracked]:
        return [_spell_out(x) for x in _run(branch, operands[1:])]

    branches = [functools.partial(run, branch) for branch in equation.params["branches"]]
    return lax.switch(operands[0].value, branches)


def _scan(equation: JaxprEqn, operands: list[Tracked]) -> list[Tracked]:
    consts, first, xs = split_scan(equation, operands)
    params = equation.params
    static_ys: dict[int, Any] = {}

    def step(carry: list[Tracked], now: Any) -> tuple[list[Tracked], Any]:
        inputs = [
            Tracked(value, x.reached if mask is None else mask)
            for x, (value, mask) in zip(xs, now, strict=True)
        ]
        outputs = _run(params["jaxpr"], [*consts, *carry, *inputs])
        static_ys.update(enumerate(y.reached for y in outputs[len(carry) :]))
        ys = [(y.value, _array_mask(y)) for y in outputs[len(carry) :]]
        return [_spell_out(x) for x in outputs[: len(carry)]], ys

    def by_step(x: Tracked) -> tuple[Any, Any]:
        mask = _array_mask(x)
        return x.value, None if mask is None else jnp.broadcast_to(
            mask, x.value.shape[:1] + mask.shape[1:]
        )

    options = {name: params[name] for name in ("length", "reverse", "unroll")}
    last, ys = lax.scan(step, list(map(_spell_out, first)), list(map(by_step, xs)), **options)
    return last + [
        Tracked(y, static_ys[i] if mask is None else mask) for i, (y, mask) in enumerate(ys)
    ]


def _array_mask(x: Tracked) -> Any:
    return x.reached if isinstance(x.reached, jax.Array) else None


def _keeping_its_rule(equation: JaxprEqn, operands: list[Tracked]) -> list[Tracked]:
    """The masks come from the inside, and the values from the primitive, for its derivative."""
    params = equation.params
    if "call_jaxpr" in params:
        inside = _run(params["call_jaxpr"], operands)
    else:
        sizes = params["const_lengths"]
        start = sizes.matvec + sizes.vecmat
        inputs = operands[start : start + sizes.solve] + operands[sum(sizes) :]
        inside = _run(params["jaxprs"].solve, inputs)
    pairs = zip(evaluate(equation, operands), inside, strict=True)
    return [settle(value, with_rank(x.mask, value.ndim)) for value, x in pairs]


def _excluded_already(equation: JaxprEqn, operands: list[Tracked]) -> list[Tracked]:
    """One `exclude_unused` inside another. Its definition has the higher derivatives."""
    arguments = operands[: equation.params["arity"]]
    try:
        jaxpr = jax.make_jaxpr(equation.params["definition"])(*(x.value for x in arguments))
    except NEEDS_VALUES:
        return unknown(equation, operands)
    return _run(jaxpr, arguments)


_NESTED: dict[str, Rule] = {
    **dict.fromkeys(CALLS, _call),
    "cond": _cond,
    "scan": _scan,
    "custom_jvp_call": _keeping_its_rule,
    "custom_vjp_call": _keeping_its_rule,
    "custom_linear_solve": _keeping_its_rule,
    "exclude_unused": _excluded_already,
}

"""Check a function's derivatives in every way that JAX can compute them."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.differences import STEPS, judge_slope
from jaxprob.core.inputs import describe_first
from jaxprob.debug._call import FloatCall, Leaves, weights


@dataclasses.dataclass(frozen=True)
class GradientReport:
    """What `check_grads` found, in words. It is true if there are no problems."""

    problems: tuple[str, ...]
    notes: tuple[str, ...]  # on checks that could not be made

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        title = "The gradients agree." if self.ok else "The gradients are wrong:"
        return "\n- ".join([title, *self.problems, *self.notes])


def check_grads(f: Callable[..., Any], *args: Any) -> GradientReport:
    """Compare the eager reverse-mode gradient of `f(*args)` with every other way to get it.

    Those are `jit`, `vmap`, forward mode and central differences, (f(x + h) - f(x - h)) / 2h, at
    several step lengths. Each float leaf of `args` is checked along a fixed pseudo-random
    direction, and the other leaves are held as they are. `f` may return any pytree of arrays.

    >>> jp.debug.check_grads(lambda x: jp.Gamma(2, 1).log_prob(x), 1.5).ok
    True
    >>> jp.debug.check_grads(lambda x: x * jax.lax.stop_gradient(x), 3.0)
    The gradients are wrong:
    - For args[0], the slope is 3 by differentiation, but 6 by finite differences.
    """
    call = FloatCall(f, args, "check_grads")
    if not call.leaves:
        raise ValueError(
            f"args must hold a float or a float array to differentiate, but is {args}."
        )
    names, leaves, total = call.names, call.leaves, call.total
    if not np.isfinite(value := total(leaves)):
        return GradientReport((f"The value is {value}, so it has no gradient to check.",), ())
    gradients = jax.grad(total)(leaves)
    problems = [
        f"For {name}, the gradient is {describe_first(gradient, bad)}."
        for name, gradient in zip(names, gradients, strict=True)
        if (bad := ~np.isfinite(gradient)).any()
    ]
    if problems:
        return GradientReport(tuple(problems), ())

    notes: list[str] = []
    problems += _compare_transformations(total, names, leaves, gradients)
    for index, name in enumerate(names):
        along = _Line(total, leaves, index)
        problems += _compare_forward_mode(along, name, gradients[index], notes)
        problems += _compare_differences(along, name, gradients[index], notes)
    return GradientReport(tuple(problems), tuple(dict.fromkeys(notes)))


def _differ(a: Any, b: Any, scale: Any) -> Any:
    return ~(abs(np.asarray(a) - np.asarray(b)) <= float(jnp.finfo(a.dtype).eps) ** 0.4 * scale)


def _compare_transformations(
    total: Any, names: list[str], leaves: Leaves, gradients: Leaves
) -> Iterator[str]:
    doubled = [jnp.stack([leaf, leaf]) for leaf in leaves]
    others = {
        "jit": jax.jit(jax.grad(total))(leaves),
        "vmap": [both[1] for both in jax.vmap(jax.grad(total))(doubled)],
    }
    for how, transformed in others.items():
        for name, eager, other in zip(names, gradients, transformed, strict=True):
            # An entry that cancels to nearly 0 keeps the rounding error of its terms.
            if (bad := _differ(eager, other, np.abs(eager).max(initial=0) + 0.01)).any():
                yield (
                    f"For {name}, the gradient is {describe_first(eager, bad)} eagerly, but"
                    f" {describe_first(other, bad)} under {how}."
                )


class _Line:
    """The function with one leaf free, and a direction in which to move that leaf."""

    def __init__(self, total: Any, leaves: Leaves, index: int) -> None:
        self.start = np.asarray(leaves[index])
        self.at = lambda leaf: total([*leaves[:index], jnp.asarray(leaf), *leaves[index + 1 :]])
        self.direction = weights(self.start, index)


def _compare_forward_mode(line: _Line, name: str, gradient: Array, notes: list[str]) -> list[str]:
    try:
        _, forward = jax.jvp(line.at, (line.start,), (line.direction,))
    except TypeError as error:
        if "custom_vjp" not in str(error):
            raise
        notes.append("Forward mode was skipped, because a custom_vjp rules it out.")
        return []
    terms = np.asarray(gradient) * line.direction
    if not _differ(terms.sum(), forward, np.abs(terms).sum() + 0.01):
        return []
    return [
        f"For {name}, the slope is {terms.sum():.4g} in reverse mode, but {forward:.4g} forward."
    ]


def _compare_differences(line: _Line, name: str, gradient: Array, notes: list[str]) -> list[str]:
    dtype = line.start.dtype
    # A tiny argument needs relative steps if it is a scale, and absolute ones if it is an offset.
    size = np.abs(line.start, dtype=float)
    ladder = np.concatenate([STEPS, STEPS[-1] * 8.0 ** -np.arange(1, 4)])
    steps = [step * unit for unit in (np.maximum(size, 1), size) for step in ladder]
    above, below = (
        [(line.start + sign * step * line.direction).astype(dtype) for step in steps]
        for sign in (1, -1)
    )
    rise = [
        np.sum(np.asarray(gradient, float) * (a - b)) for a, b in zip(above, below, strict=True)
    ]

    def value(leaf: Any) -> float:
        try:
            return float(line.at(leaf))
        except ValueError:  # the step has made a parameter invalid
            return np.nan

    highs, lows = (np.array([value(leaf) for leaf in side]) for side in (above, below))
    eps = float(max(jnp.finfo(dtype).eps, jnp.finfo(line.at(line.start).dtype).eps))
    with np.errstate(all="ignore"):
        lengths = np.array([step.max(initial=0) for step in steps])
        verdict = judge_slope(highs, lows, np.array(rise), lengths, eps)
    if not verdict.conclusive and line.start.size:
        notes.append(f"Finite differences were skipped for {name}: nearby values are not finite.")
    if not verdict.wrong:
        return []
    return [
        f"For {name}, the slope is {verdict.claimed:.4g} by differentiation, but"
        f" {verdict.measured:.4g} by finite differences."
    ]

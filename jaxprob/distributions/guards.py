"""Wrap a family's formulas into its public methods.

A guard converts and checks the arguments, and then makes one compiled call of the formula, through
`edges`. So the same program runs eagerly and under `jit`.
"""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import Array

from jaxprob.core.arrays import (
    DType,
    Shape,
    broadcast_shapes,
    float_dtype,
    insists_on_dtype,
    is_traced,
    to_device,
    working_dtype,
)
from jaxprob.core.inputs import as_flags, as_key, as_shape, read
from jaxprob.core.strictness import lenient, lenient_inside
from jaxprob.distributions import edges
from jaxprob.distributions.edges import Formula

if TYPE_CHECKING:
    from jaxprob.distributions.distribution import Distribution


def require_free_names(family: type) -> None:
    if taken := sorted(inspect.get_annotations(family).keys() & _GUARDS.keys()):
        raise TypeError(
            f"{family.__name__} has a field {taken[0]!r}, which would hide the method of that name"
            " that every distribution has. Give the field another name."
        )


def install(family: type) -> None:
    """Wrap each method of `family` that is still a bare formula, its mixins' included."""
    for name, guard in _GUARDS.items():
        formula = getattr(family, name)
        if "_guards" not in vars(formula):
            method = functools.wraps(formula)(lenient_inside(guard(formula)))
            vars(method)["_guards"] = formula
            setattr(family, name, method)
    if isinstance(support := vars(family).get("support"), property) and support.fget is not None:
        setattr(family, "support", support.getter(lenient(support.fget)))  # noqa: B010


def _of_points(evaluate: Callable[..., Array], *extra: Any) -> Callable[[Formula], Formula]:
    """The guard of a method whose arguments are arrays that broadcast against the batch."""
    compiled = jax.jit(evaluate, static_argnums=range(2 + len(extra)), inline=True)

    def guard(formula: Formula) -> Formula:
        signature = inspect.signature(formula)

        def method(self: "Distribution", *args: Any, **kwargs: Any) -> Array:
            _, *given = signature.bind(self, *args, **kwargs).arguments.items()
            if evaluate is not edges.log_prob and self.event_shape != ():
                raise self._lacks(f"{formula.__name__}, since its values are not scalars")
            dtype = edges.precision(self, *(x for _, x in given))
            points = (as_point(self, x, name, dtype) for name, x in given)
            return compiled(formula, dtype, *extra, self, *points)

        return method

    return guard


def _of_gaps(formula: Formula) -> Formula:
    def method(self: "Distribution", x: Any, observed: Any) -> Array:
        dtype = edges.precision(self, x)
        x = as_point(self, x, "x", dtype)
        return _marginal(formula, dtype, self, x, as_observed(self, observed, x.shape))

    return method


_marginal = jax.jit(edges.marginal_log_prob, static_argnums=(0, 1), inline=True)


@lenient
def as_observed(d: "Distribution", observed: Any, shape: Shape) -> Array:
    """Flags for the elements of an array of this shape, in a pattern that `d` can integrate out."""
    flags = as_flags(observed, "observed")
    try:
        broadcast_shapes(flags.shape, shape, d._draw_shape(()))
    except ValueError:
        raise ValueError(
            f"observed has shape {flags.shape}, but must broadcast with x's shape, {shape}, and"
            f" with that of a draw, {d._draw_shape(())}."
        ) from None
    if not is_traced(flags) and edges.find_partial_gaps(np.asarray(flags), d._gap_ndim).any():
        raise d._lacks("a value with only some of its elements observed")
    return to_device(flags)


def as_point(d: "Distribution", value: Any, name: str, dtype: DType) -> Array:
    x, event, batch = read(d._arranged(value, name), name), d.event_shape, d.batch_shape
    leading = x.shape[: max(x.ndim - len(event), 0)]
    clash = any(
        a != b and 1 not in (a, b) for a, b in zip(leading[::-1], batch[::-1], strict=False)
    )
    if clash or x.shape[len(leading) :] != event:
        raise ValueError(
            f"{name} has shape {x.shape}, but for this {type(d).__name__} it must be a shape that"
            f" broadcasts with the batch shape {batch}, followed by the event shape {event}."
        )
    if isinstance(x, jax.Array):
        return x
    return to_device(x, float_dtype(value) if insists_on_dtype(value) else working_dtype(dtype))


def _of_key(formula: Formula) -> Formula:
    def method(self: "Distribution", key: Any, shape: Any = ()) -> Any:
        return edges.sample(formula, as_shape(shape), self, as_key(key))

    return method


def _of_nothing(formula: Formula, per_element: bool = True) -> Formula:
    def method(self: "Distribution") -> Array:
        return edges.statistic(formula, per_element, self)

    return method


_GUARDS: dict[str, Callable[[Formula], Formula]] = {
    "log_prob": _of_points(edges.log_prob),
    "marginal_log_prob": _of_gaps,
    "cdf": _of_points(edges.tail, 0.0, 1.0),
    "sf": _of_points(edges.tail, 1.0, 0.0),
    "log_cdf": _of_points(edges.tail, -np.inf, 0.0),
    "log_sf": _of_points(edges.tail, 0.0, -np.inf),
    "log_prob_between": _of_points(edges.between),
    "icdf": _of_points(edges.quantile, False),
    "isf": _of_points(edges.quantile, True),
    "sample": _of_key,
    "sample_and_log_prob": _of_key,
    "mean": _of_nothing,
    "variance": _of_nothing,
    "stddev": _of_nothing,
    "median": _of_nothing,
    "mode": _of_nothing,
    "entropy": functools.partial(_of_nothing, per_element=False),
}

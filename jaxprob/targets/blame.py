"""Which site is to blame when no starting point has a finite density and gradient."""

import jax
import numpy as np
from jax import Array

from jaxprob.core.arrays import AnyArray
from jaxprob.core.display import listing
from jaxprob.core.inputs import describe_first
from jaxprob.core.parameters import Parametrised, require_member
from jaxprob.debug import explain_nan
from jaxprob.distributions.distribution import Distribution
from jaxprob.models.trace import Trace, Variable, log_terms
from jaxprob.targets.target import Target
from jaxprob.tracing.staging import call_traced


def no_start_error(target: Target, candidates: AnyArray, from_init: bool = False) -> ValueError:
    """The error for flat, unconstrained `candidates` that have all failed."""
    place = "init is no valid start" if from_init else f"None of {len(candidates)} starts is valid"
    arguments = target.model.arguments
    pairs = zip(arguments.names, arguments.arrays, strict=True)
    with_gaps = "".join(
        f" The argument {name!r} holds {describe_first(array, gaps)}."
        for name, array in pairs
        if jax.dtypes.issubdtype(array.dtype, np.inexact)
        and (gaps := np.isnan(np.asarray(array))).any()
    )
    advice = "Choose another init=, or mend" if from_init else "Pass a valid init=, or mend"
    fault, position = _find_fault(target, candidates)
    return ValueError(
        f"{place}. {fault}{with_gaps} {advice} the model or data.{_explain(target, position)}"
    )


def _explain(target: Target, position: AnyArray) -> str:
    """The operation behind the fault, if it is in the user's own code."""
    if position is None:
        return ""
    report = explain_nan(target.total, target.packing.unpack(np.asarray(position)))
    return "" if report.ok or report.location is None else f"\n{report}"


def _find_fault(target: Target, candidates: AnyArray) -> tuple[str, AnyArray]:
    """In words, and with the candidate at which it shows."""

    def totals(target: Target, position: Array) -> dict[str, Array]:
        trace = _likeliest_run(target, position)
        return {name: term.sum() for name, term in log_terms(trace).items()}

    def all_totals(target: Target, candidates: Array) -> dict[str, Array]:
        return jax.lax.map(lambda position: totals(target, position), candidates)

    z = target.packing.unpack(np.asarray(candidates))
    for name in target.continuous_outline().of_kind("unknown"):
        if not np.isfinite(z[name]).reshape(len(candidates), -1).all(1).any():
            return (
                f"The value of {name!r} must lie strictly inside its support, and does not.",
                None,
            )
    by_site = call_traced(all_totals, target, candidates)
    names = list(target.outline().of_kind("unknown", "observed", "factor"))
    failed = ~np.isfinite([np.asarray(by_site[name]) for name in names])
    if not failed.any(0).all():
        position = candidates[failed.any(0).argmin()]
        return _describe_gradient(target, position), position
    # A site that fails everywhere is the cause. Of several, the first may have broken the rest.
    culprit = failed.sum(1).argmax()
    position = candidates[failed[culprit].argmax()]
    return _describe_site(target, names[culprit], position), position


def _likeliest_run(target: Target, position: Array) -> Trace:
    z = target.packing.unpack(position)
    return target.drawn_at(z, None).run(z)


def _describe_gradient(target: Target, position: AnyArray) -> str:
    gradient = np.asarray(call_traced(Target.value_and_grad, target, position)[1])
    names = [
        name for name, g in target.packing.unpack(gradient).items() if not np.isfinite(g).all()
    ]
    return (
        f"The density is finite, but its gradient for {listing(names)} is not. The"
        " usual cause is a root, a logarithm or a division at 0, even in an element that is then"
        " discarded: see jp.safe, and"
        " @jp.model(exclude_unused=True)."
    )


def _describe_site(target: Target, name: str, position: AnyArray) -> str:
    def inspect_site(target: Target, position: Array) -> tuple[Distribution | None, Array, Array]:
        entry = _likeliest_run(target, position)[name]
        d = entry.distribution if isinstance(entry, Variable) else None
        return d, entry.value, log_terms({name: entry})[name]

    d, value, term = call_traced(inspect_site, target, position)
    bad = ~np.isfinite(np.asarray(term))
    found = describe_first(term, bad) if bad.any() else "too large to sum"
    if d is None:
        return f"The factor {name!r} is {found}."
    try:
        _check_parameters(d)
        require_member("the value", value, d.support, f" (the support of {type(d).__name__})")
    except ValueError as error:
        return f"At site {name!r}, {error}"
    at = f" for the value {describe_first(value, bad, len(d.event_shape))}" if bad.any() else ""
    return f"At site {name!r}, the log density of {type(d).__name__} is {found}{at}."


def _check_parameters(node: Parametrised) -> None:
    for part in node._parts():
        _check_parameters(part)
    node._check_values()

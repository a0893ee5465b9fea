"""One trace of a user's target, and the plans that were made before for an equal trace.

Analysing and tracing a density take ten times as long as one run of its model. So each call runs
the model once, checks its data, and looks the rest up by the fingerprint of that run. The
fingerprint covers every operation, derivative rule and number, so a plan is never stale.
"""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, Self, TypeVar

import jax
import numpy as np

from jaxprob.core.arrays import is_inside_trace, is_sharded, is_traced
from jaxprob.core.forks import require_own_runtime
from jaxprob.models.checks.groupings import warn_of_lookalikes
from jaxprob.models.outline import Outline
from jaxprob.targets.target import Target, read_subject
from jaxprob.tracing.fingerprints import Fingerprinter
from jaxprob.tracing.jaxprs import detached, snapshot
from jaxprob.tracing.staging import Program, stage

T = TypeVar("T")

_MOST_MODELS = 16  # whose plans are kept
_OWN_PACKAGES = ("builtins", "jaxprob", "numpy")


class Analysis(NamedTuple):
    target: Target
    outline: Outline
    plans: dict[Hashable, Any]  # shared by all the analyses that have one fingerprint

    @classmethod
    def of(cls, subject: Any, example: Any = None) -> Self:
        """From whatever a user may pass. `example` shows the argument of a plain function."""
        require_own_runtime()
        model, naming, known = read_subject(subject, example)
        outline = model._outline()
        model._check_data(outline)
        warn_of_lookalikes(model.arguments)
        constants = [snapshot(x) for x in outline.constants]
        outline = dataclasses.replace(outline, code=detached(outline.code), constants=constants)
        target = Target.outlined(model, naming, outline)
        key = _fingerprint(target, outline)
        found = cls(target, outline, {} if key is None else _plans_for(key))
        enumeration = found.plan("enumeration", lambda: target.enumeration(outline, known))
        return found._replace(target=target._with(summation=enumeration))

    def plan(self, key: Hashable, make: Callable[[], T]) -> T:
        """`make()`, which must depend on the target and on `key` alone."""
        if key not in self.plans:
            self.plans[key] = make()
        return self.plans[key]

    def stage(self, key: Hashable, f: Callable[..., Any], *args: Any) -> Program:
        """The trace of `f(target, *args)`. `key` stands for all that `f` closes over."""
        leaves, structure = jax.tree.flatten(args)
        types = tuple((x.shape, x.dtype) for x in leaves)
        return self.plan((key, structure, types), lambda: stage(f, self.target, *args))


@functools.lru_cache(maxsize=_MOST_MODELS)
def _plans_for(fingerprint: Hashable) -> dict[Hashable, Any]:
    return {}


def _fingerprint(target: Target, outline: Outline) -> Hashable | None:
    """None where the trace does not determine the density, or its numbers are not at hand."""
    leaves, structure = jax.tree.flatten(target)
    arrays = [*leaves, *outline.code.consts]
    if is_inside_trace() or is_traced(arrays) or any(map(is_sharded, arrays)):
        return None
    # An outline holds a distribution's parameters and not its methods, which a user may change.
    if not all(map(_is_our_own, _types_in(outline.entries))):
        return None
    numbers = Fingerprinter(with_rules=True)((outline.code, leaves, outline.constants))
    return structure, outline.entries, jax.dtypes.canonicalize_dtype(np.float64), numbers


def _types_in(structure: jax.tree_util.PyTreeDef) -> Iterator[type]:
    """Of its nodes, and of their static fields."""
    if (node := structure.node_data()) is not None:
        yield node[0]
        yield from map(type, jax.tree.leaves(node[1]))
    for child in structure.children():
        yield from _types_in(child)


def _is_our_own(kind: type) -> bool:
    is_function = issubclass(kind, Callable) and not kind.__module__.startswith("jaxprob")  # type: ignore[arg-type]
    return kind.__module__.partition(".")[0] in _OWN_PACKAGES and not is_function

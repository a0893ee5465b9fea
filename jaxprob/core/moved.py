"""Where things have gone since a release, so that its pickles still open.

A pickle names each class by its module. `import jaxprob` makes the old modules importable, each as
a stand-in that imports nothing until a name is read from it.
"""

import importlib
import importlib.machinery
import pkgutil
from collections.abc import Callable
from types import ModuleType
from typing import Any

# From a released module, and a name in it, to the place of that object today.
_PLACES = {
    "debug._differences": {"Verdict": "core.differences:GradientCheck"},
    "fitting.fit": {"Fit": "fitting.likelihood.fit:Fit"},
    "fitting.minimize": {"Minimum": "fitting.minimizing.minimize:Minimum"},
    "fitting.variational": {
        "VariationalApproximation": "fitting.variational.result:VariationalApproximation"
    },
    "mcmc._chains": {"Chains": "sampling.state:ChainStates", "Health": "sampling.state:Health"},
    "mcmc._metric": {"Stretch": "mcmc._metric:LowRank"},
    "mcmc._run": {"Run": "sampling.run:Run"},
    "mcmc._step_size": {"Tuner": "sampling.adaptation.step_size:StepSizeState"},
    "mcmc._summary": {"Summary": "results.summary:Summary"},
    "models.arguments": {"Arguments": "models.data.arguments:Arguments"},
    "models.frame": {
        name: f"models.data.frame:{name}"
        for name in ("By", "Columns", "Frame", "Unreadable", "_Caution")
    },
    "models.groups": {"Groups": "models.data.groups:Groups"},
    "models.legend": {"Legend": "models.axis_labels:AxisLabels"},
    "models.summing": {},
    "models.summing.outcomes": {
        name: f"models.enumeration.outcomes:{name}" for name in ("Block", "Cut", "Domain")
    },
    "models.summing.summation": {"Summation": "models.enumeration.plan:Enumeration"},
    "sampling.reports.summary": {"Summary": "results.summary:Summary"},
    "models.packing": {"Packing": "targets.packing:Packing"},
    "models.potential": {"Potential": "targets.potential:Potential"},
    "models.targets": {
        name: f"targets.adapters:{name}" for name in ("Naming", "_independent", "_log_density")
    },
}
_FIELDS = {"limit": "max_length", "_algorithm": "_kernel", "_potential": "_target"}


class Finder:
    """For the end of `sys.meta_path`, where only modules that do not exist are asked for."""

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        package, _dot, inner = name.partition(".")
        if package != "jaxprob" or inner not in _PLACES:
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, _: object) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = old_names(module.__name__)


def old_names(module: str) -> Callable[[str], object]:
    """A `__getattr__` for a module from which names have gone."""
    places = _PLACES[module.removeprefix("jaxprob.")]

    def find(name: str) -> object:
        if name not in places:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return pkgutil.resolve_name(f"jaxprob.{places[name]}")

    return find


def restore(instance: object, fields: dict[str, Any]) -> None:
    """A `__setstate__` for a class some of whose fields have new names."""
    if "_potential" in fields:
        fields["_potential"] = fields["_potential"]._as_target()
    vars(instance).update({_FIELDS.get(name, name): value for name, value in fields.items()})

"""Whatever a sampler can be given, as a model.

A distribution, a pytree of them and a plain log density all become models with one site for each
leaf of their values, so that everything downstream is written once.
"""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxprob.core.arrays import PyTree
from jaxprob.core.inputs import as_float
from jaxprob.core.pytree import Pytree, static
from jaxprob.distributions.continuous.flat import Flat
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.trees import is_distribution
from jaxprob.models.data.arguments import is_number_list, path_name
from jaxprob.models.model import Model, ModelFunction, model, require_model
from jaxprob.models.site import Site


class Naming(Pytree):
    """How a target's values map to a dict by site. A model's values are that dict already."""

    names: tuple[str, ...] = static(default=())
    structure: jax.tree_util.PyTreeDef | None = static(default=None)
    is_for_function: bool = False

    @classmethod
    def of(cls, tree: PyTree, is_leaf: Callable[[object], bool]) -> "Naming":
        return cls(tuple(by_path(tree, is_leaf)), jax.tree.structure(tree, is_leaf))

    def to_sites(self, values: Any) -> Any:
        if self.structure is None:
            return values
        try:
            return dict(zip(self.names, self.structure.flatten_up_to(values), strict=True))
        except ValueError:  # some are missing, or are not the target's: the caller will judge
            return by_path(values, is_number_list)

    def from_sites(self, sites: dict[str, Array]) -> PyTree:
        if self.structure is None:
            return sites
        return self.structure.unflatten(map(sites.get, self.names))  # None for what is summed out


def by_path(tree: PyTree, is_leaf: Callable[[object], bool] | None = None) -> dict[str, Any]:
    located = jax.tree.leaves_with_path(tree, is_leaf)
    named = {path_name(path) or "x": leaf for path, leaf in located}
    if len(named) < len(located):  # as in {"a.b": ..., "a": {"b": ...}}
        return {jax.tree_util.keystr(path): leaf for path, leaf in located}
    return named


def as_model(target: Any, example: Any = None) -> tuple[Model, Naming]:
    """`example` gives the structure and shapes of a plain log density's argument."""
    if isinstance(target, Model | ModelFunction):
        require_model(target, "The target")
        return target, Naming()  # type: ignore[return-value]
    if callable(target):
        return _from_function(target, example)
    parts = jax.tree.leaves(target, is_distribution)
    if not parts or not all(map(is_distribution, parts)):
        raise TypeError(
            f"The target must be a model, a distribution or a log density, but is {target!r:.80}."
        )
    naming = Naming.of(target, is_distribution)
    return _independent(naming.names, parts), naming


def _from_function(log_density: Any, example: Any) -> tuple[Model, Naming]:
    if example is None:
        raise ValueError(
            "A plain log density is a target only together with init=, which gives the shapes of"
            " its argument."
        )
    naming = Naming.of(example, is_number_list)._with(is_for_function=True)
    values = (as_float(x, f"init's {name!r}") for name, x in naming.to_sites(example).items())
    priors = [Flat(x.shape, _batch=np.zeros((), x.dtype)) for x in values]
    if inspect.ismethod(log_density) and isinstance(log_density.__self__, Pytree):
        log_density = jax.tree_util.Partial(log_density.__func__, log_density.__self__)
    return _log_density(log_density, priors, naming), naming


@model
def _independent(site: Site, names: tuple[str, ...], parts: list[Distribution]) -> None:
    for name, part in zip(names, parts, strict=True):
        site(name, part)


@model
def _log_density(site: Site, function: Any, priors: list[Flat], naming: Naming) -> None:
    values = {name: site(name, prior) for name, prior in zip(naming.names, priors, strict=True)}
    result = as_float(function(naming.from_sites(values)), "The log density")
    if result.shape != ():
        raise ValueError(f"The log density must be a scalar, but has shape {result.shape}. Sum it.")
    site.factor("the log density", result)

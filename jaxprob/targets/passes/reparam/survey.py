"""Read from one trace of a model which of its unknowns should move, and by which maps."""

from collections.abc import Collection
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxprob.distributions.location_scale import Form, form_of, frame_of, is_real
from jaxprob.models.trace import distributions_of
from jaxprob.targets.coordinates import GaussianSurrogate, Surrogates
from jaxprob.targets.passes.reparam.by_hand import Recipe, Search
from jaxprob.targets.passes.reparam.maps import (
    LARGEST_CORRELATED,
    Angle,
    Basis,
    Correlated,
    Elementwise,
    Walk,
)
from jaxprob.targets.passes.reparam.reparameterization import Reparameterization
from jaxprob.targets.target import Sites, Target
from jaxprob.tracing.graph import Graph, Node, sources_of

_MAPS = {"elementwise": Elementwise, "correlated": Correlated, "walk": Walk, "rough": Elementwise}
_LARGEST_BASIS = 64  # weights. Each gradient factors a matrix of this size
_DEEPEST = 32  # in a chain of sites. Each map waits for the last, so none can be taken together
_MOST_CONTEXT = 16  # numbers, which the surrogate of a basis follows


def survey(target: Target, only: Surrogates | None = None) -> Reparameterization | None:
    """None if nothing would move. `only` is that of a saved run, whose maps are wanted again."""
    asked = {*target.effects, *target.angles} if only is None else {*only} & {*target.packing.names}
    maps: dict[str, Elementwise] = {name: Angle() for name in target.angles if name in asked}
    if not asked - maps.keys():
        return Reparameterization(maps) if maps else None
    model = _Model(target, asked - maps.keys())
    depths: dict[object, int] = {}
    for name, form in model.forms.items():
        is_too_large = form == "correlated" and model.values[name].shape[-1] > LARGEST_CORRELATED
        sources = sources_of(model.frames[name])
        depths[name] = 1 + max((depths.get(source, 0) for source in sources), default=0)
        # Where only the location varies, a rough frame does no more than a metric can.
        gains = model.frames[name][1].sources if form == "rough" else sources
        is_feasible = not is_too_large and depths[name] <= _DEEPEST
        if gains and is_feasible and not model.follows_a_sum(name):
            maps[name] = _MAPS[form]()
    by_hand = model.recipes(staying={*target.packing.names} - maps.keys())
    maps |= {
        n: Elementwise() if r.matrix_axis is None else Correlated() for n, r in by_hand.items()
    }
    for name, effect in (model.values | {n: r.effect for n, r in by_hand.items()}).items():
        if type(maps.get(name)) is not Elementwise:
            continue
        if model.is_basis(name, effect) if only is None else _is_a_matrix(only[name]):
            maps[name] = Basis()
    return (
        Reparameterization(maps, by_hand, model.graph, _context(target, maps.keys()))
        if maps
        else None
    )


class _Site(NamedTuple):
    value: Any  # arrays as the model runs, and then the nodes of its graph
    frame: Any
    parameters: list[Any]


class _Model:
    """Its graph from the target and z, with the values and frames of some sites in it."""

    def __init__(self, target: Target, names: set[str]) -> None:
        self.forms: dict[str, Form] = {}  # in the model's order
        self._matrices: set[str] = set()
        self._real: set[str] = set()  # whose values are their z

        def describe(target: Target, z: Sites) -> dict[str, _Site]:
            trace = target.run(z)
            families = {name: d for name, d in distributions_of(trace).items() if name in names}
            self.forms |= {name: form for name, d in families.items() if (form := form_of(d))}
            self._matrices |= {name for name in z if trace[name].value.ndim > z[name].ndim}
            self._real |= {name for name, d in families.items() if is_real(d)}
            return {
                name: _Site(trace[name].value, frame_of(d), jax.tree.leaves(d))
                for name, d in families.items()
                if name in self.forms
            }

        self.graph = target.graph(describe, Graph)
        self._discrete = set(target.discrete_sites)
        self._sites: dict[str, _Site] = self.graph.outputs
        self.values = {name: site.value for name, site in self._sites.items()}
        self.frames: dict[str, list[Node]] = {n: [*site.frame] for n, site in self._sites.items()}

    def follows_a_sum(self, name: str) -> bool:
        """Whether a parameter depends on a discrete unknown, whose outcomes would need own maps."""
        return not self._discrete.isdisjoint(sources_of(self._sites[name].parameters))

    def recipes(self, staying: set[str]) -> dict[str, Recipe]:
        """Of the sites that are non-centred by hand. Each may depend on those before it."""
        plain = staying & self._real
        fixed = [n for n, form in self.forms.items() if n in plain and form == "elementwise"]
        fixed = [n for n in fixed if not self.follows_a_sum(n)]
        names = [
            n for n in fixed if np.prod(self.values[n].shape) > 1 and self._recipe(n, staying - {n})
        ]
        while True:
            found = {n: self._recipe(n, staying - {*names[i:]}) for i, n in enumerate(names)}
            if all(found.values()):
                return {name: recipe for name, recipe in found.items() if recipe}
            names.remove(next(name for name in names if not found[name]))

    def is_basis(self, name: str, effect: Node) -> bool:
        """Whether a matrix mixes its elements, which the data then sees only together."""
        shape = self.values[name].shape
        is_small_vector = len(shape) == 1 and 1 < shape[0] <= _LARGEST_BASIS
        users = (step.name for step in self.graph.users(effect))
        return is_small_vector and "dot_general" in users

    def _recipe(self, name: str, usable: set[str]) -> Recipe | None:
        z = self.values[name]
        return Search(self.graph, z, self.frames[name], usable, self._matrices).follow(z)


def _context(target: Target, moving: Collection[str]) -> tuple[str, ...]:
    """The smallest of the sites that stay."""
    pairs = zip(target.packing.sizes, target.packing.names, strict=True)
    staying = sorted((size, name) for size, name in pairs if name not in moving)
    totals = np.cumsum([size for size, _ in staying])
    return tuple(
        name for (_, name), total in zip(staying, totals, strict=True) if total <= _MOST_CONTEXT
    )


def _is_a_matrix(surrogate: GaussianSurrogate) -> bool:
    return np.ndim(surrogate.precision) > np.ndim(surrogate.centre)

"""The public face of a `Target`."""

from collections.abc import Callable
from typing import Any

from jax import Array

from jaxprob.core.arrays import PyTree
from jaxprob.core.inputs import as_key
from jaxprob.core.pytree import Pytree, static
from jaxprob.core.strictness import lenient
from jaxprob.models.batching import map_over_values
from jaxprob.models.model import Model
from jaxprob.models.trace import join_terms
from jaxprob.targets import starts
from jaxprob.targets.adapters import Naming
from jaxprob.targets.packing import Packing
from jaxprob.targets.target import Sites, Target


def potential(target: Any) -> "Potential":
    """The potential energy U(z) = -log p(f(z)) - log |det df/dz| of a model or a distribution.

    f maps unconstrained real arrays onto each site's support, which may depend on earlier sites.

    >>> U = jp.potential({"wait": jp.Exponential(1)})
    >>> z = U.unconstrain({"wait": 1.0})
    >>> print(z["wait"], U(z), U.log_density(z))
    0.0 1.0 -1.0
    """
    found = Target.of(target, check_indices=False)
    return Potential(found.model, found.naming, found.packing)


class Potential(Pytree):
    """A callable pytree. Its methods map over any axes that come before the sites' own."""

    model: Model
    _naming: Naming
    _packing: Packing = static()

    def __call__(self, z: Any) -> Array:
        """The energy at z, which is `-log_density(z)`."""
        return self._at(lambda target, z: -_log_density(target, z), z)

    def log_density(self, z: Any) -> Array:
        """The log density of z, up to the model's normalising constant."""
        return self._at(_log_density, z)

    def constrain(self, z: Any) -> Any:
        """The model's own values at z, recorded ones included."""
        return self._at(Target.constrain, z)

    @lenient
    def unconstrain(self, values: Any) -> Any:
        """The z at which the unknowns have these values. Recorded values are ignored."""
        outline = self.model._outline()
        sites = outline.pick_unknowns(self._naming.to_sites(values), "values", "record")
        sites = outline.checked_values(sites, "The value")
        z = map_over_values(Target.unconstrain, self._as_target(), sites, outline.shapes("unknown"))
        return self._naming.from_sites(z)

    @lenient
    def init(self, key: Any) -> Any:
        """A random z near 0 at which the energy and its gradient are finite.

        If there is none, the error names the site to blame. Under `jit` the result is then NaN.
        """
        return starts.search(Target.of(self), as_key(key))

    def _as_target(self) -> Target:
        return Target(self.model, self._naming, self._packing)

    def _at(self, f: Callable[[Target, Sites], PyTree], z: Any) -> PyTree:
        target = self._as_target()
        return map_over_values(f, target, target.read_z(z, "z"), self._packing.shapes_by_site)


def _log_density(target: Target, z: Sites) -> Array:
    return join_terms([term.value for term in target.terms(z)])

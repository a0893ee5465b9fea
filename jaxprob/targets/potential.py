"""The public face of a `Target`."""

from collections.abc import Callable
from typing import Any, overload

from jax import Array

from jaxprob.core.arrays import PyTree
from jaxprob.core.inputs import as_key
from jaxprob.core.pytree import Pytree, static
from jaxprob.core.strictness import lenient
from jaxprob.models.batching import map_over_values
from jaxprob.models.enumeration.plan import Enumeration
from jaxprob.models.model import Model
from jaxprob.models.trace import join_terms
from jaxprob.targets import starts
from jaxprob.targets.adapters import Naming
from jaxprob.targets.packing import Packing
from jaxprob.targets.target import Sites, Target
from jaxprob.targets.whitened_potential import WhitenedPotential


@overload
def potential(target: Any) -> "Potential": ...
@overload
def potential(target: Any, *, coordinates: Any) -> WhitenedPotential: ...
def potential(target: Any, *, coordinates: Any = None) -> "Potential | WhitenedPotential":
    """The potential energy U(z) = -log p(f(z)) - log |det df/dz| of a model or a distribution.

    f maps unconstrained real arrays onto each site's support, which may depend on earlier sites.
    Discrete unknowns are summed out, and are no part of z.

    With `coordinates=`, a run or an approximation of the target, the energy is over one flat vector
    that is nearly standard normal, so that any sampler gets the geometry that the fit learned.

    >>> U = jp.potential({"wait": jp.Exponential(1)})
    >>> z = U.unconstrain({"wait": 1.0})
    >>> print(z["wait"], U(z), U.log_density(z))
    0.0 1.0 -1.0
    """
    if coordinates is not None:
        return WhitenedPotential.of(target, coordinates)
    found = Target.of(target, check_indices=False)
    return Potential(found.model, found.naming, found.packing, found.summation)


class Potential(Pytree):
    """A callable pytree. Its methods map over any axes that come before the sites' own."""

    model: Model
    _naming: Naming
    _packing: Packing = static()
    _summation: Enumeration | None = static(default=None)

    def __setstate__(self, fields: dict[str, Any]) -> None:
        """A released pickle sums nothing."""
        vars(self).update({"_summation": None} | fields)

    def __call__(self, z: Any) -> Array:
        """The energy at z, which is `-log_density(z)`."""
        return self._at(lambda target, z: -_log_density(target, z), z)

    def log_density(self, z: Any) -> Array:
        """The log density of z, up to the model's normalising constant."""
        return self._at(_log_density, z)

    def log_prior(self, z: Any) -> Array:
        """The unknowns' own log density at z, with the log Jacobians."""
        return self._at(Target.log_prior, z)

    def log_likelihood(self, z: Any) -> Array:
        """That of the observed sites and the factors: `log_density(z) - log_prior(z)`."""
        return self._at(Target.log_likelihood, z)

    def constrain(self, z: Any, key: Any = None) -> Any:
        """The model's own values at z, recorded ones included.

        With a key, discrete unknowns are drawn given z. Without one, they and all values that
        depend on them are left out.
        """
        if key is None or self._summation is None:
            return self._at(Target.constrain, z)

        def draw(target: Target, z: Sites, key: Array) -> PyTree:
            return target.drawn_at(z, key).constrain(z)

        return self._at(draw, z, as_key(key))

    @lenient
    def unconstrain(self, values: Any) -> Any:
        """The z at which the unknowns have these values. Recorded and observed ones are ignored."""
        target, given = self._as_target(), self._naming.to_sites(values)
        outline = target.outline() if target.moving_supports else target.continuous_outline()
        sites = outline.pick_unknowns(given, "values", "record", "observed")
        sites = outline.checked_values(sites, "The value")
        z = map_over_values(Target.unconstrain, target, sites, outline.shapes("unknown"))
        return self._naming.from_sites(z)

    @lenient
    def init(self, key: Any) -> Any:
        """A random z near 0 at which the energy and its gradient are finite.

        If there is none, the error names the site to blame. Under `jit` the result is then NaN.
        """
        return starts.search(Target.of(self), as_key(key))

    def _as_target(self) -> Target:
        return Target(self.model, self._naming, self._packing, summation=self._summation)

    def _at(self, f: Callable[..., PyTree], z: Any, key: Array | None = None) -> PyTree:
        target, shapes = self._as_target(), self._packing.shapes_by_site
        return map_over_values(f, target, target.read_z(z, "z"), shapes, key, target.draws_at_once)


def _log_density(target: Target, z: Sites) -> Array:
    return join_terms(target.terms(z))

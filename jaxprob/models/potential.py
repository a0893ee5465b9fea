"""A model's density on unconstrained space."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.core.arrays import is_traced
from jaxprob.core.inputs import as_data, as_key
from jaxprob.core.pytree import Pytree, static
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.edges import find_outside, keep_inside, log_prob_of_unconstrained
from jaxprob.models import starts
from jaxprob.models.batching import leading_shape, map_over_values
from jaxprob.models.blame import no_start_error
from jaxprob.models.model import Model
from jaxprob.models.outline import Outline
from jaxprob.models.packing import Packing
from jaxprob.models.site import Request, as_site_value
from jaxprob.models.targets import Naming, as_model
from jaxprob.models.trace import (
    Trace,
    Variable,
    add_terms,
    join_terms,
    kept_values,
    log_terms,
    notes,
)
from jaxprob.tracing.staging import call_traced


def potential(target: Any) -> "Potential":
    """The potential energy U(z) = -log p(f(z)) - log |det df/dz| of a model or a distribution.

    f maps unconstrained real arrays onto each site's support, which may depend on earlier sites.

    >>> U = jp.potential({"wait": jp.Exponential(1)})
    >>> z = U.unconstrain({"wait": 1.0})
    >>> print(z["wait"], U(z), U.log_density(z))
    0.0 1.0 -1.0
    """
    return Potential.of(target, check_indices=False)


class Potential(Pytree):
    """A callable pytree. Its methods map over any axes that come before the sites' own."""

    model: Model
    _naming: Naming
    _packing: Packing = static()

    @classmethod
    def of(
        cls,
        target: Any,
        example: Any = None,
        allow_discrete: bool = False,
        check_indices: bool = True,
    ) -> "Potential":
        known = isinstance(target, Potential)
        model, naming = (target.model, target._naming) if known else as_model(target, example)
        outline = model._outline()
        if check_indices:
            model._check_indices(outline)
        # One that allows discrete unknowns only carries the model and its names.
        packing = Packing((), (), ()) if allow_discrete else Packing.of(outline, naming.names)
        return cls(model, naming, packing)

    def __call__(self, z: Any) -> Array:
        """The energy at z, which is `-log_density(z)`."""
        return self._at(lambda U, z: -join_terms(U._terms(z)), z)

    def log_density(self, z: Any) -> Array:
        """The log density of z, up to the model's normalising constant."""
        return self._at(lambda U, z: join_terms(U._terms(z)), z)

    def constrain(self, z: Any) -> Any:
        """The model's own values at z, recorded ones included."""
        return self._at(Potential._constrain, z)

    def unconstrain(self, values: Any) -> Any:
        """The z at which the unknowns have these values. Recorded values are ignored."""
        outline = self.model._outline()
        sites = outline.pick_unknowns(self._naming.to_sites(values), "values", "record")
        sites = checked_values(outline, sites, "The value")
        z = map_over_values(Potential._unconstrain, self, sites, outline.shapes("unknown"))
        return self._naming.from_sites(z)

    def init(self, key: Any) -> Any:
        """A random z near 0 at which the energy and its gradient are finite.

        If there is none, the error names the site to blame. Under `jit` the result is then NaN.
        """
        self._require_unknowns()
        self.model._check_indices(self.model._outline())
        z, found, candidates = call_traced(Potential._search, self, as_key(key))
        if not is_traced(found) and not found:
            raise no_start_error(self, candidates)
        return self._naming.from_sites(z)

    def _require_unknowns(self) -> None:
        if self._packing.size == 0:
            observed = list(self.model.observed)
            raise ValueError(f"The target has no unknowns to sample. It observes {observed}.")

    def _sites_of(self, z: Any, what: str) -> dict[str, Any]:
        sites = self._naming.to_sites(z)
        if isinstance(sites, Mapping) and sites.keys() == self._packing.shapes_by_site.keys():
            return dict(sites)
        return self.model._outline().pick_unknowns(sites, what)  # which raises, with the reason

    def _at(self, f: Callable[["Potential", dict[str, Array]], Any], z: Any) -> Any:
        return map_over_values(f, self, self._sites_of(z, "z"), self._packing.shapes_by_site)

    def _flatten(self, z: Any, what: str) -> Array:
        sites = {
            name: as_data(x, f"{what}'s {name!r}") for name, x in self._sites_of(z, what).items()
        }
        for name, shape in self._packing.shapes_by_site.items():
            if sites[name].shape != shape:
                raise ValueError(
                    f"{what}'s {name!r} must have the unconstrained shape {shape}, but has"
                    f" {sites[name].shape}."
                )
        return self._packing.pack(sites)

    def _run(self, z: Mapping[str, Array]) -> Trace:
        """A run whose notes are the log determinants."""

        def choose(request: Request) -> tuple[Array, Array]:
            return request.distribution.support.bijector().forward_and_log_det(request.given.z)

        return self.model._run(choose, z=z)

    def _terms(
        self, z: Mapping[str, Array], jacobian: bool = True, weights: Mapping[str, float] = {}
    ) -> list[Array]:
        def terms() -> list[Array]:
            trace = self._run(z)
            return [*_terms_of(trace, z, weights), *(notes(trace).values() if jacobian else ())]

        return self.model._scored(terms)

    def _constrain(self, z: Mapping[str, Array]) -> Any:
        def choose(request: Request) -> tuple[Array, None]:
            d = request.distribution
            return keep_inside(d, d.support.bijector().forward(request.given.z)), None

        return self._naming.from_sites(kept_values(self.model._run(choose, z=z)))

    def _unconstrain(
        self, values: Mapping[str, Array], z: Mapping[str, Array] = {}
    ) -> dict[str, Array]:
        """The z of `values`. Sites that they lack are taken from the given `z`."""

        def choose(request: Request) -> tuple[Array, Array]:
            d, given = request.distribution, request.given
            if given.value is None:
                return d.support.bijector().forward(given.z), given.z
            value = as_site_value(given.value, d)
            return value, d.support.bijector().inverse(value) * _nan_where(
                find_outside(d, value), d
            )

        return notes(self.model._run(choose, values, z))

    def _evaluate(self, position: Array) -> tuple[Array, Array]:
        """The log density and its gradient on one flat vector, for samplers.

        They reject every result that is not finite, so the terms are simply added.
        """

        def log_density(position: Array) -> Array:
            return add_terms(self._terms(self._packing.unpack(position))).astype(position.dtype)

        return jax.value_and_grad(log_density)(position)

    def _search(self, key: Array) -> tuple[dict[str, Array], Array, Array]:
        noise = jax.random.normal(key, (starts.COUNT, self._packing.size), self._packing.dtype)
        candidates = starts.spread(noise)
        values, gradients = jax.lax.map(self._evaluate, candidates)
        best, found = starts.choose(jnp.where(jnp.isfinite(gradients).all(-1), values, jnp.nan))
        return self._packing.unpack(jnp.where(found, candidates[best], jnp.nan)), found, candidates


def _terms_of(trace: Trace, z: Mapping[str, Array], weights: Mapping[str, float]) -> list[Array]:
    families = {name: e.distribution for name, e in trace.items() if isinstance(e, Variable)}
    exact = {
        name: log_prob_of_unconstrained(families[name], value)
        for name, value in z.items()
        if families[name]._scores_unconstrained
    }
    others = log_terms({name: entry for name, entry in trace.items() if name not in exact}, weights)
    return [*exact.values(), *others.values()]


def _nan_where(outside: Array, d: Distribution) -> Array:
    """A factor for a site's z: NaN for the events that are outside the support, and else 1."""
    before, after = d.support.bijector()._event_ndims
    return jnp.where(outside, jnp.nan, 1.0)[(..., *[None] * (len(d.event_shape) + before - after))]


def checked_values(outline: Outline, values: Mapping[str, Any], what: str) -> dict[str, Array]:
    """Values of sites as arrays of the right shape, inside their supports where those are fixed."""
    arrays = {name: as_data(value, f"{what} of {name!r}") for name, value in values.items()}
    for name, array in arrays.items():
        info = outline.sites[name]
        leading_shape(name, array, info.shape)
        info.require_in_support(f"{what} of {name!r}", array)
    return arrays

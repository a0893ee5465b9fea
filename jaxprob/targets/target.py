"""A model's density on unconstrained space.

Three kinds of point appear here: `values` are the model's own, by site; `z` is unconstrained, by
site; and `x` is z as one flat vector.
"""

from collections.abc import Mapping
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.core.arrays import AnyArray, DType, PyTree
from jaxprob.core.inputs import as_data
from jaxprob.core.pytree import Pytree, static
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.edges import find_outside, keep_inside, log_prob_of_unconstrained
from jaxprob.models.legend import Legend
from jaxprob.models.model import Model
from jaxprob.models.outline import Outline
from jaxprob.models.protocol import Request
from jaxprob.models.site import as_site_value
from jaxprob.models.trace import (
    Trace,
    add_terms,
    aux_of,
    distributions_of,
    kept_values,
    log_terms,
)
from jaxprob.targets.adapters import Naming, as_model
from jaxprob.targets.packing import Packing
from jaxprob.tracing.precision import full_precision

Sites = Mapping[str, Array]


class Term(Pytree):
    """What one site adds to the log density, element by element. A factor is likelihood."""

    site: str
    role: Literal["prior", "likelihood", "log_det"] = static()
    value: Array


class Target(Pytree):
    model: Model
    naming: Naming
    packing: Packing = static()
    effects: tuple[str, ...] = static(default=())  # the unknowns that may be hierarchical
    angles: tuple[str, ...] = static(default=())
    legend: Legend = static(default=Legend())

    @classmethod
    def of(
        cls,
        subject: Any,
        example: Any = None,
        *,
        check_indices: bool = True,
        by_gradients: bool = True,
    ) -> "Target":
        """From whatever a user may pass. `example` shows the argument of a plain function."""
        subject = subject._as_target() if hasattr(type(subject), "_as_target") else subject
        is_known = isinstance(subject, Target)
        model, naming = (subject.model, subject.naming) if is_known else as_model(subject, example)
        outline = model._outline()
        if check_indices:
            model._check_data(outline)
        for name, info in outline.of_kind("unknown").items():
            if by_gradients and info.unconstrained_shape is None:
                raise ValueError(
                    f"Site {name!r} is a discrete unknown ({info.family}), which gradients cannot"
                    " move. Observe it with jp.condition, or sum it out, as jp.Mixture and"
                    " jp.HiddenMarkov do."
                )
        unknowns = outline.of_kind("unknown")
        effects = tuple(name for name, info in unknowns.items() if info.may_be_an_effect)
        angles = tuple(name for name, info in unknowns.items() if info.is_angle)
        packing, legend = Packing.of(outline, naming.names), Legend.of(model, outline)
        return cls(model, naming, packing, effects, angles, legend)

    @property
    def size(self) -> int:
        return self.packing.size

    @property
    def dtype(self) -> DType:
        return self.packing.dtype

    @property
    def title(self) -> str:
        return self.model._title

    def outline(self) -> Outline:
        return self.model._outline()

    def require_unknowns(self) -> None:
        if self.size == 0:
            observed = list(self.model.observed)
            raise ValueError(f"The target has no unknowns to sample. It observes {observed}.")

    def run(self, z: Sites) -> Trace:
        """A run in which each unknown's `aux` is its log determinant."""

        def choose(request: Request) -> tuple[Array, Array]:
            return request.distribution.support.bijector().forward_and_log_det(request.given.z)

        return self.model._run(choose, z=z)

    def terms(self, z: Sites, jacobian: bool = True) -> list[Term]:
        def score() -> list[Term]:
            trace = self.run(z)
            log_dets = aux_of(trace) if jacobian else {}
            return densities(trace, z) + [Term(n, "log_det", x) for n, x in log_dets.items()]

        return self.model._differentiable(score)

    def total(self, z: Sites, jacobian: bool = True, weights: Mapping[str, float] = {}) -> Array:
        """Samplers and fitters reject whatever is not finite, so the terms are simply added."""
        terms = self.terms(z, jacobian)
        return add_terms(
            [weights[t.site] * t.value if t.site in weights else t.value for t in terms]
        )

    def log_density(self, x: Array, weights: Mapping[str, float] = {}) -> Array:
        return self.total(self.packing.unpack(x), weights=weights).astype(x.dtype)

    @full_precision()  # for the backward pass of a user's own rule too
    def value_and_grad(self, x: Array) -> tuple[Array, Array]:
        return jax.value_and_grad(self.log_density)(x)

    def log_det(self, x: Array) -> Array:
        return add_terms(aux_of(self.run(self.packing.unpack(x))).values())

    def constrain(self, z: Sites) -> PyTree:
        """The values, recorded ones included, in the user's structure."""

        def choose(request: Request) -> tuple[Array, None]:
            d = request.distribution
            return keep_inside(d, d.support.bijector().forward(request.given.z)), None

        return self.naming.from_sites(kept_values(self.model._run(choose, z=z)))

    def unconstrain(self, values: Sites, z: Mapping[str, Array] = {}) -> dict[str, Array]:
        """The z of `values`. Sites that they lack are taken from the given `z`."""

        def choose(request: Request) -> tuple[Array, Array]:
            d, given = request.distribution, request.given
            if given.value is None:
                return d.support.bijector().forward(given.z), given.z
            return as_site_value(given.value, d), unconstrained(d, given.value)

        return aux_of(self.model._run(choose, values, z))

    def log_joint(self, values: Sites) -> Array:
        return self.model._log_joint(values)

    def with_records(self, values: Sites) -> PyTree:
        return self.naming.from_sites(kept_values(self.model._run_at(values)))

    def draw(self, key: Array) -> dict[str, Array]:
        """Run the model forward."""
        return self.model._draw(key, {})

    def unflatten(self, x: AnyArray) -> PyTree:
        """A flat vector in the user's structure."""
        return self.naming.from_sites(self.packing.unpack(x))

    def read_z(self, z: Any, what: str) -> dict[str, Any]:
        """The user's unconstrained point, by site."""
        sites = self.naming.to_sites(z)
        if isinstance(sites, Mapping) and sites.keys() == set(self.packing.names):
            return dict(sites)
        return self.outline().pick_unknowns(sites, what)  # which raises, with the reason

    def flatten(self, z: Any, what: str) -> Array:
        sites = {name: as_data(x, f"{what}'s {name!r}") for name, x in self.read_z(z, what).items()}
        for name, shape in self.packing.shapes_by_site.items():
            if sites[name].shape != shape:
                raise ValueError(
                    f"{what}'s {name!r} must have the unconstrained shape {shape}, but has"
                    f" {sites[name].shape}."
                )
        return self.packing.pack(sites)


def densities(trace: Trace, z: Sites) -> list[Term]:
    families = distributions_of(trace)
    exact = {
        name: log_prob_of_unconstrained(families[name], value)
        for name, value in z.items()
        if families[name]._scores_unconstrained
    }
    terms = exact | log_terms({name: entry for name, entry in trace.items() if name not in exact})
    return [Term(name, "prior" if name in z else "likelihood", x) for name, x in terms.items()]


def unconstrained(d: Distribution, value: Array) -> Array:
    """A site's z, which is NaN for the events that are outside the support."""
    bijector, value = d.support.bijector(), as_site_value(value, d)
    before, after = bijector._event_ndims
    factor = jnp.where(find_outside(d, value), jnp.nan, 1.0)
    return bijector.inverse(value) * factor[(..., *[None] * (len(d.event_shape) + before - after))]

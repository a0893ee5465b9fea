"""A model's density on unconstrained space.

Three kinds of point appear here: `values` are the model's own, by site; `z` is unconstrained, by
site; and `x` is z as one flat vector. Discrete unknowns are no part of z: they are summed out.
"""

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import AnyArray, DType, PyTree, Shape, is_traced
from jaxprob.core.inputs import as_data
from jaxprob.core.precision import full_precision
from jaxprob.core.pytree import Pytree, static
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.edges import find_outside, keep_inside, log_prob_of_unconstrained
from jaxprob.models.axis_labels import AxisLabels
from jaxprob.models.checks.groupings import warn_of_lookalikes
from jaxprob.models.enumeration.plan import Enumeration, Scoring
from jaxprob.models.model import Model
from jaxprob.models.outline import Outline
from jaxprob.models.protocol import Chooser, Request
from jaxprob.models.site import as_site_value
from jaxprob.models.trace import (
    Factor,
    Trace,
    Variable,
    add_terms,
    aux_of,
    distributions_of,
    join_terms,
    kept_values,
    log_terms,
)
from jaxprob.targets.adapters import Naming, as_model
from jaxprob.targets.packing import Packing
from jaxprob.tracing.graph import Graph
from jaxprob.tracing.loop_vectorization import vectorize_loops
from jaxprob.tracing.parallel_scan import without_loops

T = TypeVar("T")
G = TypeVar("G", bound=Graph)

_MANY_SITES = 24  # which only a loop declares

Sites = Mapping[str, Array]
Weights = Mapping[str, float | Array]  # by which the densities of sites are multiplied
UNWEIGHTED: Weights = {}
# The terms of a target at a point, by name. It runs the model through that target.
Score = Callable[["Target", PyTree], dict[str, Array]]
Shortcuts = Callable[["Target", Sites], dict[str, Array]]  # the log densities of some sites at z


class Target(Pytree):
    model: Model
    naming: Naming
    packing: Packing = static()
    effects: tuple[str, ...] = static(default=())  # the unknowns that may be hierarchical
    angles: tuple[str, ...] = static(default=())
    legend: AxisLabels = static(default=AxisLabels())
    summation: Enumeration | None = static(default=None)
    discrete: Sites | None = None  # the values at which a run takes the sites that are summed
    normal_data: tuple[str, ...] = static(default=())  # the observed sites of that family
    has_many_sites: bool = static(default=False)
    shortcuts: Shortcuts | None = static(default=None)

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
        model, naming, known = read_subject(subject, example)
        outline = model._outline()
        if check_indices:
            model._check_data(outline)
            warn_of_lookalikes(model.arguments)
        target = cls.outlined(model, naming, outline)
        if not by_gradients:
            return target
        return target._with(summation=target.enumeration(outline, known))

    @classmethod
    def outlined(cls, model: Model, naming: Naming, outline: Outline) -> "Target":
        """Before its discrete unknowns are enumerated."""
        unknowns = outline.of_kind("unknown")
        effects = tuple(name for name, info in unknowns.items() if info.may_be_an_effect)
        angles = tuple(name for name, info in unknowns.items() if info.is_angle)
        packing, legend = Packing.of(outline, naming.names), AxisLabels.of(model, outline)
        observed = outline.of_kind("observed")
        return cls(model, naming, packing, effects, angles, legend)._with(
            normal_data=tuple(name for name, info in observed.items() if info.family == "Normal"),
            has_many_sites=len(outline.sites) >= _MANY_SITES,
        )

    def enumeration(self, outline: Outline, known: Enumeration | None) -> Enumeration | None:
        """The plan for its discrete unknowns. `known` is one that was made for it before."""
        unknowns = outline.of_kind("unknown")
        for name, info in unknowns.items():
            if info.unconstrained_shape is None and not info.is_discrete:
                raise ValueError(
                    f"Site {name!r} is an unknown with point masses ({info.family}), which"
                    " gradients cannot move. Observe it, or write it with a discrete site."
                )
        if not any(info.is_discrete for info in unknowns.values()):
            return None
        if known and is_traced(self.model):  # whose bounds may be traced now
            return known
        z = self.packing.unpack(np.zeros(self.size, self.dtype))
        return Enumeration.of(self._density(_score, z), outline)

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

    def continuous_outline(self) -> Outline:
        """In which a site that is summed out counts as a record, so that it is never asked for."""
        return self.outline().as_records(self.summation.sites if self.summation else ())

    @property
    def draws_at_once(self) -> int | None:
        """A limit on how many points to vectorise over, if the model needs one."""
        return None if self.summation is None else self.summation.draws_at_once

    @property
    def moving_supports(self) -> list[str]:
        """The continuous sites whose supports depend on a discrete unknown."""
        dependents = () if self.summation is None else self.summation.dependents
        return [name for name in self.packing.names if name in dependents]

    @property
    def discrete_sites(self) -> list[str]:
        return [] if self.summation is None else self.summation.sites

    @property
    def data(self) -> "Target":
        """What is given to the graphs that `graph` makes."""
        return self._with(discrete=None, shortcuts=None)

    def graph(
        self,
        f: Callable[["Target", Sites], PyTree],
        kind: type[G],
        shapes: Mapping[str, Shape] = {},
    ) -> G:
        """Of `f(target, z)`, in which every unknown is followed, the discrete ones too.

        A site in `shapes` has that shape in z, in place of its own.
        """

        def at(target: Target, point: Sites) -> PyTree:
            return f(target.at(point), {name: point[name] for name in self.packing.names})

        z = self.packing.unpack(np.zeros(self.size, self.dtype))
        z |= {name: np.zeros(shape, z[name].dtype) for name, shape in shapes.items()}
        return kind.of(at, self.data, z | dict(self.at({}).discrete or {}))

    def require_unknowns(self) -> None:
        if self.size == 0 and self.summation is None:
            observed = list(self.model.observed)
            raise ValueError(f"The target has no unknowns to sample. It observes {observed}.")

    def require_continuous(self, function: str) -> None:
        if self.size == 0:
            raise ValueError(
                f"The target has no continuous unknown for {function} to fit. jp.nuts gives exact,"
                " independent draws of its discrete ones."
            )

    def at(self, values: Sites) -> "Target":
        """With the discrete unknowns fixed: at these values, and any that they lack anywhere."""
        if self.summation is None:
            return self
        known = {name: values[name] for name in self.summation.sites if name in values}
        return self._with(
            discrete={**self.summation.placeholders(), **(self.discrete or {}), **known}
        )

    def drawn_at(self, z: Sites, key: Array | None) -> "Target":
        """With the discrete unknowns drawn given z, or without a key at their likeliest."""
        if self.summation is None:
            return self
        return self.at(self.summation.choose(self._density(_score, z), key))

    def run_with(
        self, choose: Chooser, z: Mapping[str, PyTree], values: Mapping[str, Array] = {}
    ) -> Trace:
        """A run in which `choose` is asked for the continuous unknowns alone."""
        discrete = self.at({}).discrete or {}

        def choose_any(request: Request) -> tuple[Array, PyTree]:
            if request.name in discrete:
                return as_site_value(jnp.asarray(request.given.value), request.distribution), None
            return choose(request)

        return self.model._run(choose_any, {**values, **discrete}, z)

    def run(self, z: Sites) -> Trace:
        """A run in which each continuous unknown's `aux` is its log determinant."""

        def choose(request: Request) -> tuple[Array, Array]:
            return request.distribution.support.bijector().forward_and_log_det(request.given.z)

        return self.run_with(choose, z=z)

    def shortened(self, trace: Trace, z: Sites) -> Trace:
        """With a factor in place of each site whose density has a shortcut."""
        known = {} if self.shortcuts is None else self.shortcuts(self, z)
        return trace | {name: Factor(value) for name, value in known.items()}

    def compact(self, f: Callable[..., T]) -> Callable[..., T]:
        """A function that runs the model, in few operations. It must not be differentiated."""
        return vectorize_loops(f) if self.has_many_sites else f

    def summed(self, score: Score, point: PyTree) -> list[Array]:
        """Terms that add up to the log density, over all values of what is not fixed."""
        if self.summation is None or self.discrete is not None:
            return self.model._differentiable(lambda: [*score(self, point).values()])
        return self.summation.terms(self._density(score, point))

    def terms(self, z: Sites, jacobian: bool = True, weights: Weights = UNWEIGHTED) -> list[Array]:
        """`weights` scale the densities of sites."""
        return self.summed(functools.partial(_score, jacobian=jacobian, weights=weights), z)

    def terms_in_parallel(self, z: Sites, weights: Weights = UNWEIGHTED) -> list[Array]:
        """`terms`, in which a `site.scan` whose carry holds only earlier sites is no loop."""

        def score(target: Target, z: Sites) -> dict[str, Array]:
            return without_loops(lambda own: _score(target, own, weights=weights), z)

        return self.summed(score, z)

    def total(self, z: Sites, jacobian: bool = True, weights: Weights = UNWEIGHTED) -> Array:
        """Samplers and fitters reject whatever is not finite, so the terms are simply added."""
        return add_terms(self.terms(z, jacobian, weights))

    def log_prior(self, z: Sites) -> Array:
        return join_terms(self.summed(functools.partial(_score, part="prior"), z))

    def log_likelihood(self, z: Sites) -> Array:
        """Given the continuous unknowns. Discrete ones are summed out under their prior."""
        if self.summation is None:
            return join_terms(self.summed(functools.partial(_score, part="likelihood"), z))
        total = join_terms(self.terms(z))
        return jnp.where(total == -jnp.inf, -jnp.inf, total - self.log_prior(z))

    def log_density(self, x: Array, weights: Weights = UNWEIGHTED) -> Array:
        return self.total(self.packing.unpack(x), weights=weights).astype(x.dtype)

    @full_precision()  # for the backward pass of a user's own rule too
    def value_and_grad(self, x: Array) -> tuple[Array, Array]:
        return jax.value_and_grad(self.log_density)(x)

    def log_det(self, x: Array, names: Collection[str] | None = None) -> Array:
        """Of the values with respect to x, for these sites or else for all."""
        terms = aux_of(self.run(self.packing.unpack(x)))
        return add_terms([term for name, term in terms.items() if names is None or name in names])

    def constrain(self, z: Sites) -> PyTree:
        """The values, recorded ones included, but for those that depend on what is not fixed."""

        def choose(request: Request) -> tuple[Array, None]:
            d = request.distribution
            return keep_inside(d, d.support.bijector().forward(request.given.z)), None

        values = kept_values(self.run_with(choose, z=z))
        if self.summation is not None and self.discrete is None:
            values = {n: x for n, x in values.items() if n not in self.summation.dependents}
        return self.naming.from_sites(values)

    def unconstrain(self, values: Sites, z: Mapping[str, Array] = {}) -> dict[str, Array]:
        """The z of `values`. Sites that they lack are taken from the given `z`."""

        def choose(request: Request) -> tuple[Array, Array]:
            d, given = request.distribution, request.given
            if given.value is None:
                return d.support.bijector().forward(given.z), given.z
            return as_site_value(given.value, d), unconstrained(d, given.value)

        return aux_of(self.at(values).run_with(choose, z, values))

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
        if isinstance(sites, Mapping) and self.summation is not None:
            sites = {name: x for name, x in sites.items() if name not in self.summation.sites}
        if isinstance(sites, Mapping) and sites.keys() == set(self.packing.names):
            return dict(sites)
        return self.continuous_outline().pick_unknowns(sites, what)  # which raises, with the reason

    def flatten(self, z: Any, what: str) -> Array:
        sites = {name: as_data(x, f"{what}'s {name!r}") for name, x in self.read_z(z, what).items()}
        for name, shape in self.packing.shapes_by_site.items():
            if sites[name].shape != shape:
                raise ValueError(
                    f"{what}'s {name!r} must have the unconstrained shape {shape}, but has"
                    f" {sites[name].shape}."
                )
        return self.packing.pack(sites)

    def _density(self, score: Score, point: PyTree) -> Scoring:
        def at(model: Model, point: PyTree, values: Sites) -> dict[str, Array]:
            return score(self._with(model=model, discrete=values), point)

        return Scoring(at, self.model, point)


def read_subject(subject: Any, example: Any) -> tuple[Model, Naming, Enumeration | None]:
    """Whatever a user may pass as a model, with any plan for its discrete unknowns that it has."""
    subject = subject._as_target() if hasattr(type(subject), "_as_target") else subject
    if isinstance(subject, Target):
        return subject.model, subject.naming, subject.summation
    return *as_model(subject, example), None


def weighted(terms: Sites, weights: Weights) -> dict[str, Array]:
    return {name: weights[name] * x if name in weights else x for name, x in terms.items()}


def _score(
    target: Target,
    z: Sites,
    jacobian: bool = True,
    weights: Weights = UNWEIGHTED,
    part: Literal["prior", "likelihood", "both"] = "both",
) -> dict[str, Array]:
    trace = target.shortened(target.run(z), z)
    if part != "both":
        is_prior = {n: isinstance(x, Variable) and not x.observed for n, x in trace.items()}
        trace = {name: x for name, x in trace.items() if is_prior[name] == (part == "prior")}
        z = {name: x for name, x in z.items() if name in trace}
    terms = weighted(densities(trace, z), weights)
    return terms | (named("log determinant", aux_of(trace)) if jacobian else {})


def named(kind: str, terms: Sites) -> dict[str, Array]:
    """Terms by site, under names that leave the sites' own for their densities."""
    return {f"the {kind} of {name!r}": term for name, term in terms.items()}


def densities(trace: Trace, z: Sites) -> dict[str, Array]:
    families = distributions_of(trace)
    exact = {
        name: log_prob_of_unconstrained(families[name], value)
        for name, value in z.items()
        if families[name]._scores_unconstrained
    }
    return exact | log_terms({name: entry for name, entry in trace.items() if name not in exact})


def unconstrained(d: Distribution, value: Array) -> Array:
    """A site's z, which is NaN for the events that are outside the support."""
    bijector, value = d.support.bijector(), as_site_value(value, d)
    before, after = bijector._event_ndims
    factor = jnp.where(find_outside(d, value), jnp.nan, 1.0)
    return bijector.inverse(value) * factor[(..., *[None] * (len(d.event_shape) + before - after))]

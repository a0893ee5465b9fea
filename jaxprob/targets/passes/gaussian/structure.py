"""Which unknowns are latent Gaussian effects, and how the density depends on them."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob import constraints
from jaxprob.core.arrays import take
from jaxprob.models.outline import Outline, SiteInfo
from jaxprob.models.protocol import Request
from jaxprob.models.trace import Variable
from jaxprob.targets.packing import Packing
from jaxprob.targets.passes.gaussian.recursions import StateLinearity, States
from jaxprob.targets.passes.gaussian.residuals import FAMILIES, ZERO_SUMS, residuals_of
from jaxprob.targets.target import Sites, Target, densities
from jaxprob.tracing.graph import Node, Step, sources_of
from jaxprob.tracing.monomials import Monomials
from jaxprob.tracing.parallel_scan import ParallelGraph
from jaxprob.tracing.sparse_forms import CONSTANT, SparseForm, TooManyTerms


@dataclasses.dataclass(frozen=True, eq=False)
class Structure:
    """x has the effects' z, but a zero-sum site's value, and the states of a series."""

    graph: ParallelGraph
    effects: Packing  # of x
    shared: Packing  # of theta
    zero_sums: Mapping[str, constraints.Constraint]  # the supports of those sites
    monomials: Monomials
    residuals: SparseForm  # R x + r
    is_prior: np.ndarray  # for each of those rows
    predictors: SparseForm  # A x + a
    predictor_nodes: Sequence[Node]
    terms: Sequence[Node]  # which add up to l
    states: Sequence[States]
    sites: SparseForm  # the effects as the model has them, if there are states

    @property
    def size(self) -> int:
        return self.effects.size

    @property
    def freedom(self) -> int:
        """The size of the effects' z."""
        places = self.effects.shapes_by_site.items()
        return self.size - sum(
            len([*_parts_of(self.zero_sums.get(n), np.zeros(s))]) for n, s in places
        )

    @property
    def blocks(self) -> np.ndarray:
        """For each element of x, the number of its site."""
        return np.repeat(np.arange(len(self.effects.names)), self.effects.sizes)

    def evaluate(
        self, nodes: Sequence[Node], target: Target, theta: Sites, known: Mapping[Node, Array] = {}
    ) -> list[Array]:
        """With the effects at 0, unless `theta` has them too."""
        zeros = self.effects.unpack(np.zeros(self.size, target.dtype))
        point = {**(target.at({}).discrete or {}), **zeros, **theta}
        return self.graph.evaluate(nodes, target.data, point, known)

    def coefficients(self, target: Target, theta: Sites) -> Array:
        """The value of every monomial."""
        nodes = self.monomials.nodes
        values = dict(zip(nodes, self.evaluate(nodes, target, theta), strict=True))
        return self.monomials.evaluate(values, target.dtype)

    def to_sites(self, x: Array, coefficients: Array) -> tuple[dict[str, Array], Array]:
        """The effects' z, and its log determinant with respect to x, within the constraints."""
        log_det = jnp.zeros((), x.dtype)
        for _, _, (numbers, monomials) in self.states:
            own, counts = np.unique(monomials, return_counts=True)
            log_det -= jnp.sum(counts.astype(x.dtype) * jnp.log(jnp.abs(coefficients[own])))
            log_det -= float(np.log(abs(numbers)).sum())
        z = self.effects.unpack(apply(self.sites, x, coefficients) if self.states else x)
        return z | {n: s.bijector().inverse(z[n]) for n, s in self.zero_sums.items()}, log_det

    def from_sites(self, target: Target, z: Sites) -> Array:
        """x, from the z of every unknown."""
        point = {**z, **{n: s.bijector().forward(z[n]) for n, s in self.zero_sums.items()}}
        x = self.effects.pack(point)
        values = self.evaluate([own.node for own in self.states], target, point)
        for own, value in zip(self.states, values, strict=True):
            x = x.at[own.columns].set(value.ravel().astype(x.dtype))
        return x

    def constraints(self) -> np.ndarray:
        """Orthonormal rows C, for which C x = 0."""
        rows = [np.zeros((0, self.size))]
        for name, places in self.effects.places().items():
            for members in _parts_of(self.zero_sums.get(name), places):
                rows.append(np.isin(np.arange(self.size), members)[None] / np.sqrt(len(members)))
        return np.concatenate(rows)


def apply(form: SparseForm, x: Array, coefficients: Array) -> Array:
    """The rows of a form."""
    values = take(jnp.pad(x, (-CONSTANT, 0), constant_values=1), form.columns - CONSTANT)
    terms = form.numbers.astype(x.dtype) * take(coefficients, form.monomials) * values
    return jax.ops.segment_sum(terms, form.rows, form.size, True, mode="promise_in_bounds")


def _parts_of(support: constraints.Constraint | None, places: np.ndarray) -> Iterator[np.ndarray]:
    if support is None:
        return
    parts = getattr(support, "parts", None)
    numbers = np.zeros(places.shape[-1], int) if parts is None else parts.array
    for event in places.reshape(-1, places.shape[-1]):
        yield from (event[numbers == n] for n in np.flatnonzero(np.bincount(numbers) > 1))


def candidates(outline: Outline) -> dict[str, SiteInfo]:
    """The unknowns whose family may be Gaussian."""
    unknowns = outline.of_kind("unknown").items()
    gaussian = {
        n: x for n, x in unknowns if x.family in FAMILIES and x.unconstrained_shape is not None
    }
    return {n: x for n, x in gaussian.items() if np.prod(x.shape) and _has_simple_support(x)}


def _has_simple_support(info: SiteInfo) -> bool:
    if info.family in ZERO_SUMS:
        return info.event_ndim == 1 and info.fixed_support is not None
    return info.shape == info.unconstrained_shape


def find_structure(
    target: Target, outline: Outline, anchors: Collection[str], allowed: Collection[str]
) -> Structure | None:
    """The effects are among the `allowed`: the `anchors`, and those that are added to them."""
    infos = {name: info for name, info in candidates(outline).items() if name in allowed}
    zero_sums = {n: x.fixed_support for n, x in infos.items() if x.family in ZERO_SUMS}
    graph = _graph_of(target, {name: infos[name] for name in zero_sums})
    names = [name for name in infos if name in graph.outputs.residuals]
    try:
        while not set(names).isdisjoint(anchors):
            reading = _Reading(graph, names, set(target.discrete_sites))
            if not (dropped := reading.obstacles(anchors)):
                return reading.structure(target, outline, zero_sums)  # type: ignore[arg-type]
            names = [name for name in names if name not in dropped]
            if not dropped.isdisjoint(zero_sums):  # which the graph has by their values
                return find_structure(target, outline, anchors, names)
    except TooManyTerms:
        pass
    return None


class _Outputs(NamedTuple):
    """Arrays as the model runs, and then the nodes of its graph."""

    residuals: dict[str, Any]
    terms: dict[str, Any]


def _graph_of(target: Target, by_value: Mapping[str, SiteInfo]) -> ParallelGraph:
    def choose(request: Request) -> tuple[Array, None]:
        bijector, z = request.distribution.support.bijector(), request.given.z
        return z if request.name in by_value else bijector.forward(z), None

    def describe(target: Target, z: Sites) -> _Outputs:
        trace = target.run_with(choose, z)
        sites = {n: x for n, x in trace.items() if isinstance(x, Variable)}
        known = {n: x for n, x in sites.items() if x.observed or n in z}
        known = {n: x for n, x in known.items() if n not in z or z[n].shape == x.value.shape}
        residuals = {name: residuals_of(site, z.get(name)) for name, site in known.items()}
        terms = densities(trace, {name: x for name, x in z.items() if name not in by_value})
        return _Outputs({n: x for n, x in residuals.items() if x is not None}, terms)

    return target.graph(describe, ParallelGraph, {n: x.shape for n, x in by_value.items()})


class _Reading:
    """The graph, with some sites taken to be the effects."""

    def __init__(self, graph: ParallelGraph, names: list[str], discrete: set[str]) -> None:
        self.graph, self.names, self._discrete = graph, names, discrete
        self.variables = [graph.followed[name] for name in names]
        self.linearity = linearity = StateLinearity(graph, self.variables)
        residuals, terms = graph.outputs
        linearity.follow(residuals.values())
        self.residuals = {n: x for n, x in residuals.items() if x in linearity.forms}
        others = (x for n, x in terms.items() if n not in self.residuals)
        self.terms = [x for x in others if not x.sources.isdisjoint(names)]
        linearity.follow(self.terms)

    def obstacles(self, anchors: Collection[str]) -> set[str]:
        """The sites that are no effects after all, or else the others could not be."""
        residuals = self.graph.outputs.residuals
        for node in (*self.residuals.values(), *self.terms):
            if not self._discrete.isdisjoint(node.sources):
                return set(self.names) & node.sources
        for name in (name for name in self.names if name not in self.residuals):
            steps = self._nonlinear_steps([residuals[name]])
            sides = [self._sites_in(x) for x in steps[0].inputs] if steps else []
            return min(filter(None, [*sides, {name}]), key=self._size_of)
        found = (self._sites_in(node) for node in self._predictors())
        return {name for sites in found if sites.isdisjoint(anchors) for name in sites}

    def structure(
        self, target: Target, outline: Outline, zero_sums: Mapping[str, constraints.Constraint]
    ) -> Structure:
        forms, packing, nodes = self.linearity.forms, target.packing, self._predictors()
        shapes, dtypes = zip(*((x.shape, x.aval.dtype) for x in self.variables), strict=True)
        is_prior = [outline.sites[name].kind == "unknown" for name in self.residuals]

        def stacked(nodes: Collection[Node]) -> SparseForm:
            return SparseForm.stacked([forms[node] for node in nodes]).merged()

        return Structure(
            graph=self.graph,
            effects=Packing(tuple(self.names), shapes, dtypes),
            shared=packing.without(self.names),
            zero_sums=zero_sums,
            monomials=self.linearity.monomials,
            residuals=stacked(self.residuals.values()),
            is_prior=np.repeat(is_prior, [x.size for x in self.residuals.values()]),
            predictors=stacked(nodes),
            predictor_nodes=nodes,
            terms=self.terms,
            states=self.linearity.states,
            sites=stacked(self.variables),
        )

    def _predictors(self) -> list[Node]:
        """The last affine values on the way to the other terms, or those terms themselves."""
        read = (node for step in self._nonlinear_steps(self.terms) for node in step.inputs)
        return [x for x in dict.fromkeys([*read, *self.terms]) if x in self.linearity.forms]

    def _nonlinear_steps(self, nodes: list[Node]) -> list[Step]:
        """Those through which a gradient passes from these nodes."""
        wanted, found = set(nodes), set()
        for step in reversed(self.graph.needed_for(nodes, known=self.linearity.forms)):
            if step.name != "stop_gradient" and any(
                x in wanted and x.is_real for x in step.outputs
            ):
                wanted.update(step.inputs)
                found.add(step)
        return [step for step in self.linearity.nonlinear if step in found]

    def _sites_in(self, node: Node) -> set[str]:
        return set(self.names) & sources_of([node]) if node in self.linearity.forms else set()

    def _size_of(self, sites: set[str]) -> int:
        return sum(self.graph.followed[name].size for name in sites)

"""One forward run of a model from one draw of a fit."""

import functools
from collections.abc import Mapping

import jax.numpy as jnp
from jax import Array

from jaxprob.core.arrays import Shape
from jaxprob.core.pytree import Pytree, static
from jaxprob.models.flow import Source
from jaxprob.models.graph import ModelGraph
from jaxprob.models.model import Model
from jaxprob.models.precomputed import evaluate, graph_of, recipes_in
from jaxprob.models.prediction.carrying import Carried
from jaxprob.models.prediction.matching import Match
from jaxprob.models.protocol import Request
from jaxprob.models.provenance import Origin, Origins, Provenance
from jaxprob.models.statistics import Statistics
from jaxprob.models.trace import Trace
from jaxprob.tracing.graph import Node


class FittedGroups(Pytree):
    """What a model computes across groups, such as their mean, is as it was without unseen ones."""

    model: Model  # with the fitted groups alone
    axes: Origins = static()
    recipes: tuple[tuple[str, str], ...] = static()  # of the statistics that feed a site, by name

    @classmethod
    def of(cls, match: Match, kept: Mapping[str, Shape]) -> "FittedGroups | None":
        """`kept` has the shapes in the fit of the sites whose draws are used."""
        grown = {x.name: x.fitted for x in match.changes if x.unseen and x.has_the_fitted_first}
        pairs = [
            (site, axis) for site in kept for axis, x in match.axes[site].items() if x.name in grown
        ]
        if not pairs:
            return None
        axes = frozenset(Origin(Source("unknown", site), axis) for site, axis in pairs)
        written = match.model._as_written()
        graph = written._graph(match.outline if written is match.model else written._outline())
        used = graph.used_by(match.outline.of_kind("unknown", "observed"))
        found = _over_groups(Provenance.of(graph), axes).feeding(used)
        names = [
            n
            for n, x in found.items()
            if all(s.kind != "unknown" or s.name in kept for s in x.sources)
        ]
        if not names:
            return None
        prior, recipes = written._observing({}), recipes_in(graph)
        return cls(
            prior._with(arguments=prior.arguments.relabelled(grown)),
            axes,
            tuple((n, recipes[found[n]]) for n in names if found[n] in recipes),
        )

    def applied_to(self, model: Model, draw: Mapping[str, Array]) -> Model:
        run = functools.partial(self.model._run, values=draw)

        def choose(request: Request) -> tuple[Array, None]:
            d, value = request.distribution, request.given.value
            dtype = int if d.support.is_discrete else d._dtype
            return jnp.zeros(d._draw_shape(request.shape), dtype) if value is None else value, None

        graph, _ = graph_of(run, choose, self.model._sources())
        nodes = _over_groups(Provenance.of(graph), self.axes).by_name
        wanted = {recipe: nodes[name] for name, recipe in self.recipes}
        values = dict(zip(wanted, evaluate(graph, list(wanted.values())), strict=True))
        return model._with(_precomputed=(model._precomputed or {}) | values)


def _over_groups(provenance: Provenance[ModelGraph], groups: Origins) -> Statistics:
    """Only unknowns, and single numbers among the arguments, may take part."""
    arrays = {source for node, source in provenance.graph.named.items() if node.shape}

    def is_allowed(node: Node) -> bool:
        return all(
            x.kind == "unknown" or (x.kind == "argument" and x not in arrays) for x in node.sources
        )

    return Statistics(provenance, groups, is_allowed)


class Forward(Pytree):
    prior: Model  # with nothing observed
    carried: dict[str, Carried]
    groups: FittedGroups | None
    repeats: tuple[tuple[str, Shape], ...] = static()  # the shapes of the observed sites

    def run(self, key: Array, draw: Mapping[str, Array]) -> Trace:
        given = {name: each.given(draw.get(name)) for name, each in self.carried.items()}
        prior = self.prior
        if self.groups is not None:
            own = {name: x for name, x in draw.items() if self.carried[name].data is None}
            prior = self.groups.applied_to(prior, own)
        return prior._run_forward(key, given, dict(self.repeats))

"""A model's density with its discrete unknowns summed out, and those unknowns given the rest."""

import functools
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob import safe
from jaxprob.core.arrays import PyTree
from jaxprob.models.enumeration.axes import Axes, Obstacle
from jaxprob.models.enumeration.buckets import largest, log_sum
from jaxprob.models.enumeration.domains import Survey, at_gaps, held_to
from jaxprob.models.enumeration.elimination import Elimination, Scheme
from jaxprob.models.enumeration.outcomes import Block, Domain
from jaxprob.models.enumeration.refusals import refusal
from jaxprob.models.enumeration.search import Blocks, find_scheme
from jaxprob.models.enumeration.variables import Variables
from jaxprob.models.model import Model
from jaxprob.models.outline import Outline
from jaxprob.models.rewriting.imputation import SUFFIX
from jaxprob.models.trace import add_terms
from jaxprob.tracing.graph import Graph
from jaxprob.tracing.jaxprs import is_ref
from jaxprob.tracing.parallel_scan import ParallelGraph

_NUMBERS_AT_ONCE = 2**21  # in the tables of all the draws that are vectorised together


class Scoring(NamedTuple):
    """`score(model, point, values)` gives the terms by name, at values of the discrete sites."""

    score: Callable[[Model, PyTree, Mapping[str, Array]], dict[str, Array]]
    model: Model
    point: PyTree  # whatever stands for the other unknowns

    def trace(self, domains: Collection[Domain]) -> Graph:
        dtype = jax.dtypes.canonicalize_dtype(int)
        values = {x.site: jax.ShapeDtypeStruct(x.shape + x.event_shape, dtype) for x in domains}
        given = held_to(self.model, domains), self.point
        graph = ParallelGraph.of(
            lambda own, values: self.score(own[0], own[1], values), given, values
        )
        if any(is_ref(v) for equation in graph.code.eqns for v in equation.invars):
            raise ValueError(
                f"The discrete unknowns {list(values)} cannot be followed through a mutable array."
                " Use x.at[i].set(y) instead of jax.new_ref."
            )
        return graph


class Enumeration(NamedTuple):
    """How the sites are cut into variables. It holds no data: each use traces the model."""

    blocks: Blocks
    reuses_axes: bool
    dependents: tuple[str, ...]  # the unknowns and records whose values change with these sites
    empty: tuple[Domain, ...]
    draws_at_once: int

    @classmethod
    def of(cls, scoring: Scoring, outline: Outline) -> "Enumeration":
        """Or an error that says why there is none. The point has numbers, such as zeros."""
        domains, dependents = Survey.of(scoring.model, outline)
        empty = tuple(x for x in domains if 0 in x.shape)
        trace = functools.cache(_without(scoring, empty).trace)
        scheme = find_scheme(
            [x for x in domains if x not in empty], lambda blocks: trace(_domains_of(blocks))
        )
        at_once = max(_NUMBERS_AT_ONCE // scheme.largest, 1)
        return cls(
            tuple(scheme.axes.variables.blocks), scheme.axes.reuses, dependents, empty, at_once
        )

    @property
    def sites(self) -> list[str]:
        return [domain.site for domain in (*_domains_of(self.blocks), *self.empty)]

    def placeholders(self) -> dict[str, np.ndarray]:
        """Values for a run of which only what is no dependent is read."""
        dtype, values = jax.dtypes.canonicalize_dtype(int), {}
        for domain in *_domains_of(self.blocks), *self.empty:
            shape = domain.shape if domain.gaps is None else (domain.gaps,)
            first = domain.outcomes()[0].astype(dtype)
            values[domain.site] = np.broadcast_to(first, shape + domain.event_shape)
        return values

    def terms(self, scoring: Scoring) -> list[Array]:
        """They add up to the log of the sum. No impossible outcome reaches a derivative."""
        return safe.exclude_unused(lambda: Elimination(self._scheme(scoring)).terms())()

    def choose(self, scoring: Scoring, key: Array | None) -> dict[str, Array]:
        """An exact draw, or without a key the likeliest values. With no density, they are -1."""
        elimination = Elimination(self._scheme(scoring), largest if key is None else log_sum)
        chosen, is_valid = elimination.choose(key), jnp.isfinite(add_terms(elimination.terms()))
        values = {
            x.site: at_gaps(scoring.model, x, chosen[x.site]) for x in _domains_of(self.blocks)
        }
        return _nothing(self.empty) | {n: jnp.where(is_valid, x, -1) for n, x in values.items()}

    def given_the_rest(self, scoring: Scoring, names: Collection[str]) -> dict[str, Array]:
        """The log density of each element of these sites, given all the other terms."""
        return safe.exclude_unused(
            lambda: Elimination(self._scheme(scoring, names)).given_the_rest(names)
        )()

    def apart_from_shared(self, known: Collection[str]) -> "Enumeration":
        """Without the blocks that are a single variable, if their sites are known."""

        def is_kept(block: Block) -> bool:
            is_imputed = any(site.endswith(SUFFIX) for site in block.sites)
            is_one_row = all(cut.domain.shape == (1,) for cut in block.cuts)
            is_shared = block.size == 1 and not (is_imputed or is_one_row)
            return not is_shared or not set(block.sites) <= set(known)

        return self._replace(blocks=tuple(filter(is_kept, self.blocks)))

    def _scheme(self, scoring: Scoring, whole: Collection[str] = ()) -> Scheme:
        graph, axes = _without(scoring, self.empty).trace(_domains_of(self.blocks)), None
        try:
            axes = Axes(graph, Variables(self.blocks), self.reuses_axes)
            return Scheme.of(axes, whole)
        except Obstacle as obstacle:  # the model's function has changed
            raise refusal(obstacle, self.blocks, graph, axes) from None


def _domains_of(blocks: Blocks) -> tuple[Domain, ...]:
    return tuple(sorted(cut.domain for block in blocks for cut in block.cuts))


def _nothing(empty: Collection[Domain]) -> dict[str, Array]:
    shapes = {x.site: x.shape + x.event_shape if x.gaps is None else (0,) for x in empty}
    return {site: jnp.zeros(shape, int) for site, shape in shapes.items()}


def _without(scoring: Scoring, empty: Collection[Domain]) -> Scoring:
    """Sites with no elements have one value, so they are simply given it."""
    return scoring._replace(
        score=lambda model, point, values: scoring.score(model, point, _nothing(empty) | {**values})
    )

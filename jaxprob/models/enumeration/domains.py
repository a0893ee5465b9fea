"""Which values each discrete unknown can take, and the rules that hold a model to them."""

from collections.abc import Collection, Iterator
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob import constraints
from jaxprob.constraints._discrete import Counts
from jaxprob.core.arrays import AnyArray
from jaxprob.core.pytree import static
from jaxprob.distributions.combinators.bounded import WithBounds
from jaxprob.distributions.combinators.independent import Independent
from jaxprob.distributions.combinators.masked import Masked
from jaxprob.distributions.distribution import Distribution
from jaxprob.models.enumeration.axes import WIDEST
from jaxprob.models.enumeration.outcomes import Domain
from jaxprob.models.model import Model
from jaxprob.models.outline import Outline, SiteInfo
from jaxprob.models.protocol import Given, Request, Rule
from jaxprob.models.rewriting.imputation import SUFFIX, Imputation, imputations
from jaxprob.models.trace import Factor, Trace, distributions_of, kept_values
from jaxprob.tracing.graph import Graph, Node
from jaxprob.tracing.parallel_scan import ParallelGraph

_MOST_OUTCOMES = 2**24  # beyond which float32 cannot tell whole numbers apart


class _Bounds(NamedTuple):
    """Each holds for every element. For vectors of counts they bound the total."""

    lows: list
    highs: list


class Survey(NamedTuple):
    domains: list[Domain]
    dependents: tuple[str, ...]  # the unknowns and records whose values change with these

    @classmethod
    def of(cls, model: Model, outline: Outline) -> "Survey":
        unknowns = outline.of_kind("unknown")
        vectors: set[str] = set()
        discrete = {name: x for name, x in unknowns.items() if x.is_discrete}
        scored_at = {name + SUFFIX: name for name in imputations(model.observed)}

        def choose(request: Request) -> tuple[Array, None]:
            value, support = request.given.value, request.distribution.support
            return support.bijector().forward(request.given.z) if value is None else value, None

        def look(given: tuple[Model, dict], values: dict[str, Array]) -> tuple[dict, dict]:
            trace = given[0]._run(choose, values, given[1])
            families = {n: distributions_of(trace)[scored_at.get(n, n)] for n in discrete}
            vectors.update(name for name, d in families.items() if d.support.event_ndim)
            return {name: _bounds_of(d) for name, d in families.items()}, kept_values(trace)

        z = {
            name: jax.ShapeDtypeStruct(info.unconstrained_shape, info.dtype)
            for name, info in unknowns.items()
            if info.unconstrained_shape is not None
        }
        values = {name: jax.ShapeDtypeStruct(x.shape, x.dtype) for name, x in discrete.items()}
        graph = ParallelGraph.of(look, (model, z), values)
        bounds, kept = graph.outputs
        domains = []
        for name, info in discrete.items():
            domain = Domain(name, info.shape, *_widest(graph, name, info, bounds[name]))
            if name in vectors:
                domain = domain._replace(shape=info.shape[:-1], length=info.shape[-1])
            if name in scored_at:
                shape = outline.sites[scored_at[name]].shape
                domain = domain._replace(shape=shape, gaps=info.shape[0])
            domains.append(_checked(domain))
        return cls(domains, tuple(name for name, node in kept.items() if node.is_followed))


def _bounds_of(d: Distribution) -> _Bounds:
    ends = [_ends_of(d.support), *_declared_ends(d)]
    return _Bounds(*([jnp.asarray(x) for x in side] for side in zip(*ends, strict=True)))


def _ends_of(support: constraints.Constraint) -> tuple[AnyArray, AnyArray]:
    if isinstance(support, Counts):
        return support.total, support.total
    return (1, 1) if support == constraints.one_hot else support._bounds()


def _declared_ends(d: Distribution) -> Iterator[tuple[AnyArray, AnyArray]]:
    """These are known even where the base's own depend on other sites."""
    while isinstance(d, Independent | Masked | WithBounds):
        if isinstance(d, WithBounds):
            yield -np.inf if d.low is None else d.low, np.inf if d.high is None else d.high
        d = d.base


def _widest(graph: Graph, name: str, info: SiteInfo, bounds: _Bounds) -> tuple[int, int]:
    def known(nodes: list[Node]) -> list[np.ndarray]:
        found = map(graph.numbers, nodes)
        return [x.astype(float) for x in found if x is not None and not np.isnan(x).all()]

    if 0 in info.shape and not name.endswith(SUFFIX):
        return 0, 0
    low = max(map(np.nanmin, known(bounds.lows)), default=-np.inf)
    high = min(map(np.nanmax, known(bounds.highs)), default=np.inf)
    if np.isfinite(high - low):
        return int(np.ceil(low)), int(np.floor(high))
    side, nodes = ("high", bounds.highs) if high == np.inf else ("low", bounds.lows)
    is_unbounded = graph.numbers(nodes[0]) is not None
    fault = "is unbounded" if is_unbounded else "has a bound that is traced, or depends on a site"
    other = "leave the gaps out with jp.missing" if name.endswith(SUFFIX) else "observe it"
    raise ValueError(
        f"Site {name!r} is a discrete unknown that cannot be summed out, since its support {fault}."
        f" Give it a fixed bound with jp.Truncated(d, {side}=...), or {other}."
    )


def _checked(domain: Domain) -> Domain:
    most = _MOST_OUTCOMES if domain.length is None else WIDEST
    if domain.high - domain.low >= most or domain.num_outcomes > most:
        raise ValueError(
            f"Site {domain.site!r} is a discrete unknown with over {most:,} outcomes for each"
            " element, which is too many to sum. Narrow it, or make it continuous."
        )
    return domain


def held_to(model: Model, domains: Collection[Domain]) -> Model:
    """The model as it is scored while these sites are summed."""
    rules: dict[str, Rule] = {}
    for domain in domains:
        if domain.gaps is not None:
            rules[domain.site.removesuffix(SUFFIX)] = _EveryEntry()
        rules[domain.site] = _Within(domain.low, domain.high)
    return model._with(_rules=model._rules | rules)


def at_gaps(model: Model, domain: Domain, value: Array) -> Array:
    """A value of a domain, as one of its site."""
    if domain.gaps is None:
        return value
    return value.ravel()[model.observed[domain.site.removesuffix(SUFFIX)].positions]  # type: ignore[attr-defined]


class _Within(Rule):
    """A support that has outgrown the domain, with other data, would silently lose outcomes."""

    low: int = static()
    high: int = static()

    def after_run(self, name: str, given: dict[str, Given], trace: Trace) -> Trace:
        low, high = _ends_of(distributions_of(trace)[name].support)
        is_lost = jnp.asarray((low < self.low) | (high > self.high))
        return {f"the range of {name}": Factor(jnp.where(is_lost, jnp.nan, 0))}


class _EveryEntry(Imputation):
    """Every entry of the data is a variable, so that the gaps have the data's own structure.

    The variable of an entry that was observed is pinned to that value.
    """

    def before_run(self, name: str, given: dict[str, Given]) -> dict[str, Given]:
        return super().before_run(name, {name: given[name]})

    def after_run(self, name: str, given: dict[str, Given], trace: Trace) -> Trace:
        data, values = given[name].observation, cast(Array, given[name + SUFFIX].value)
        is_free = jnp.isnan(data.values) | (values == data.values)  # type: ignore[union-attr]
        return {f"the entries of {name}": Factor(jnp.where(is_free, 0, -jnp.inf))}

"""A model function with its arguments: a distribution over dicts."""

import dataclasses
import functools
import hashlib
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob import safe
from jaxprob.core.arrays import PyTree, Shape, gathered, is_float, is_traced
from jaxprob.core.display import Table, Tabular, listing
from jaxprob.core.inputs import as_key, as_shape
from jaxprob.core.precision import full_precision
from jaxprob.core.pytree import static
from jaxprob.core.sharding import apart_from_the_current_mesh, with_automatic_axes
from jaxprob.core.strictness import lenient
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.edges import find_outside, move_inside
from jaxprob.models import narrowing, precomputed
from jaxprob.models.batching import map_over_values
from jaxprob.models.checks import groupings
from jaxprob.models.checks.data import check_data, check_outcomes, check_requirements
from jaxprob.models.data.arguments import Arguments
from jaxprob.models.discovery import read_arguments
from jaxprob.models.flow import Flow, Source
from jaxprob.models.graph import ModelGraph
from jaxprob.models.observations import LeftOut, Missing, Observation
from jaxprob.models.outline import Outline, SiteInfo
from jaxprob.models.protocol import Chooser, Given, Incomplete, Request, Rule
from jaxprob.models.provenance import Provenance
from jaxprob.models.rewriting.imputation import Imputation, imputations
from jaxprob.models.rewriting.intervention import Intervention
from jaxprob.models.site import Site, as_site_value
from jaxprob.models.trace import Trace, add_terms, aux_of, join_terms, kept_values, log_terms
from jaxprob.tracing.mapping import map_in_blocks
from jaxprob.tracing.staging import call_traced

P = ParamSpec("P")
T = TypeVar("T")


@overload
def model(
    function: Callable[Concatenate[Site, P], object], *, exclude_unused: bool = False
) -> "ModelFunction[P]": ...
@overload
def model(
    *, exclude_unused: bool = False
) -> Callable[[Callable[Concatenate[Site, P], object]], "ModelFunction[P]"]: ...
def model(function: Any = ..., *, exclude_unused: bool = False) -> Any:
    """Turn `function(site, ...)` into one that takes the other arguments and returns a `Model`.

    The joint log density is the sum of each site's, given those before it, and of the factors.
    Arrays, floats and lists of numbers among the arguments become leaves of the model; ints,
    bools, strings and functions are static.

    With `@jp.model(exclude_unused=True)`, the density is differentiated through
    `jp.safe.exclude_unused`, so what the function discards cannot spoil its gradient.

    >>> @jp.model
    ... def line(site, x):
    ...     slope = site("slope", jp.Normal(0, 1))
    ...     site("y", jp.Normal(slope * x, 0.5))
    >>> values = line([1, 2, 3]).sample(jax.random.key(0), (500,))
    >>> values["y"].shape, line([1, 2, 3]).log_prob(values).shape
    ((500, 3), (500,))
    """
    if function is ...:
        return functools.partial(ModelFunction, exclude_unused=exclude_unused)
    return ModelFunction(function, exclude_unused)


class ModelFunction(Generic[P]):
    """What `@jp.model` returns."""

    def __init__(
        self, function: Callable[Concatenate[Site, P], object], exclude_unused: bool = False
    ) -> None:
        if not callable(function) or not inspect.signature(function).parameters:
            raise TypeError(
                f"A model must be a function whose first argument is site: {function!r}."
            )
        functools.update_wrapper(self, function, updated=())
        self.function, self.name = function, getattr(function, "__name__", "model")
        self.excludes_unused = bool(exclude_unused)
        signature = inspect.signature(function)
        first, *rest = signature.parameters.values()
        kept = [first, *rest] if first.kind is first.VAR_POSITIONAL else rest
        self.__signature__ = signature.replace(parameters=kept)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> "Model":
        try:
            bound = self.__signature__.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name}{self.__signature__}: {error}.") from None
        bound.apply_defaults()
        arguments = read_arguments(bound.arguments, self._trial)
        fields = {"arguments": arguments, "observed": {}, "_rules": {}, "_precomputed": None}
        return Model._unchecked(function=self, **fields)._with_every_digit()

    def _trial(self, arguments: dict[str, Any], choose: Chooser) -> Trace:
        self.run(Site(trace := Trace(), choose, {}, {}), arguments)
        return trace

    @full_precision()
    def run(self, site: Site, arguments: dict[str, Any]) -> None:
        bound = inspect.BoundArguments(self.__signature__, arguments)
        function: Callable[..., object] = self.function
        function(site, *bound.args, **bound.kwargs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ModelFunction) and self._recipe() == other._recipe()

    def __hash__(self) -> int:
        return hash(self._recipe())

    def _recipe(self) -> tuple[Any, bool]:
        return self.function, self.excludes_unused

    def __reduce__(self) -> Any:
        """A decorated function has taken over the plain one's name, so it is pickled by that."""
        path = getattr(self, "__qualname__", "")
        owner = sys.modules.get(self.__module__)
        found = functools.reduce(
            lambda node, name: getattr(node, name, None), path.split("."), owner
        )
        return path if found is self else (ModelFunction, self._recipe())


class Model(Tabular, Distribution, guarded=False):
    """A distribution over dicts of arrays by site. `jp.condition` fixes some of the sites."""

    function: ModelFunction[...] = static()
    arguments: Arguments
    observed: dict[str, Observation]
    _rules: dict[str, Rule] = dataclasses.field(default_factory=dict)  # by site
    _precomputed: dict[str, Array] | None = None  # see `models.precomputed`

    _is_over_arrays = False

    @property
    def batch_shape(self) -> Shape:
        return ()

    @property
    def event_shape(self) -> Any:
        """The shape of each unobserved site, by name."""
        return self._outline().shapes("unknown")

    @property
    def support(self) -> Any:
        raise NotImplementedError(
            "A model has no one support, since a site's may depend on others."
        )

    @property
    def reparameterized(self) -> bool:
        return all(info.reparameterized for info in self._outline().of_kind("unknown").values())

    def log_prob(self, x: Any) -> Array:
        """The joint log density of a dict of values, one result for each index of leading axes.

        Recorded values are ignored. If any site is outside its support, the result is -inf.
        """
        outline = self._outline()
        values = outline.pick_unknowns(x, "The dict given to log_prob", "record")
        return map_over_values(Model._log_joint, self, values, outline.shapes("unknown"))

    @apart_from_the_current_mesh()
    def sample(self, key: Any, shape: Any = ()) -> Any:
        """Run the model forward: a dict of every site and recorded value, with `shape` in front."""
        key, shape = as_key(key), as_shape(shape)
        self._check_data(outline := self._outline())
        require_drawable(outline.sites)

        def draw_all(model: Model, key: Array) -> dict[str, Array]:
            return map_in_blocks(lambda key: model._draw(key, {}), split_key(key, shape), shape)

        return call_traced(draw_all, with_automatic_axes(self), key)

    def sample_and_log_prob(self, key: Any, shape: Any = ()) -> tuple[Any, Array]:
        values = self.sample(key, shape)
        return values, self.log_prob(values)

    def _brief(self) -> str:
        return f"<{self._title}>"

    @property
    def _title(self) -> str:
        given = f" given {', '.join(self.observed)}" if self.observed else ""
        return f"model {self.function.name}{given}"

    def _table(self) -> Table:
        try:
            return Table(self._outline().rows(), self._title)
        except Exception as error:  # printing is how one looks into a model that is broken
            return Table([[""]], self._title, [f"It cannot be run: {error}"])

    def _sources(self) -> dict[int, Source]:
        """By the identity of their arrays."""
        sources = {
            id(x): Source("argument", name)
            for x, name in zip(self.arguments.arrays, self.arguments.names, strict=True)
        }
        sources |= {
            id(x.value): Source("set", n)
            for n, x in self._rules.items()
            if isinstance(x, Intervention)
        }
        return sources | {id(x.values): Source("observed", n) for n, x in self.observed.items()}

    def _flow(self, outline: Outline) -> Flow:
        return Flow.of(outline, self._sources())

    def _graph(self, outline: Outline) -> ModelGraph:
        return ModelGraph.of_outline(outline, self._sources())

    def _as_written(self) -> "Model":
        return self if self._precomputed is None else self._with(_precomputed=None)

    def _constants_in_64_bits(self) -> list[np.ndarray]:
        """The numbers that its function has written in it, which a trace in 32 bits rounds."""
        with jax.enable_x64(True):
            arrays = tuple(x.astype(float) if is_float(x) else x for x in self.arguments.arrays)
            widened = self._as_written()._with(arguments=self.arguments._with(arrays=arrays))
            leaves = widened._graph(widened._observing({})._outline()).leaves
            return [
                np.asarray(x)
                for node, x in leaves.items()
                if node.is_constant and node.aval.dtype == float
            ]

    def _with_every_digit(self) -> "Model":
        """With what it computes from its data alone worked out in 64 bits, if that differs."""
        if not (wide := narrowing.at_risk(self.arguments)):
            return self
        try:
            graph = self._graph(self._outline())
        except Exception:  # a model that is broken says so when it is run
            return self
        model = self
        if values := narrowing.in_64_bits(graph, wide, self._constants_in_64_bits):
            model = self._with(_precomputed=values)
            graph = model._graph(model._outline())
        narrowing.warn_of_lost_digits(wide, graph)
        return model

    def _check_data(self, outline: Outline, categories: Mapping[str, int] = {}) -> Flow:
        def left_out() -> dict[str, np.ndarray]:
            known = {n: x for n, x in self.observed.items() if not is_traced(x)}
            missing = {n: x.values for n, x in known.items() if isinstance(x, Missing)}
            return {name: np.isnan(np.asarray(x)) for name, x in gathered(missing).items()}

        flow = self._flow(outline)
        check_requirements(flow)
        check_data(flow, left_out, categories)
        check_outcomes(outline, flow, self._sources())
        if groupings.may_be_misused(self.arguments):
            tags = {**(self.arguments.tags or {}), **{n: x._tags for n, x in self.observed.items()}}
            by_label = [name for name, own in tags.items() if own.is_by_label]
            provenance = Provenance.of(self._graph(outline))
            groupings.check_groupings(self.arguments, outline, provenance, by_label)
        return flow

    def _run(
        self, choose: Chooser, values: Mapping[str, Array] = {}, z: Mapping[str, PyTree] = {}
    ) -> Trace:
        """One run, in which `choose` is handed the `values` and `z` of each site that has them."""
        if self._precomputed is not None:
            run = functools.partial(self._as_written()._run, values=values, z=z)
            return precomputed.run_with(self._precomputed, run, choose, self._sources())
        given = {name: Given(None, values.get(name), z.get(name)) for name in {*values, *z}}
        given |= {name: Given(data) for name, data in self.observed.items()}
        told, trace = dict(given), Trace()
        for name, rule in self._rules.items():
            told |= rule.before_run(name, given)
        site = Site(trace, choose, dict(sorted(told.items())), self._rules)
        self.function.run(site, self.arguments.unpack())
        for name, rule in self._rules.items():
            trace |= rule.after_run(name, given, trace)
        return trace

    def _observing(self, observed: dict[str, Observation]) -> "Model":
        others = {name: x for name, x in self._rules.items() if not isinstance(x, Imputation)}
        return self._with(observed=observed, _rules=imputations(observed) | others)

    def __setstate__(self, fields: dict[str, Any]) -> None:
        """A released pickle has no rules, and nothing precomputed."""
        vars(self).update(
            {"_rules": imputations(fields["observed"]), "_precomputed": None} | fields
        )

    def _run_at(self, values: Mapping[str, Array]) -> Trace:
        return self._run(lambda r: (as_site_value(r.given.value, r.distribution), None), values)

    def _outline(self) -> Outline:
        try:
            return Outline.of(lambda choose: self._ready_for_an_outline()._run(choose))
        except TypeError as error:  # JAX's, for an index that is a float
            if "integer" not in str(error) or not (names := self.arguments.whole_but_for_gaps()):
                raise
            raise TypeError(
                f"{error}. A gap has turned {listing(names)} into floats, which cannot be indices."
                " Drop those rows, or give them a group of their own."
            ) from error

    def _ready_for_an_outline(self) -> "Model":
        """Traced, an argument's gaps are no error, and do no harm where they are discarded."""
        if not self._excludes_unused:
            return self
        return self._with(arguments=self.arguments.with_gaps_traced())

    @property
    def _excludes_unused(self) -> bool:
        own = (data.data if isinstance(data, LeftOut) else data for data in self.observed.values())
        has_gaps = any(isinstance(data, Missing) for data in own)
        return has_gaps or self.function.excludes_unused

    def _differentiable(self, score: Callable[[], T]) -> T:
        """`score()`, which runs the model, to be differentiated as this model asks."""
        return safe.exclude_unused(score)() if self._excludes_unused else score()

    def _log_joint(self, values: Mapping[str, Array], weights: Mapping[str, float] = {}) -> Array:
        # Later sites see a valid stand-in, so that they put no NaN into the gradient.
        @lenient
        def choose(request: Request) -> tuple[Array, Array]:
            d = request.distribution
            value = as_site_value(request.given.value, d)
            outside = find_outside(d, value) & d._is_valid()
            return move_inside(d, value, outside), jnp.where(outside, -jnp.inf, 0.0)

        def terms() -> list[Array]:
            trace = self._run(choose, values)
            return [*log_terms(trace, weights).values(), *aux_of(trace).values()]

        return join_terms(self._differentiable(terms))

    def _draw(self, key: Array, given: Mapping[str, PyTree]) -> dict[str, Array]:
        return kept_values(self._run_forward(key, given))

    def _run_forward(
        self, key: Array, given: Mapping[str, PyTree], repeats: Mapping[str, Shape] = {}
    ) -> Trace:
        """Draw the sites that are not `given`. `repeats` has the shapes of those that repeat."""

        def choose(request: Request) -> tuple[Array, None]:
            name, d, shape, known, steps = request
            if isinstance(known.value, Incomplete):
                return known.value.completed(name, d, site_key(key, request)), None
            if known.value is not None:
                return as_site_value(known.value, d), None
            if name in repeats:
                shape = repeats[name][len(steps) : len(repeats[name]) - len(d._draw_shape(()))]
            return d.sample(site_key(key, request), shape), None

        return self._run(choose, given)


def require_model(value: Any, name: str) -> None:
    if isinstance(value, ModelFunction):
        raise TypeError(f"{name} is a model function. Call it first: {value.name}(...).")
    if not isinstance(value, Model):
        raise TypeError(f"{name} must come from a @jp.model function, but is {value!r:.80}.")


def require_drawable(sites: Mapping[str, SiteInfo]) -> None:
    reasons = {"factor": "is a factor", "observed": "is observed"}
    for name, info in sites.items():
        if reason := "is improper" if info.is_improper else reasons.get(info.kind):
            raise NotImplementedError(
                f"Site {name!r} {reason}, so running the model forward would draw from some other"
                " distribution. Use jp.nuts."
            )


def draw_with(
    model: Model, key: Array, draw: Callable[[Distribution, Array], tuple[Array, Array]]
) -> tuple[dict[str, Array], Array]:
    """One forward run, and the sum of the terms that `draw` returns beside each site's value."""
    require_drawable(model._outline().sites)

    def choose(request: Request) -> tuple[Array, Array]:
        d = request.distribution
        d = d.broadcast_to(request.shape + d.batch_shape) if request.shape else d
        return draw(d, site_key(key, request))

    trace = model._run(choose)
    return kept_values(trace), add_terms(aux_of(trace).values())


def split_key(key: Array, shape: Shape) -> Array:
    return jax.random.split(key, shape) if shape else key


def site_key(key: Array, request: Request) -> Array:
    """A key that depends on the name alone, so adding a site changes no other site's noise."""
    words = np.frombuffer(hashlib.blake2b(request.name.encode(), digest_size=8).digest(), "<u4")
    return functools.reduce(jax.random.fold_in, [*words, *request.steps], key)

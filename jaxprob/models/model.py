"""A model function with its arguments: a distribution over dicts."""

import functools
import hashlib
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any, Concatenate, Generic, ParamSpec

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import Shape, as_key, as_shape
from jaxprob._pytree import static
from jaxprob._staging import call_traced
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.edges import find_outside, move_inside
from jaxprob.models.arguments import Arguments
from jaxprob.models.batching import map_in_blocks, map_over_values
from jaxprob.models.outline import Outline, SiteInfo
from jaxprob.models.site import (
    Chooser,
    Site,
    Trace,
    as_site_value,
    join_terms,
    kept_values,
    log_terms,
)

P = ParamSpec("P")


def model(function: Callable[Concatenate[Site, P], object]) -> "ModelFunction[P]":
    """Turn `function(site, ...)` into one that takes the other arguments and returns a `Model`.

    The joint log density is the sum of each site's, given those before it, and of the factors.
    Arrays, floats and lists of numbers among the arguments become leaves of the model; ints,
    bools, strings and functions are static.

    >>> @jp.model
    ... def line(site, x):
    ...     slope = site("slope", jp.Normal(0, 1))
    ...     site("y", jp.Normal(slope * x, 0.5))
    >>> values = line([1, 2, 3]).sample(jax.random.key(0), (500,))
    >>> values["y"].shape, line([1, 2, 3]).log_prob(values).shape
    ((500, 3), (500,))
    """
    return ModelFunction(function)


class ModelFunction(Generic[P]):
    """What `@jp.model` returns."""

    def __init__(self, function: Callable[Concatenate[Site, P], object]) -> None:
        if not callable(function) or not inspect.signature(function).parameters:
            raise TypeError(
                f"A model must be a function whose first argument is site: {function!r}."
            )
        functools.update_wrapper(self, function, updated=())
        self.function, self.name = function, getattr(function, "__name__", "model")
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
        return Model._unchecked(function=self, arguments=Arguments.of(bound.arguments), observed={})

    def run(self, site: Site, arguments: Arguments) -> None:
        bound = inspect.BoundArguments(self.__signature__, arguments.unpack())
        function: Callable[..., object] = self.function
        function(site, *bound.args, **bound.kwargs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ModelFunction) and self.function == other.function

    def __hash__(self) -> int:
        return hash(self.function)

    def __reduce__(self) -> Any:
        """A decorated function has taken over the plain one's name, so it is pickled by that."""
        path = getattr(self, "__qualname__", "")
        owner = sys.modules.get(self.__module__)
        found = functools.reduce(
            lambda node, name: getattr(node, name, None), path.split("."), owner
        )
        return path if found is self else (ModelFunction, (self.function,))


class Model(Distribution, guarded=False):
    """A distribution over dicts of arrays by site. `jp.condition` fixes some of the sites."""

    function: ModelFunction[...] = static()
    arguments: Arguments
    observed: dict[str, Array]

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

    def sample(self, key: Any, shape: Any = ()) -> Any:
        """Run the model forward: a dict of every site and recorded value, with `shape` in front."""
        key, shape = as_key(key), as_shape(shape)
        for name, info in self._outline().sites.items():
            require_drawable(name, info)

        def draw_all(model: Model, key: Array) -> dict[str, Array]:
            return map_in_blocks(lambda key: model._draw(key, {}), split_key(key, shape), shape)

        return call_traced(draw_all, self, key)

    def sample_and_log_prob(self, key: Any, shape: Any = ()) -> tuple[Any, Array]:
        values = self.sample(key, shape)
        return values, self.log_prob(values)

    def __repr__(self) -> str:
        given = f" given {', '.join(self.observed)}" if self.observed else ""
        return f"<model {self.function.name}{given}>"

    def _run(self, choose: Chooser) -> Trace:
        trace: Trace = {}
        self.function.run(Site(trace, choose, self.observed), self.arguments)
        return trace

    def _run_at(self, values: Mapping[str, Array]) -> Trace:
        return self._run(lambda name, d, shape: as_site_value(values[name], d))

    def _outline(self) -> Outline:
        return Outline.of(self._run)

    def _log_joint(self, values: Mapping[str, Array]) -> Array:
        outside = []

        # Later sites see a valid stand-in, so that they put no NaN into the gradient.
        def choose(name: str, d: Distribution, shape: Shape) -> Array:
            value = as_site_value(values[name], d)
            outside.append(find_outside(d, value) & d._is_valid())
            return move_inside(d, value, outside[-1])

        terms = list(log_terms(self._run(choose)).values())
        return join_terms(terms + [jnp.where(flags, -jnp.inf, 0.0) for flags in outside])

    def _draw(
        self, key: Array, given: Mapping[str, Array], repeats: Mapping[str, Shape] = {}
    ) -> dict[str, Array]:
        """Draw the sites that are not `given`. `repeats` has the shapes of those that repeat."""

        def choose(name: str, d: Distribution, shape: Shape) -> Array:
            if name in given:
                return as_site_value(given[name], d)
            if name in repeats:
                shape = repeats[name][: len(repeats[name]) - len(d._draw_shape(()))]
            return d.sample(_site_key(key, name), shape)

        return kept_values(self._run(choose))


def require_model(value: Any, name: str) -> None:
    if isinstance(value, ModelFunction):
        raise TypeError(f"{name} is a model function. Call it first: {value.name}(...).")
    if not isinstance(value, Model):
        raise TypeError(f"{name} must come from a @jp.model function, but is {value!r:.80}.")


def require_drawable(name: str, info: SiteInfo) -> None:
    reasons = {"factor": "is a factor", "observed": "is observed"}
    reason = "is improper" if info.is_improper else reasons.get(info.kind)
    if reason:
        raise NotImplementedError(
            f"Site {name!r} {reason}, so running the model forward would draw from some other"
            " distribution. Use jp.nuts."
        )


def split_key(key: Array, shape: Shape) -> Array:
    return jax.random.split(key, shape) if shape else key


def _site_key(key: Array, name: str) -> Array:
    """A key that depends on the name alone, so adding a site changes no other site's noise."""
    for word in np.frombuffer(hashlib.blake2b(name.encode(), digest_size=8).digest(), "<u4"):
        key = jax.random.fold_in(key, word)
    return key

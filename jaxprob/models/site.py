"""The `site` that a model function is given, and the record of one run of that function."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.extend.core import get_opaque_trace_state

from jaxprob._arrays import Shape, as_data, as_float, as_shape, is_float
from jaxprob.distributions.distribution import Distribution, require_distribution

Dims = tuple[str | None, ...]


@dataclasses.dataclass(frozen=True)
class Variable:
    """A random site."""

    distribution: Distribution
    value: Array
    observed: bool
    dims: Dims


@dataclasses.dataclass(frozen=True)
class Record:
    value: Array
    dims: Dims


@dataclasses.dataclass(frozen=True)
class Factor:
    value: Array


Entry = Variable | Record | Factor
Trace = dict[str, Entry]

# Gives the value of an unobserved site, from its name, its distribution and its `shape=`.
Chooser = Callable[[str, Distribution, Shape], Array]


@dataclasses.dataclass(frozen=True)
class Site:
    """The first argument of a model function. It lives for one run, and is shared with no other."""

    _trace: Trace
    _choose: Chooser
    _observations: Mapping[str, Array]
    _prefix: str = ""
    _jax_state: Any = dataclasses.field(default_factory=get_opaque_trace_state)

    def __call__(
        self, name: str, distribution: Distribution, *, shape: Any = (), dims: Any = ()
    ) -> Array:
        """Declare a random variable, and return its value.

        Its shape is `shape + batch_shape + event_shape`, and `dims` names those axes. An
        observation may have more axes in front, for independent repeats.
        """
        name = self._claim(name)
        require_distribution(distribution, f"The distribution of site {name!r}")
        shape = as_shape(shape, f"The shape of site {name!r}")
        observed = name in self._observations
        if observed:
            value = _fit_observation(name, self._observations[name], distribution, shape)
        else:
            value = self._choose(name, distribution, shape)
        self._trace[name] = Variable(distribution, value, observed, _as_dims(name, dims, value))
        return value

    def record(self, name: str, value: Any, *, dims: Any = ()) -> Array:
        """Keep a computed array with the draws, and return it."""
        name = self._claim(name)
        array = as_data(value, f"The recorded value {name!r}")
        self._trace[name] = Record(array, _as_dims(name, dims, array))
        return array

    def factor(self, name: str, log_weight: Any) -> None:
        """Add the sum of `log_weight` to the log density."""
        name = self._claim(name)
        self._trace[name] = Factor(as_float(log_weight, f"The factor {name!r}"))

    def scope(self, name: str) -> "Site":
        """A `site` for a sub-model, whose names all start with `name` and a dot."""
        return dataclasses.replace(self, _prefix=f"{self._prefix}{name}.")

    def _claim(self, name: str) -> str:
        if not isinstance(name, str):
            raise TypeError(f"A site's name must be a string, but is {name!r:.80}.")
        name = self._prefix + name
        if get_opaque_trace_state() != self._jax_state:
            raise ValueError(
                f"Site {name!r} is declared inside a JAX transformation such as scan, vmap, cond or"
                " jit, from which its value cannot return. Declare it outside, with shape= for one"
                " value per step, and pass the value in."
            )
        if name in self._trace:
            raise ValueError(
                f"The name {name!r} is used twice. Give each site its own, or use site.scope."
            )
        return name


def _fit_observation(name: str, value: Array, d: Distribution, shape: Shape) -> Array:
    wanted = d._draw_shape(shape)
    if value.shape[max(value.ndim - len(wanted), 0) :] != wanted:
        raise ValueError(
            f"The observation of {name!r} has shape {value.shape}, but must have the site's shape,"
            f" {wanted}, with any repeats on extra leading axes. Check the shapes of the data and"
            f" of {type(d).__name__}'s parameters."
        )
    return as_site_value(value, d)


def as_site_value(value: Array, d: Distribution) -> Array:
    """Integers stay integers at a discrete site, so that they can be used as indices."""
    return value if is_float(value) else value.astype(int if d.support.is_discrete else d._dtype)


def _as_dims(name: str, dims: Any, value: Array) -> Dims:
    dims = (dims,) if isinstance(dims, str) else tuple(dims)
    if len(dims) > value.ndim:
        raise ValueError(
            f"Site {name!r} has shape {value.shape}, which is too few axes for its dims, {dims}."
        )
    return dims


def log_terms(trace: Trace) -> dict[str, Array]:
    """What each site and factor adds to the log density, element by element."""
    return {
        name: entry.distribution.log_prob(entry.value)
        if isinstance(entry, Variable)
        else entry.value
        for name, entry in trace.items()
        if not isinstance(entry, Record)
    }


def add_terms(terms: Any) -> Array:
    return sum((term.sum() for term in terms), start=jnp.asarray(0.0))


def join_terms(terms: Any) -> Array:
    """The sum, which is -inf with gradient 0 if any term is -inf, whatever the others are."""
    impossible = jnp.array([(term == -jnp.inf).any() for term in terms], bool).any()
    return jnp.where(impossible, -jnp.inf, add_terms(terms))


def kept_values(trace: Trace) -> dict[str, Array]:
    """The unobserved sites and the recorded values."""
    return {
        name: entry.value
        for name, entry in trace.items()
        if isinstance(entry, Record) or (isinstance(entry, Variable) and not entry.observed)
    }

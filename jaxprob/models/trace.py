"""The record of one run of a model function."""

from collections.abc import Collection, Mapping

import jax.numpy as jnp
from jax import Array

from jaxprob.core.arrays import PyTree
from jaxprob.core.pytree import Pytree, static
from jaxprob.distributions.distribution import Distribution
from jaxprob.models.axes import Dims
from jaxprob.models.observations import Observation


class Variable(Pytree):
    """A random site."""

    distribution: Distribution
    value: Array
    observation: Observation | None
    aux: PyTree  # what was worked out along with an unknown's value, such as a log determinant
    dims: Dims = static()
    num_scans: int = 0  # around it, each of which has given it a leading axis

    @property
    def observed(self) -> bool:
        return self.observation is not None

    def log_prob(self) -> Array:
        if self.observation is None:
            return self.distribution.log_prob(self.value)
        return self.observation.log_prob(self.distribution, self.value)


class Record(Pytree):
    value: Array
    dims: Dims = static()


class Factor(Pytree):
    value: Array


Entry = Variable | Record | Factor
Trace = dict[str, Entry]


def log_terms(trace: Trace, weights: Mapping[str, float] = {}) -> dict[str, Array]:
    """What each site and factor adds to the log density, element by element."""
    terms = {
        name: entry.log_prob() if isinstance(entry, Variable) else entry.value
        for name, entry in trace.items()
        if not isinstance(entry, Record)
    }
    return {name: weights[name] * x if name in weights else x for name, x in terms.items()}


def aux_of(trace: Trace) -> dict[str, PyTree]:
    variables = {name: entry for name, entry in trace.items() if isinstance(entry, Variable)}
    return {name: entry.aux for name, entry in variables.items() if entry.aux is not None}


def distributions_of(trace: Trace) -> dict[str, Distribution]:
    return {name: e.distribution for name, e in trace.items() if isinstance(e, Variable)}


def add_terms(terms: Collection[Array]) -> Array:
    return sum((term.sum() for term in terms), start=jnp.asarray(0.0))


def join_terms(terms: Collection[Array]) -> Array:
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

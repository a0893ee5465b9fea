"""How a run of a model function is steered: what it is told, what it asks, and its rules."""

from collections.abc import Callable
from typing import NamedTuple

from jax import Array

from jaxprob.core.arrays import PyTree, Shape
from jaxprob.core.pytree import Pytree
from jaxprob.distributions.distribution import Distribution
from jaxprob.models.observations import Observation
from jaxprob.models.trace import Trace


class Given(NamedTuple):
    """What one run is told about a site. Inside `site.scan`, it is one step's slice of that."""

    observation: Observation | None = None
    value: PyTree = None
    z: PyTree = None  # the value on unconstrained space
    constant: Array | None = None  # to which the site is set, so that it has no distribution


class Request(NamedTuple):
    """An unobserved site that needs a value."""

    name: str
    distribution: Distribution
    shape: Shape
    given: Given
    steps: tuple[Array, ...]  # the index in each `site.scan` around it


class Incomplete(Pytree):
    """A given value of which a forward run has to draw the rest."""

    def completed(self, name: str, d: Distribution, key: Array) -> Array:
        raise NotImplementedError


# Gives a value, and anything to keep with it. It may run inside a scan, so it has no other effect.
Chooser = Callable[[Request], tuple[Array, PyTree]]
# Declares one more site, named by a suffix to the name of the one that is being rewritten.
Declare = Callable[[str, Distribution], Array]


class Rule(Pytree):
    """A rewrite of one site. A model carries its rules as data, and each run consults them."""

    def before_run(self, name: str, given: dict[str, Given]) -> dict[str, Given]:
        """Changes to what the run is told."""
        return {}

    def at_site(
        self, name: str, d: Distribution, value: Array, given: Given, declare: Declare
    ) -> Array:
        """The value that the site takes instead."""
        return value

    def after_run(self, name: str, given: dict[str, Given], trace: Trace) -> Trace:
        """Changes to the trace. `given` is as it was before any rule changed it."""
        return {}

"""All that a sampler knows of a change of coordinates, from its own u to the target's x."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from jax import Array

from jaxprob.core.arrays import AnyArray, PyTree
from jaxprob.targets.packing import Packing
from jaxprob.targets.target import UNWEIGHTED, Sites, Target, Weights


class GaussianSurrogate(NamedTuple):
    """The gradient of the rest of the density is about slope - precision (effect - centre)."""

    centre: AnyArray
    slope: AnyArray
    precision: AnyArray  # with one more axis, if it is a matrix over the last
    # The slope may follow a few unknowns that stay as they are, such as an intercept.
    coupling: AnyArray = None
    anchor: AnyArray = None  # their values, at which the slope holds

    def given(self, context: Array) -> "GaussianSurrogate":
        """At these values of those unknowns."""
        if self.coupling is None:
            return self
        change = (self.coupling * (context - self.anchor)).sum(-1).astype(self.slope.dtype)
        return GaussianSurrogate(self.centre, self.slope + change, self.precision)


class Reference(NamedTuple):
    """Where the latent Gaussian effects are, and a quadratic stand-in for their likelihood."""

    effects: AnyArray
    # (term, row). Each term after the first follows one unknown, such as a dispersion.
    pulls: AnyArray
    weights: AnyArray
    anchors: AnyArray  # the values of those unknowns at which the first term holds alone
    reaches: AnyArray  # how far each is followed


LATENT = "the latent Gaussian effects"
# One for each site that moves, or a reference under `LATENT`. They are data, which warm-up learns.
Surrogates = Mapping[str, Any]


class View(NamedTuple):
    """The model's position and log Jacobian at sampler coordinates u."""

    position: Array
    log_det: Array  # of the position with respect to u
    samples: PyTree  # what `estimate` learns from
    moved: Array  # the same point, in the coordinates of other surrogates


class Coordinates(Protocol):
    """Any surrogates give an exact change of variables, so poor ones cost time alone."""

    @property
    def num_integrated(self) -> int:
        """How many more elements u has, which are exactly standard normal and need no sampler."""

    @property
    def draws_at_once(self) -> int | None:
        """A limit on how many points to vectorise over."""

    def packing(self, target: Target) -> Packing:
        """Of the elements of u that a sampler moves, which come first."""

    def blank(self, target: Target) -> Surrogates:
        """Those with which warm-up starts."""

    def log_density(
        self, target: Target, surrogates: Surrogates, u: Array, weights: Weights = UNWEIGHTED
    ) -> Array:
        """Of the elements that a sampler moves, with the others integrated out."""

    def view(
        self, target: Target, surrogates: Surrogates, other: Surrogates, u: Array, gradient: Array
    ) -> View:
        """`gradient` is that of `log_density`, for the samples."""

    def estimate(self, samples: PyTree, used: AnyArray, previous: Surrogates) -> Surrogates:
        """From the samples, with axes (chain, draw) in front, at which `used` is true."""

    def locate(self, target: Target, surrogates: Surrogates, position: Array) -> Array:
        """The u of the target's own vector."""

    def impose(self, target: Target, surrogates: Surrogates, values: Sites, u: Array) -> Array:
        """The point at which some sites have these values, and the rest are as free as in u."""

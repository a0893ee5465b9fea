"""A sampler's coordinates in which all the latent Gaussian effects are standard together.

The effects follow theta through the factor of their precision. Where the data is Gaussian too and
the factor is whole, their u is exactly standard normal. They are then integrated out: the sampler
moves theta alone, and they are drawn afterwards.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from jaxprob.core.arrays import AnyArray
from jaxprob.core.precision import full_precision
from jaxprob.models.trace import add_terms
from jaxprob.special.logs import LOG_SQRT_2PI
from jaxprob.targets.coordinates import LATENT, Reference, Surrogates, View
from jaxprob.targets.packing import Packing
from jaxprob.targets.passes.gaussian.conditional import Conditional
from jaxprob.targets.passes.gaussian.expansion import Expander
from jaxprob.targets.passes.gaussian.likelihood import Expansion
from jaxprob.targets.passes.gaussian.precision import Precision
from jaxprob.targets.passes.gaussian.structure import Structure
from jaxprob.targets.target import UNWEIGHTED, Sites, Target, Weights
from jaxprob.tracing.sparse_forms import CONSTANT, SparseForm

_MOST_TERMS = 2**22  # that are summed to find the predictors of a window's draws


class _Samples(NamedTuple):
    theta: AnyArray
    effects: AnyArray
    coefficients: AnyArray


class _Map(NamedTuple):
    """At one theta."""

    conditional: Conditional
    coefficients: Array


@dataclasses.dataclass(frozen=True, eq=False)
class LatentCoordinates:
    structure: Structure
    precision: Precision
    expander: Expander | None  # without which nothing is learned
    first: Reference
    integrates: bool

    @property
    def num_integrated(self) -> int:
        return self.structure.size if self.integrates else 0

    @property
    def draws_at_once(self) -> int | None:
        return 1

    def packing(self, target: Target) -> Packing:
        effects = self.structure.effects.shapes_by_site
        shapes = target.packing.shapes_by_site | {
            name: (0,) if self.integrates else shape for name, shape in effects.items()
        }
        return target.packing._replace(shapes=tuple(shapes.values()))

    def places_of_theta(self, target: Target) -> np.ndarray:
        """In u."""
        places = self.packing(target).places()
        own = [places[name].ravel() for name in self.structure.shared.names]
        return np.concatenate([np.zeros(0, int), *own])

    def blank(self, target: Target) -> Surrogates:
        return {LATENT: jax.tree.map(lambda x: x.astype(target.dtype), self.first)}

    def log_density(
        self, target: Target, surrogates: Surrogates, u: Array, weights: Weights = UNWEIGHTED
    ) -> Array:
        theta, white = self._split(target, jnp.pad(u, (0, self.num_integrated)))
        conditional, coefficients = self.map_at(target, surrogates, theta)
        x, log_det = conditional.place(white), conditional.log_det(white)
        if self.integrates:
            assert not weights, "the effects were integrated out of the whole posterior"
            # At their mode the density's gradient in the effects is 0, within the constraints.
            x, log_det = jax.lax.stop_gradient(x), log_det + len(x) * LOG_SQRT_2PI
        z, log_scale = self.structure.to_sites(x, coefficients)
        terms = target.terms_in_parallel({**theta, **z}, weights)
        return (add_terms(terms) + log_det + log_scale).astype(u.dtype)

    @full_precision()
    def view(
        self, target: Target, surrogates: Surrogates, other: Surrogates, u: Array, gradient: Array
    ) -> View:
        theta, white = self._split(target, u)
        conditional, coefficients = self.map_at(target, surrogates, theta)
        x = conditional.place(white)
        z, log_scale = self.structure.to_sites(x, coefficients)
        position = target.packing.pack({**theta, **z})
        log_det = (conditional.log_det(white) + log_scale).astype(u.dtype)
        if self.integrates:
            return View(position, log_det, None, u)
        moved = self.map_at(target, other, theta).conditional.locate(x, white)
        samples = _Samples(self.structure.shared.pack(theta), x, coefficients)
        return View(position, log_det, samples, self._join(target, theta, moved))

    def estimate(self, samples: _Samples, used: AnyArray, previous: Surrogates) -> Surrogates:
        """Spreads are those within a chain, since early on the chains are far apart."""
        if self.expander is None or not used.any():
            return previous
        form, chains = self.structure.predictors, np.flatnonzero(used.any(1))[:, None]
        count, most = used.sum(1).max(), _MOST_TERMS // max(len(form.rows) * len(chains), 1)
        draws = np.unique(np.linspace(0, count - 1, max(most, 4)).astype(int))
        theta, x, coefficients = (own[chains, draws] for own in samples)
        predictors = _rows_of(form, x, coefficients)
        moments = [
            moment
            for own in (theta, predictors)
            for moment in (own.mean((0, 1)), np.sqrt(own.var(1).mean(0)))
        ]
        return {LATENT: self.expander.around(samples.effects[used].mean(0), *moments)}

    @full_precision()
    def impose(self, target: Target, surrogates: Surrogates, values: Sites, u: Array) -> Array:
        theta, white = self._split(target, u)
        free = target.packing.unpack(jnp.zeros(target.size, target.dtype)) | theta
        z = target.unconstrain(values, free)
        theta = {name: z[name] for name in theta}
        if self.integrates or set(values).isdisjoint(self.structure.effects.names):
            return self._join(target, theta, white)
        conditional, coefficients = self.map_at(target, surrogates, theta)
        placed, _ = self.structure.to_sites(conditional.place(white), coefficients)
        z |= {name: x for name, x in placed.items() if name not in values}
        x = self.structure.from_sites(target, z)
        return self._join(target, theta, conditional.locate(x, white))

    @full_precision()
    def locate(self, target: Target, surrogates: Surrogates, position: Array) -> Array:
        z = target.packing.unpack(position)
        theta, x = (
            {n: z[n] for n in self.structure.shared.names},
            self.structure.from_sites(target, z),
        )
        conditional, _ = self.map_at(target, surrogates, theta)
        return self._join(target, theta, conditional.locate(x, jnp.zeros_like(x)))

    def map_at(self, target: Target, surrogates: Surrogates, theta: Sites) -> _Map:
        structure, reference = self.structure, surrogates[LATENT]
        coefficients = structure.coefficients(target, theta)
        mixture = jnp.ones(1, target.dtype)
        if self.expander is not None:
            mixture = self.expander.mixture(reference, structure.shared.pack(theta))
        expansion = Expansion(reference.pulls, reference.weights, mixture)
        factor = self.precision.factor(coefficients, expansion)
        gradient = self.precision.gradient(coefficients, expansion, reference.effects)
        conditional = Conditional.of(factor, reference.effects, gradient, structure.constraints())
        return _Map(conditional, coefficients)

    def _split(self, target: Target, u: Array) -> tuple[dict[str, Array], Array]:
        """Into theta, and the effects' own u."""
        packing = self.packing(target)
        sites = packing.unpack(u[: packing.size])
        white = u[packing.size :] if self.integrates else self.structure.effects.pack(sites)
        return {name: sites[name] for name in self.structure.shared.names}, white

    def _join(self, target: Target, theta: Sites, white: Array) -> Array:
        if self.integrates:
            return jnp.concatenate([self.structure.shared.pack(theta), white])
        return self.packing(target).pack({**theta, **self.structure.effects.unpack(white)})


class FrozenCoordinates(LatentCoordinates):
    """For a factor too dear to take for each draw: it is the one at the reference's anchors.

    The effects' mean still follows theta, to first order.
    """

    @property
    def draws_at_once(self) -> int | None:
        return None

    def map_at(self, target: Target, surrogates: Surrogates, theta: Sites) -> _Map:
        structure, reference = self.structure, surrogates[LATENT]
        anchors = jnp.asarray(reference.anchors)

        def coefficients_at(vector: Array) -> Array:
            return structure.coefficients(target, structure.shared.unpack(vector))

        at, change = jax.jvp(coefficients_at, (anchors,), (structure.shared.pack(theta) - anchors,))
        expansion = Expansion(reference.pulls, reference.weights, jnp.ones(1, target.dtype))
        factor = self.precision.factor(at, expansion)
        gradient = self.precision.gradient(at + change, expansion, reference.effects)
        conditional = Conditional.of(factor, reference.effects, gradient, structure.constraints())
        return _Map(conditional, structure.coefficients(target, theta))


def _rows_of(form: SparseForm, x: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """For each chain and draw."""
    x = np.pad(x, [(0, 0), (0, 0), (-CONSTANT, 0)], constant_values=1)
    terms = coefficients[..., form.monomials] * x[..., form.columns - CONSTANT]
    places = np.arange(len(form.rows)), form.rows
    adding = sparse.csr_array((form.numbers, places), (len(form.rows), form.size))
    return np.stack([own @ adding for own in terms])

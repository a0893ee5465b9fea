"""Where to start: the user's `init=`, random points for the rest, and the choice among them."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import AnyArray, PyTree, is_traced
from jaxprob.core.host import array_module
from jaxprob.models.outline import require_mapping
from jaxprob.random import variates
from jaxprob.targets.analysis import Analysis
from jaxprob.targets.blame import no_start_error
from jaxprob.targets.coordinates import Coordinates, Surrogates
from jaxprob.targets.target import Sites, Target
from jaxprob.tracing.mapping import map_in_blocks
from jaxprob.tracing.staging import call_traced

# Usual distances come first. Then shorter ones, for models that explode away from 0, and longer
# ones, for supports that depend on the unknowns and exclude the data there.
_USUAL = 24
_RADII = np.concatenate([np.ones(_USUAL), np.geomspace(0.7, 0.01, 16), np.geomspace(1.5, 100, 24)])
NUM_CANDIDATES = len(_RADII)
_FAR = -1e7  # a log density that is thousands of standard deviations from the mass


class Starts(NamedTuple):
    """Candidates for the first point, in which the values that the user gave all hold."""

    target: Target
    given: Sites  # each for all chains, or with a leading axis of chains

    def from_noise(self, normals: AnyArray, coordinates: Coordinates | None = None) -> AnyArray:
        """From normal noise of shape (chain, NUM_CANDIDATES or more, size), in any coordinates."""
        points = _spread(normals[:, :NUM_CANDIDATES])
        return (
            call_traced(functools.partial(_impose, coordinates), self, points)
            if self.given
            else points
        )

    def are_in_other_units(self, log_densities: np.ndarray) -> bool:
        """Whether the usual candidates show that the model's numbers are nowhere near 1."""
        usual = log_densities[:, :_USUAL]
        return not self.given and bool((usual < _FAR).any() and not (usual >= _FAR).any())

    def with_prior(self, points: np.ndarray, drawn: np.ndarray) -> np.ndarray:
        """With draws from the prior, which knows the units, in place of the usual candidates."""
        usual = np.resize(drawn, points[:, :_USUAL].shape)
        return np.concatenate([usual, points[:, _USUAL:]], axis=1)

    def draw(self, key: Array, count: int) -> Array:
        """The first chain's last candidate is all but 0."""
        noise = variates.normal(key, (count, NUM_CANDIDATES, self.target.size), self.target.dtype)
        return self.from_noise(noise.at[0, -1].multiply(1e-12))


def analyse(subject: Any, init: Any, key: Array, count: int) -> tuple[Analysis, Sites]:
    """A user's target, and the values that `init=` gives to `count` chains."""
    init = values_of(init, key, count)
    analysis = Analysis.of(subject, init)
    analysis.target.require_unknowns()
    return analysis, {} if init is None else _read_init(analysis, init, count)


def values_of(init: Any, key: Array, count: int) -> Any:
    """`init` itself, or the values for `count` starts if it is the result of a fit."""
    is_fitted = hasattr(init, "_as_init")
    return init._as_init(jax.random.fold_in(key, NUM_CANDIDATES), count) if is_fitted else init


def _read_init(analysis: Analysis, init: Any, count: int) -> Sites:
    outline, values = analysis.outline, analysis.target.naming.to_sites(init)
    require_mapping(values, "init")
    outline.check_names(values, "init", "unknown", "record")
    shapes = outline.shapes("unknown")
    given = outline.checked_values({n: x for n, x in values.items() if n in shapes}, "init's value")
    for name, value in given.items():
        if value.shape not in (shapes[name], (count, *shapes[name])):
            raise ValueError(
                f"init's value of {name!r} has shape {value.shape}, but must have the site's shape,"
                f" {shapes[name]}, or one for each chain, {(count, *shapes[name])}."
            )
    return given


def _impose(coordinates: Coordinates | None, starts: Starts, points: Array) -> Array:
    target, (chains, count, _) = starts.target, points.shape

    shapes = target.outline().shapes("unknown")
    values = {
        name: jnp.broadcast_to(x, (count, chains, *shapes[name])).swapaxes(0, 1)
        for name, x in starts.given.items()
    }
    return map_in_blocks(
        lambda x: holding(coordinates, target, *x), (values, points), (chains, count)
    )


def holding(
    coordinates: Coordinates | None,
    target: Target,
    values: Sites,
    point: Array,
    surrogates: Surrogates | None = None,
) -> Array:
    """The point, moved so that some sites have these values."""
    if coordinates is None:
        return target.packing.pack(target.unconstrain(values, target.packing.unpack(point)))
    whole = jnp.pad(point, (0, coordinates.num_integrated))
    surrogates = coordinates.blank(target) if surrogates is None else surrogates
    return coordinates.impose(target, surrogates, values, whole)[: len(point)]


def search(target: Target, key: Array) -> PyTree:
    """One z at which the density and its gradient are finite. In a trace it is NaN if none is."""

    def attempt(target: Target, key: Array) -> tuple[PyTree, Array, Array]:
        candidates = _spread(jax.random.normal(key, (NUM_CANDIDATES, target.size), target.dtype))
        values, gradients = jax.lax.map(target.value_and_grad, candidates)
        best, found = choose(jnp.where(jnp.isfinite(gradients).all(-1), values, jnp.nan))
        return target.unflatten(jnp.where(found, candidates[best], jnp.nan)), found, candidates

    target.require_unknowns()
    z, found, candidates = call_traced(attempt, target, key)
    if not is_traced(found) and not found:
        raise no_start_error(target, candidates)
    return z


def _spread(noise: AnyArray) -> AnyArray:
    return noise.clip(-2, 2) * _RADII[:, None].astype(noise.dtype)


def spread_one(noise: AnyArray, number: AnyArray) -> AnyArray:
    """One candidate, by its traced number, from noise of shape (size,)."""
    radii = array_module(noise).asarray(_RADII, noise.dtype)
    return noise.clip(-2, 2) * radii[number % NUM_CANDIDATES]


def choose(log_densities: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The index of the first candidate that is not hopeless, and whether any is finite.

    Taking the best would start all chains in the same basin, and so hide other modes.
    """
    xp = array_module(log_densities)
    finite = xp.isfinite(log_densities)
    scores = xp.where(finite, log_densities, -xp.inf)
    best = scores.max(-1, keepdims=True)
    return (scores / 100 >= best / 100 - abs(best) - 10).argmax(-1), finite.any(-1)

"""Coordinates in which each site has a map of its own. u is packed as the target's own x is."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import AnyArray
from jaxprob.core.precision import full_precision
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.frames import LocationScale
from jaxprob.models.protocol import Request
from jaxprob.models.site import as_site_value
from jaxprob.models.trace import Trace, add_terms, aux_of, distributions_of
from jaxprob.targets.coordinates import Surrogates, View
from jaxprob.targets.packing import Packing
from jaxprob.targets.passes.reparam.by_hand import Recipe
from jaxprob.targets.passes.reparam.learning import estimate_direction, estimate_surrogate
from jaxprob.targets.passes.reparam.maps import (
    Angle,
    Basis,
    Elementwise,
    GradientSample,
    Placed,
)
from jaxprob.targets.target import (
    UNWEIGHTED,
    Sites,
    Target,
    Weights,
    densities,
    named,
    unconstrained,
    weighted,
)
from jaxprob.tracing.graph import Graph


class _Samples(NamedTuple):
    by_site: dict[str, GradientSample]
    context: Array


class _Run(NamedTuple):
    trace: Trace
    z: dict[str, Array]  # of every unknown
    placed: dict[str, Placed]
    log_scales: dict[str, Array]  # of z with respect to the noise, for the sites by hand


class Reparameterization(NamedTuple):
    """Which sites move, and by which maps. It holds no data, so each method takes the target."""

    maps: dict[str, Elementwise]
    # These sites are placed before the model runs, in this order. The rest are placed as it runs.
    by_hand: Mapping[str, Recipe] = {}
    graph: Graph | None = None
    context: tuple[str, ...] = ()  # small sites that stay, which the surrogate of a basis follows

    @property
    def num_integrated(self) -> int:
        return 0

    @property
    def draws_at_once(self) -> int | None:
        return None

    def packing(self, target: Target) -> Packing:
        return target.packing

    def blank(self, target: Target) -> Surrogates:
        z = target.packing.unpack(np.zeros(target.size, target.dtype))
        count, blank = sum(z[name].size for name in self.context), {}
        for name, map in self.maps.items():
            shape, dtype = self._turned(name, z[name]).shape, z[name].dtype
            blank[name] = map.blank(shape, dtype)
            if isinstance(map, Basis) and count:
                coupling, anchor = np.zeros((*shape, count), dtype), np.zeros(count, dtype)
                blank[name] = blank[name]._replace(coupling=coupling, anchor=anchor)
        return blank

    def log_density(
        self, target: Target, surrogates: Surrogates, u: Array, weights: Weights = UNWEIGHTED
    ) -> Array:
        def score(target: Target, point: tuple[Surrogates, Array]) -> dict[str, Array]:
            run = self._run(target, point[0], target.packing.unpack(point[1]))
            families, inside = distributions_of(run.trace), dict.fromkeys(self._inside)
            trace = target.shortened(run.trace, run.z)
            others = {name: entry for name, entry in trace.items() if name not in inside}
            z = {name: x for name, x in run.z.items() if name not in inside}
            return {
                **weighted(densities(others, z), weights),
                **named("log determinant", aux_of(others)),
                **{n: self.maps[n].log_prob(families[n], run.placed[n].noise) for n in inside},
                **named("map", {name: x.log_det for name, x in run.placed.items()}),
                **named("scale", run.log_scales),
            }

        return add_terms(target.summed(score, (surrogates, u))).astype(u.dtype)

    @full_precision()
    def view(
        self, target: Target, surrogates: Surrogates, other: Surrogates, u: Array, gradient: Array
    ) -> View:
        sites, gradients = target.packing.unpack(u), target.packing.unpack(gradient)
        run, other = self._run(target, surrogates, sites), self._given(other, sites)
        families, samples, moved = distributions_of(run.trace), {}, {}
        log_dets = [*run.log_scales.values()]
        for name, placed in run.placed.items():
            map, (frame, noise, log_det) = self.maps[name], placed
            log_dets += (
                [log_det] if name in self.by_hand else [log_det, map.log_scale(frame, noise)]
            )
            score = _score(map, families[name], self._turned(name, noise))
            slopes = (self._turned(name, x) for x in (gradients[name], score))
            samples[name] = map.sight(placed, surrogates[name], *slopes)
            moved[name] = self._turned(name, map.locate(frame, other[name], noise))
        position, log_det = target.packing.pack(run.z), add_terms(log_dets).astype(u.dtype)
        seen = _Samples(samples, self._context(sites))
        return View(position, log_det, seen, target.packing.pack(sites | moved))

    def estimate(self, samples: _Samples, used: AnyArray, previous: Surrogates) -> Surrogates:
        found = {}
        for name, map in self.maps.items():
            estimate = estimate_direction if isinstance(map, Angle) else estimate_surrogate
            found[name] = estimate(samples.by_site[name], samples.context, used, previous[name])
        return found

    def locate(self, target: Target, surrogates: Surrogates, position: Array) -> Array:
        trace = target.run(target.packing.unpack(position))
        values = {name: trace[name].value for name in target.packing.names}
        return self.impose(target, surrogates, values, position)

    @full_precision()
    def impose(self, target: Target, surrogates: Surrogates, values: Sites, u: Array) -> Array:
        def choose(request: Request) -> tuple[Array, tuple[Array, Array]]:
            """With its z, and its u."""
            d, value, (u, own) = request.distribution, request.given.value, request.given.z
            z = u if value is None else unconstrained(d, value)
            if own is None:
                return d.support.bijector().forward(z) if value is None else as_site_value(
                    value, d
                ), (z, z)
            map = self.maps[request.name]
            if value is not None:
                frame, noise = map.noise_of(map.frame(d), z)
                return as_site_value(value, d), (z, map.locate(frame, own, noise))
            frame, noise, _ = map.place(map.frame(d), own, u)
            return map.value(d, frame, noise), (map.effect(frame, noise), u)

        sites, inside = target.packing.unpack(u), self._inside
        surrogates = self._given(surrogates, sites)
        told = {
            name: (x, surrogates[name] if name in inside else None) for name, x in sites.items()
        }
        found = aux_of(target.at(values).run_with(choose, told, values))
        z, point = ({name: pair[i] for name, pair in found.items()} for i in (0, 1))
        for name in self.by_hand:
            own, frame = self._frames(target, name, z)
            noise = (self._turned(name, z[name]) - own.loc) / own.scale
            point[name] = self._turned(name, self.maps[name].locate(frame, surrogates[name], noise))
        return target.packing.pack(point)

    @property
    def _inside(self) -> list[str]:
        return [name for name in self.maps if name not in self.by_hand]

    def _run(self, target: Target, surrogates: Surrogates, u: Sites) -> _Run:
        z, placed, log_scales, inside = dict(u), {}, {}, self._inside
        surrogates = self._given(surrogates, u)
        for name in self.by_hand:
            own, frame = self._frames(target, name, z)
            placed[name] = self.maps[name].place(
                frame, surrogates[name], self._turned(name, u[name])
            )
            z[name] = self._turned(name, own.loc + own.scale * placed[name].noise).astype(
                u[name].dtype
            )
            log_scales[name] = jnp.log(jnp.abs(own.scale))

        def choose(request: Request) -> tuple[Array, Array | tuple[Placed, Array]]:
            d = request.distribution
            if request.name not in inside:
                return d.support.bijector().forward_and_log_det(request.given.z)
            map = self.maps[request.name]
            frame, noise, log_det = map.place(map.frame(d), *request.given.z)
            found = Placed(map.aligned(frame, noise), noise, log_det)
            return map.value(d, frame, noise), (found, map.effect(frame, noise))

        trace = target.run_with(
            choose, z=z | {name: (surrogates[name], u[name]) for name in inside}
        )
        aux = aux_of(trace)
        for name in inside:
            placed[name], z[name] = aux[name]
        return _Run(trace, z, placed, log_scales)

    def _frames(self, target: Target, name: str, z: Sites) -> tuple[LocationScale, LocationScale]:
        assert self.graph is not None
        return self.by_hand[name].read(self.graph, target.data, z, z[name].shape)

    def _turned(self, name: str, z: Array) -> Array:
        return self.by_hand[name].turned(z) if name in self.by_hand else z

    def _context(self, u: Sites) -> Array:
        return jnp.concatenate([jnp.zeros(0), *(u[name].ravel() for name in self.context)])

    def _given(self, surrogates: Surrogates, u: Sites) -> Surrogates:
        context = self._context(u)
        return {name: own.given(context) for name, own in surrogates.items()}


def _score(map: Elementwise, d: Distribution, noise: Array) -> Array:
    return jax.grad(lambda noise: map.log_prob(d, noise).sum())(noise)

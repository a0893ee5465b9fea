"""Effects that belong to one row, or to one group of rows, integrated out by quadrature.

Each unit's effects are apart from every other's, so all units take their Newton steps and visit
their nodes together, and one run of the model serves them all.
"""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import PyTree, Shape
from jaxprob.core.pytree import Pytree, static
from jaxprob.distributions.edges import keep_inside
from jaxprob.models.model import Model
from jaxprob.models.protocol import Request
from jaxprob.models.site import as_site_value
from jaxprob.models.trace import Trace, Variable
from jaxprob.special import triangular
from jaxprob.special.logs import LOG_SQRT_2PI

MOST_DIMENSIONS = 5  # of one unit's effects
_MOST_NODES, _MOST_STEPS, _SETTLED = 400, 100, 1e-3

Scores = dict[str, Array]  # by observed site, with the rows on the first axis
Score = Callable[[Trace], Scores]


class Effect(Pytree):
    """The part of one site that is integrated out."""

    places: Array  # for each unit, its place along the axis, or the axis's length if it has none
    axis: int = static()
    shape: Shape = static()  # of the site on unconstrained space

    @property
    def size(self) -> int:
        return math.prod(self.shape) // self.shape[self.axis]

    def spread(self, by_unit: Array) -> Array:
        rest = self.shape[: self.axis] + self.shape[self.axis + 1 :]
        full = jnp.zeros((self.shape[self.axis], *rest), by_unit.dtype)
        full = full.at[self.places].set(by_unit.reshape(-1, *rest), mode="drop")
        return jnp.moveaxis(full, 0, self.axis)

    def is_integrated(self, ndim: int) -> Array:
        flags = jnp.zeros(self.shape[self.axis], bool).at[self.places].set(True, mode="drop")
        return flags.reshape(-1, *[1] * (ndim - self.axis - 1))

    def by_unit(self, terms: Array, z: Array) -> Array:
        """A unit that has no place gets a standard normal, which integrates to 1."""
        totals = jnp.moveaxis(terms, self.axis, 0).reshape(self.shape[self.axis], -1).sum(1)
        stand_in = -(z**2 / 2 + LOG_SQRT_2PI).sum(1)
        return jnp.where(self.places < len(totals), totals.take(self.places, mode="clip"), stand_in)


class _Peak(NamedTuple):
    """Of each unit's integrand."""

    z: Array
    height: Array
    slope: Array
    curvature: Array


class Effects(Pytree):
    sites: dict[str, Effect]
    units: Array  # the unit of each row

    def given_the_rest(self, model: Model, values: Mapping[str, Array], score: Score) -> Scores:
        """For units that are rows: each datum's log density, given any others of its row."""

        def at(z: Array) -> tuple[Array, Scores]:
            joint, scores = self._joint(model, values, score, z)
            others = {
                n: jnp.nan_to_num(_by_row(joint, x) - x, False, -np.inf, -np.inf, -np.inf)
                for n, x in scores.items()
            }
            return joint, others

        joint, others = self._integral(at, model, values, score)
        if sum(x.size for x in others.values()) == joint.size:  # the prior's integral is known
            return {name: joint.reshape(x.shape) for name, x in others.items()}
        return {name: _by_row(joint, x) - x for name, x in others.items()}

    def by_unit(self, model: Model, values: Mapping[str, Array], score: Score) -> Array:
        """The log density of all the data of each unit."""
        return self._integral(
            lambda z: self._joint(model, values, score, z)[0], model, values, score
        )

    def _integral(
        self, f: Callable[[Array], PyTree], model: Model, values: Mapping[str, Array], score: Score
    ) -> PyTree:
        """The logarithm of the integral of exp(f), on nodes around each unit's peak."""
        fixed = jax.lax.stop_gradient((model, values))
        count, size = (
            len(next(iter(self.sites.values())).places),
            sum(x.size for x in self.sites.values()),
        )
        dtype = jnp.result_type(float, *(values[name] for name in self.sites))
        peak = _climb(lambda z: self._joint(*fixed, score, z)[0], jnp.zeros((count, size), dtype))
        root = triangular.cholesky(peak.curvature)
        root = jnp.where(
            jnp.isfinite(root).all((1, 2), keepdims=True), root, jnp.eye(size, dtype=dtype)
        )
        log_volume = -triangular.log_det_lower(root)

        def add(total: PyTree, node: PyTree) -> tuple[PyTree, None]:
            offset, log_weight = node
            moves = triangular.solve(
                root, jnp.broadcast_to(offset[:, None], (count, size, 1)), True
            )
            found = jax.tree.map(
                lambda x: jnp.where(x == x, x, -jnp.inf), f(peak.z + moves[..., 0])
            )
            return jax.tree.map(lambda a, b: jnp.logaddexp(a, b + log_weight), total, found), None

        nothing = jax.tree.map(
            lambda x: jnp.full(x.shape, -jnp.inf, x.dtype), jax.eval_shape(f, peak.z)
        )
        total, _ = jax.lax.scan(add, nothing, tuple(x.astype(dtype) for x in _nodes(size)))
        log_volume = jnp.where(jnp.isnan(peak.height), jnp.nan, log_volume)
        return jax.tree.map(lambda x: x + _by_row(log_volume, x), total)

    def _joint(
        self, model: Model, values: Mapping[str, Array], score: Score, z: Array
    ) -> tuple[Array, Scores]:
        """Each unit's log density of its data and its effects, whose unconstrained values are z."""
        ends = itertools.accumulate(effect.size for effect in self.sites.values())
        parts = dict(zip(self.sites, jnp.split(z, list(ends)[:-1], 1), strict=True))

        def choose(request: Request) -> tuple[Array, Array | None]:
            d, value = (
                request.distribution,
                as_site_value(request.given.value, request.distribution),
            )
            if (effect := self.sites.get(request.name)) is None:
                return value, None
            own, log_det = d.support.bijector().forward_and_log_det(
                effect.spread(parts[request.name])
            )
            log_det = jnp.broadcast_to(log_det, value.shape[: value.ndim - d.support.event_ndim])
            return jnp.where(effect.is_integrated(value.ndim), keep_inside(d, own), value), log_det

        trace = model._run(choose, values)
        scores, joint = score(trace), jnp.zeros(len(z), z.dtype)
        for name, effect in self.sites.items():
            entry = trace[name]
            assert isinstance(entry, Variable)
            prior = entry.log_prob()
            log_det = entry.aux.reshape(*prior.shape, -1).sum(-1)
            joint += effect.by_unit(prior + log_det, parts[name])
        for x in scores.values():
            joint += jax.ops.segment_sum(x.reshape(len(x), -1).sum(1), self.units, len(z))
        return joint, scores


def _by_row(totals: Array, like: Array) -> Array:
    return totals.reshape(-1, *[1] * (like.ndim - 1))


def _climb(f: Callable[[Array], Array], start: Array) -> _Peak:
    """Levenberg and Marquardt's method, for each unit by itself."""
    identity = jnp.eye(start.shape[1], dtype=start.dtype)

    def survey(z: Array) -> _Peak:
        def slope_at(z: Array) -> tuple[Array, Array]:
            heights, pull_back = jax.vjp(f, z)
            return pull_back(jnp.ones_like(heights))[0], heights

        slope, bend, height = jax.linearize(slope_at, z, has_aux=True)
        curvature = -jax.vmap(lambda way: bend(jnp.broadcast_to(way, z.shape)), out_axes=1)(
            identity
        )
        return _Peak(z, height, slope, curvature)

    def step(state: tuple[_Peak, Array, Array, Array]) -> tuple[_Peak, Array, Array, Array]:
        peak, damping, _, count = state
        scales = abs(peak.curvature.diagonal(0, 1, 2)) + abs(peak.slope) + 1e-12
        root = triangular.cholesky(
            peak.curvature + (damping[:, None] * scales)[..., None] * identity
        )
        white = triangular.solve(root, peak.slope[..., None])
        move = triangular.solve(root, white, True)[..., 0]
        tried = survey(peak.z + jnp.nan_to_num(move))
        is_better = (tried.height > peak.height) & jnp.isfinite(tried.curvature).all((1, 2))
        is_settled = ((white**2).sum((1, 2)) < _SETTLED) | (damping > 1e9)
        peak = jax.tree.map(lambda a, b: jnp.where(_by_row(is_better, a), a, b), tried, peak)
        damping = jnp.where(is_better, damping / 8, jnp.maximum(damping * 8, 0.01))
        return peak, damping, is_settled.all(), count + 1

    state = survey(start), jnp.zeros(len(start), start.dtype), jnp.array(False), jnp.array(0)
    return jax.lax.while_loop(lambda s: ~s[2] & (s[3] < _MOST_STEPS), step, state)[0]


def _nodes(size: int) -> tuple[np.ndarray, np.ndarray]:
    """In units of the peak's width, with their log weights."""
    if size == 1:  # a trapezoid rule that reaches 45 widths out, for heavy tails and second peaks
        steps, spacing = np.linspace(-4.5, 4.5, 65, retstep=True)
        return np.sinh(steps)[:, None], np.log(np.cosh(steps) * spacing)
    points, weights = np.polynomial.hermite_e.hermegauss(min(int(_MOST_NODES ** (1 / size)), 13))
    grid = np.array(list(itertools.product(range(len(points)), repeat=size)))
    return points[grid], (np.log(weights) + points**2 / 2)[grid].sum(1)

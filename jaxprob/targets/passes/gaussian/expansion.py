"""A quadratic stand-in for the likelihood, which warm-up learns on the host.

A row's slope and weight are read from l's gradient at the predictor's mean +- its standard
deviation. That is two-point Gauss-Hermite quadrature of their posterior means, and it serves for
kinks too.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.targets.coordinates import Reference
from jaxprob.targets.passes.gaussian.likelihood import Likelihood, parameters_of
from jaxprob.targets.passes.gaussian.structure import Structure
from jaxprob.targets.target import Target
from jaxprob.tracing.staging import Program, call_staged, stage

_WIDEST, _HALVINGS = 20.0, 24  # of the search for a row's peak, in arcsinh of its predictor
_FIRST_SPREAD, _LEAST_SPREAD = 0.5, 1e-3
_MOST_FOLLOWED = 4  # elements of theta
_REACH = 3  # standard deviations, beyond which the stand-in follows one of them no further


class Expander(NamedTuple):
    structure: Structure
    gradient: Program  # of l, from theta and the predictors
    followed: np.ndarray  # the elements of theta, such as a dispersion, that l reads for itself

    @classmethod
    def of(cls, structure: Structure, target: Target) -> Self:
        def gradient(theta: Array, predictors: Array) -> Array:
            return Likelihood(structure, target, structure.shared.unpack(theta)).gradient(
                predictors
            )

        sizes = structure.shared.size, structure.predictors.size
        program = stage(gradient, *(jax.ShapeDtypeStruct((n,), target.dtype) for n in sizes))
        places = structure.shared.places()
        followed = np.array(
            [n for name in parameters_of(structure) for n in places[name].flat], int
        )
        return cls(
            structure, program, followed if len(followed) <= _MOST_FOLLOWED else followed[:0]
        )

    def first(self) -> Reference:
        """Around each row's own peak, as a generalised linear model starts."""
        theta, peaks = np.zeros(self.structure.shared.size), self._peaks()
        spreads = np.full(len(peaks), _FIRST_SPREAD)
        return self.around(np.zeros(self.structure.size), theta, theta + 1, peaks, spreads)

    def around(
        self,
        effects: np.ndarray,
        theta: np.ndarray,
        theta_spreads: np.ndarray,
        predictors: np.ndarray,
        spreads: np.ndarray,
    ) -> Reference:
        spreads, steps = spreads.clip(_LEAST_SPREAD), theta_spreads.clip(_LEAST_SPREAD)
        slope, weight = self._expand(theta, predictors, spreads)
        slopes, weights, most = [slope], [weight], weight / max(len(self.followed), 1)
        for place in self.followed:
            step = steps * (np.arange(len(theta)) == place)
            above, below = (self._expand(theta + x * step, predictors, spreads) for x in (1, -1))
            slope, weight = _REACH * (above - below) / 2
            slopes, weights = [*slopes, slope], [*weights, weight.clip(-most, most)]
        pulls = np.array(slopes) + np.array(weights) * predictors
        anchors, reaches = theta[self.followed], _REACH * steps[self.followed]
        return Reference(effects, pulls, np.array(weights), anchors, reaches)

    def mixture(self, reference: Reference, theta: Array) -> Array:
        """How much of each row of the pulls and the weights holds. No weight can turn negative."""
        moves = jnp.tanh((theta[self.followed] - reference.anchors) / reference.reaches)
        return jnp.pad(moves, (1, 0), constant_values=1)

    def are_separate(self, rows: np.ndarray) -> bool:
        """Whether the slope of each of these rows ignores the predictors of the others."""
        random, theta = np.random.default_rng(0), np.full(self.structure.shared.size, 0.1)
        start = self._peaks() + random.uniform(0.1, 0.3, len(rows))
        before = self._slopes(theta, start)
        for moves in (random.random((8, len(rows))) < 0.5) & rows:
            after, stays = self._slopes(theta, start + moves / 2), rows & ~moves
            if not np.array_equal(before[stays], after[stays], equal_nan=True):
                return False
        return True

    def rows_by_node(self) -> list[np.ndarray]:
        sizes = [node.size for node in self.structure.predictor_nodes]
        return [np.repeat(np.arange(len(sizes)), sizes) == number for number in range(len(sizes))]

    def _expand(self, theta: np.ndarray, centre: np.ndarray, spreads: np.ndarray) -> np.ndarray:
        """The slopes and the weights. Each array of predictors moves while the others stay."""
        found = np.zeros((2, len(centre)))
        for rows in self.rows_by_node():
            above, below = (self._slopes(theta, centre + x * rows * spreads) for x in (1, -1))
            weight = ((below - above) / (2 * spreads)).clip(0)
            found[:, rows] = np.stack([(above + below) / 2, weight])[:, rows]
        return np.where(np.isfinite(found).all(0), found, 0)

    def _peaks(self) -> np.ndarray:
        """By bisection. A row whose likelihood only rises or only falls gets 0."""
        count, theta = self.structure.predictors.size, np.zeros(self.structure.shared.size)
        ends, slopes = np.outer([-_WIDEST, _WIDEST], np.ones(count)), np.full((2, count), np.nan)
        for _ in range(_HALVINGS if count else 0):
            slope = self._slopes(theta, np.sinh(middle := ends.mean(0)))
            rises = np.where(np.isnan(slope), middle < 0, slope > 0)
            is_replaced = np.stack([rises, ~rises])
            ends, slopes = np.where(is_replaced, middle, ends), np.where(is_replaced, slope, slopes)
        return np.where((slopes[0] > 0) & (slopes[1] < 0), np.sinh(ends.mean(0)), 0)

    def _slopes(self, theta: np.ndarray, predictors: np.ndarray) -> np.ndarray:
        dtype = self.structure.effects.dtype
        with jax.core.eval_context():  # for a saved run that goes on under jit
            found = call_staged(self.gradient, theta.astype(dtype), predictors.astype(dtype))
            return np.asarray(found, float)

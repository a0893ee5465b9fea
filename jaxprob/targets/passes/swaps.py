"""Metropolis moves in which two coefficients of a sparse regression change places.

Under a prior such as the horseshoe, a few coefficients are large. A gradient hardly ever hands the
part of one to another whose column is nearly the same, since all that lies between is unlikely.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.core.host import select
from jaxprob.core.precision import full_precision
from jaxprob.targets.coordinates import Surrogates
from jaxprob.targets.passes.reparam.reparameterization import Reparameterization
from jaxprob.targets.target import Sites, Target
from jaxprob.tracing.graph import Graph, Node
from jaxprob.tracing.linearity import Linearity
from jaxprob.tracing.sparse_forms import TooManyTerms

PROPOSALS = 32  # before each transition
UNIFORMS = PROPOSALS, 3  # for the two coefficients, and for the decision
_FEWEST_COLUMNS = 32
_SHARPNESS = 16  # the power of a correlation. The likelihood forgives only the closest columns


class _State(NamedTuple):
    z: Sites
    log_density: Array
    shares: Array  # of each coefficient, in their sum of squares


class Swaps(NamedTuple):
    """For `matrix @ coefficients` with at least as many columns as rows."""

    coordinates: Reparameterization
    graph: Graph
    matrix: Node
    column_axis: int
    coefficients: Node
    sites: tuple[str, ...]  # with an element for each column: the coefficients and their scales
    signed: tuple[str, ...]  # those of them in which the coefficients are linear

    @classmethod
    def of(cls, target: Target, coordinates: Reparameterization) -> "Swaps | None":
        """None unless the coefficients have scales of their own."""
        if (graph := coordinates.graph) is None or target.summation is not None:
            return None
        for step in (x for x in graph.steps if x.name == "dot_general"):
            side = int(step.inputs[0].is_followed)
            matrix, vector = step.inputs[side], step.inputs[1 - side]
            summed, _ = step.equation.params["dimension_numbers"]
            is_regression = len(matrix.shape) == 2 and len(vector.shape) == len(summed[0]) == 1
            if matrix.is_followed or not is_regression or not matrix.is_real:
                continue
            if vector.size < max(_FEWEST_COLUMNS, *matrix.shape):
                continue
            shapes = target.packing.shapes_by_site
            sites = tuple(name for name in shapes if shapes[name] == vector.shape)
            signed = tuple(name for name in sites if _is_linear(graph, vector, name))
            if signed and len(sites) > 1:
                return cls(coordinates, graph, matrix, summed[side][0], vector, sites, signed)
        return None

    @full_precision()
    def move(self, target: Target, surrogates: Surrogates, u: Array, uniforms: Array) -> Array:
        """The sampler's next u. The proposals are made and judged in the model's own terms."""
        columns = self._unit_columns(target)

        def propose(state: _State, uniforms: Array) -> tuple[_State, None]:
            first = _pick(state.shares, uniforms[0])
            forward = _partners(columns, first)
            second = _pick(forward, uniforms[1])
            backward = _partners(columns, second)
            sign = jnp.where(columns[first] @ columns[second] < 0, -1, 1)
            proposed = self._state(target, self._swapped(state.z, first, second, sign))
            back = proposed.shares[second] * backward[first]
            forth = state.shares[first] * forward[second]
            log_ratio = proposed.log_density - state.log_density + jnp.log(back / forth)
            accepts = jnp.isfinite(log_ratio) & (jnp.log(uniforms[2]) < log_ratio)
            return select(accepts, proposed, state), None

        position = self.coordinates.view(target, surrogates, surrogates, u, u).position
        end, _ = jax.lax.scan(
            propose, self._state(target, target.packing.unpack(position)), uniforms
        )
        moved = target.packing.pack(end.z)
        located = self.coordinates.locate(target, surrogates, moved)
        return jnp.where((moved != position).any() & jnp.isfinite(located).all(), located, u)

    def _state(self, target: Target, z: Sites) -> _State:
        (coefficients,) = self.graph.evaluate([self.coefficients], target.data, z)
        squares = coefficients**2
        return _State(z, target.total(z), squares / squares.sum())

    def _swapped(self, z: Sites, first: Array, second: Array, sign: Array) -> Sites:
        def swap(name: str) -> Array:
            pair = jnp.stack([first, second])
            return z[name].at[pair].set(z[name][pair[::-1]] * (sign if name in self.signed else 1))

        return {**z, **{name: swap(name) for name in self.sites}}

    def _unit_columns(self, target: Target) -> Array:
        """Each as a row, so that their products are correlations. A constant one is 0."""
        (matrix,) = self.graph.evaluate([self.matrix], target.data, {})
        columns = jnp.moveaxis(jnp.where(jnp.isfinite(matrix), matrix, 0), self.column_axis, 0)
        centred = columns - columns.mean(1, keepdims=True)
        lengths = jnp.linalg.norm(centred, axis=1, keepdims=True)
        return centred / jnp.where(lengths > 0, lengths, 1)


def _is_linear(graph: Graph, node: Node, site: str) -> bool:
    linearity = Linearity(graph, [graph.followed[site]])
    try:
        linearity.follow([node])
    except TooManyTerms:
        return False
    return node in linearity.forms


def _partners(columns: Array, number: Array) -> Array:
    """The probability that each other column is proposed for this one."""
    weights = ((columns @ columns[number]) ** _SHARPNESS).at[number].set(0)
    return weights / weights.sum()


def _pick(probabilities: Array, uniform: Array) -> Array:
    below = probabilities.cumsum() < uniform
    return jnp.minimum(below.sum(), len(probabilities) - 1)

"""Find the effects that a model writes as `loc + scale * z`, or as `loc + L @ z`.

What is found only shapes a change of variables for z, so a wrong guess is never a wrong answer.
"""

from collections.abc import Hashable, Sequence, Set
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.extend.core import JaxprEqn

from jaxprob.core.arrays import Shape
from jaxprob.distributions.frames import LocationScale
from jaxprob.targets.passes.reparam.maps import LARGEST_CORRELATED
from jaxprob.tracing.graph import Graph, Value, primitives_in, shape_of

_COPIES = "convert_element_type", "copy"
# These are linear, so a scalar factor after them is one on each element before them.
_LINEAR = "broadcast_in_dim", "cumsum", "dot_general", "gather", "reshape", "squeeze", "transpose"


class Recipe(NamedTuple):
    """Where the parts of an effect are in the model's graph."""

    prior: Sequence[Value]  # z's own location and scale
    scale: Value
    effect: Value
    loc: Value | None = None
    matrix_axis: int | None = None  # if the scale is a matrix, that of its axes which meets z
    z_axis: int = -1  # and that of z which meets it

    def read(
        self, graph: Graph, inputs: Sequence[Array], shape: Shape
    ) -> tuple[LocationScale, LocationScale]:
        """The frames of z and of the effect, for the noise in `turned(z)`."""
        parts = [*self.prior, self.scale, *([] if self.loc is None else [self.loc])]
        # The model may discard an element that is not finite, such as one of a missing row.
        found = (jnp.where(jnp.isfinite(x), x, 0) for x in graph.evaluate(parts, inputs))
        own_loc, own_scale, scale, *added = found
        own = LocationScale(
            *(self.turned(jnp.broadcast_to(x, shape)) for x in (own_loc, own_scale))
        )
        if self.matrix_axis is None:
            return own, LocationScale(sum(added, scale * own_loc), scale * own_scale)
        lower = jnp.tril(scale.swapaxes(self.matrix_axis, -1))
        return own, LocationScale(sum(added, own.loc @ lower.T), lower * own.scale[..., None, :])

    def turned(self, z: Array) -> Array:
        """With the axis that meets the matrix last. It is its own inverse."""
        return z.swapaxes(self.z_axis, -1)


class Search(NamedTuple):
    """For the recipe of one site."""

    graph: Graph
    z: Value
    prior: Sequence[Value]
    usable: Set[Hashable]  # the sites on which its parts may depend
    matrices: Set[Hashable]  # the sites that are constrained matrices, such as Cholesky factors

    def follow(self, x: Value, is_z: bool = True) -> Recipe | None:
        """From x, which is linear in z, to its first product with something unknown."""
        for equation in self.graph.users(x):
            name, others = equation.primitive.name, [v for v in equation.invars if v is not x]
            sources, found = self.graph.sources(*others), None
            if not sources and name in (*_COPIES, *_LINEAR):
                found = self.follow(equation.outvars[0], is_z and name in _COPIES)
            elif sources and sources <= self.usable and name == "mul":
                found = self._scaled(equation.outvars[0], others[0], is_z)
            elif sources and sources <= self.usable and name == "dot_general":
                found = self._correlated(equation, x)
            if found:
                return found
        return None

    def _scaled(self, product: Value, scale: Value, is_z: bool) -> Recipe | None:
        if is_z and shape_of(product) == shape_of(self.z):
            return Recipe(self.prior, scale, *self._sum_with(product))
        scale = self.graph.before(scale, "broadcast_in_dim")
        return None if shape_of(scale) else Recipe(self.prior, scale, product)

    def _correlated(self, equation: JaxprEqn, x: Value) -> Recipe | None:
        side, rank = equation.invars.index(x), len(shape_of(self.z))
        matrix, (product,) = equation.invars[1 - side], equation.outvars
        summed, batched = equation.params["dimension_numbers"]
        is_plain = rank <= 2 and len(summed[0]) == 1 and not batched[0]
        if not (
            is_plain and self.graph.before(x, "transpose") is self.z and self._is_factor(matrix)
        ):
            return None
        (axis,), (matrix_axis,) = summed[side], summed[1 - side]
        is_last = side == 0 or rank == 1  # the product's axis that the matrix made
        effect, loc = self._sum_with(product) if is_last else (product, None)
        return Recipe(
            self.prior, matrix, effect, loc, matrix_axis, axis if x is self.z else 1 - axis
        )

    def _is_factor(self, matrix: Value) -> bool:
        """Any other matrix is not triangular, so the map would be no picture of it."""
        shape, made_by = shape_of(matrix), primitives_in(self.graph.needed_for(matrix))
        is_square = len(shape) == 2 and shape[0] == shape[1] <= LARGEST_CORRELATED
        return is_square and bool(
            self.graph.sources(matrix) & self.matrices or "cholesky" in made_by
        )

    def _sum_with(self, product: Value) -> tuple[Value, Value | None]:
        """The effect, and the location that was added to the product, if any was."""
        for equation in self.graph.users(product):
            others = [v for v in equation.invars if v is not product]
            if equation.primitive.name != "add" or not others:
                continue
            (effect,), (loc,) = equation.outvars, others
            if shape_of(effect) == shape_of(product) and self.graph.sources(loc) <= self.usable:
                return effect, loc
        return product, None

"""Find the effects that a model writes as `loc + scale * z`, or as `loc + L @ z`.

What is found only shapes a change of variables for z, so a wrong guess is never a wrong answer.
"""

from collections.abc import Hashable, Mapping, Sequence, Set
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxprob.core.arrays import PyTree, Shape
from jaxprob.distributions.frames import LocationScale
from jaxprob.targets.passes.reparam.maps import LARGEST_CORRELATED
from jaxprob.tracing.graph import Graph, Node, Step, sources_of
from jaxprob.tracing.jaxprs import equations_in
from jaxprob.tracing.primitives import COPIES

# These are linear, so a scalar factor after them is one on each element before them.
_LINEAR = "broadcast_in_dim", "cumsum", "dot_general", "gather", "reshape", "squeeze", "transpose"


class Recipe(NamedTuple):
    """Where the parts of an effect are in the model's graph."""

    prior: Sequence[Node]  # z's own location and scale
    scale: Node
    effect: Node
    loc: Node | None = None
    matrix_axis: int | None = None  # if the scale is a matrix, that of its axes which meets z
    z_axis: int = -1  # and that of z which meets it

    def read(
        self, graph: Graph, given: PyTree, point: Mapping[str, Array], shape: Shape
    ) -> tuple[LocationScale, LocationScale]:
        """The frames of z and of the effect, for the noise in `turned(z)`."""
        parts = [*self.prior, self.scale, *([] if self.loc is None else [self.loc])]
        # The model may discard an element that is not finite, such as one of a missing row.
        found = (jnp.where(jnp.isfinite(x), x, 0) for x in graph.evaluate(parts, given, point))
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
    z: Node
    prior: Sequence[Node]
    usable: Set[Hashable]  # the sites on which its parts may depend
    matrices: Set[Hashable]  # the sites that are constrained matrices, such as Cholesky factors

    def follow(self, x: Node, is_z: bool = True) -> Recipe | None:
        """From x, which is linear in z, to its first product with something unknown."""
        for step in self.graph.users(x):
            name, others = step.name, [v for v in step.inputs if v is not x]
            sources, found = sources_of(others), None
            if not sources and name in (*COPIES, *_LINEAR):
                found = self.follow(step.outputs[0], is_z and name in COPIES)
            elif sources and sources <= self.usable and name == "mul":
                found = self._scaled(step.outputs[0], others[0], is_z)
            elif sources and sources <= self.usable and name == "dot_general":
                found = self._correlated(step, x)
            if found:
                return found
        return None

    def _scaled(self, product: Node, scale: Node, is_z: bool) -> Recipe | None:
        if is_z and product.shape == self.z.shape:
            return Recipe(self.prior, scale, *self._sum_with(product))
        scale = scale.before("broadcast_in_dim")
        return None if scale.shape else Recipe(self.prior, scale, product)

    def _correlated(self, step: Step, x: Node) -> Recipe | None:
        side, rank = step.inputs.index(x), len(self.z.shape)
        matrix, (product,) = step.inputs[1 - side], step.outputs
        summed, batched = step.equation.params["dimension_numbers"]
        is_plain = rank <= 2 and len(summed[0]) == 1 and not batched[0]
        if not (is_plain and x.before("transpose") is self.z and self._is_factor(matrix)):
            return None
        (axis,), (matrix_axis,) = summed[side], summed[1 - side]
        is_last = side == 0 or rank == 1  # the product's axis that the matrix made
        effect, loc = self._sum_with(product) if is_last else (product, None)
        return Recipe(
            self.prior, matrix, effect, loc, matrix_axis, axis if x is self.z else 1 - axis
        )

    def _is_factor(self, matrix: Node) -> bool:
        """Any other matrix is not triangular, so the map would be no picture of it."""
        shape, steps = matrix.shape, self.graph.needed_for([matrix])
        made_by = {x.primitive.name for x in equations_in(step.equation for step in steps)}
        is_square = len(shape) == 2 and shape[0] == shape[1] <= LARGEST_CORRELATED
        return is_square and bool(matrix.sources & self.matrices or "cholesky" in made_by)

    def _sum_with(self, product: Node) -> tuple[Node, Node | None]:
        """The effect, and the location that was added to the product, if any was."""
        for step in self.graph.users(product):
            others = [v for v in step.inputs if v is not product]
            if step.name != "add" or not others:
                continue
            (effect,), (loc,) = step.outputs, others
            if effect.shape == product.shape and loc.sources <= self.usable:
                return effect, loc
        return product, None

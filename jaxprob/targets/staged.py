"""A density whose gradient has been traced, for a compiled loop."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import numpy as np
from jax import Array

from jaxprob.core.arrays import PyTree
from jaxprob.core.packed import Packed
from jaxprob.targets.analysis import Analysis
from jaxprob.targets.coordinates import Coordinates
from jaxprob.targets.density import Density
from jaxprob.targets.passes.swaps import UNIFORMS
from jaxprob.targets.prepare import Passes, prepare
from jaxprob.targets.target import Target
from jaxprob.tracing import cost
from jaxprob.tracing.staging import Program, stage

# From a flat position to the log density and its gradient.
Evaluate = Callable[[Array], tuple[Array, Array]]
# From a position and uniform numbers to another position. It keeps the density.
Jump = Callable[[Array, Array], Array]


class Gradient(NamedTuple):
    """A pytree whose leaves are the data, so that other numbers compile nothing new."""

    program: Program
    target: Target
    statistics: PyTree = None
    swaps: Program | None = None

    @classmethod
    def of(cls, density: Density, tempered: bool = False) -> Self:
        def evaluate(
            target: Target, arrays: PyTree, packed: Packed | None, temperature: Array, u: Array
        ) -> tuple[Array, Array]:
            statistics = density.statistics and density.statistics._replace(arrays=arrays)
            given = density._replace(target=target, statistics=statistics)
            return given.value_and_grad(u, None if packed is None else packed.open(), temperature)

        target, blank = density.target, density.blank()
        arrays = density.statistics and density.statistics.arrays
        temperature = jax.ShapeDtypeStruct((), target.dtype) if tempered else None
        position = jax.ShapeDtypeStruct((density.size,), target.dtype)
        example = target, arrays, blank and Packed.of(blank), temperature, position
        swaps = None if tempered else _staged_swaps(density)
        return cls(stage(target.compact(evaluate), *example), target, arrays, swaps)

    def given(self, surrogates: Packed | None = None, temperature: Array | None = None) -> Evaluate:
        """Compute the terms that do not depend on the position. Call it outside any loop."""
        return self.program.given(self.target, self.statistics, surrogates, temperature)

    def jump(self, surrogates: Packed | None) -> Jump | None:
        return None if self.swaps is None else self.swaps.given(self.target, surrogates)


def _staged_swaps(density: Density) -> Program | None:
    if (swaps := density.swaps) is None:
        return None

    def move(target: Target, packed: Packed, u: Array, uniforms: Array) -> Array:
        return swaps.move(target, packed.open(), u, uniforms)

    shapes = (density.size,), UNIFORMS
    examples = (jax.ShapeDtypeStruct(shape, density.target.dtype) for shape in shapes)
    return stage(move, density.target, Packed.of(density.blank()), *examples)


class StagedTarget(NamedTuple):
    gradient: Gradient
    density: Density
    analysis: Analysis
    passes: Passes

    @classmethod
    def of(cls, analysis: Analysis, passes: Passes, tempered: bool = False) -> Self:
        """If `tempered`, its gradient takes the power to which the likelihood is raised."""
        density = prepare(analysis, passes)

        def trace() -> Gradient:
            return Gradient.of(density, tempered)._replace(target=None)  # type: ignore[arg-type]

        gradient = analysis.plan(("gradient", passes.key, tempered), trace)
        return cls(gradient._replace(target=analysis.target), density, analysis, passes)

    @property
    def target(self) -> Target:
        return self.density.target

    @property
    def coordinates(self) -> Coordinates | None:
        return self.density.coordinates

    @property
    def size(self) -> int:
        return self.density.size

    @property
    def offset(self) -> np.ndarray | None:
        return self.density.offset

    @property
    def cost(self) -> float:
        return cost.count(self.gradient.program.code.jaxpr)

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
from jaxprob.targets.prepare import Passes, prepare
from jaxprob.targets.target import Target
from jaxprob.tracing import cost
from jaxprob.tracing.staging import Program, stage

# From a flat position to the log density and its gradient.
Evaluate = Callable[[Array], tuple[Array, Array]]


class Gradient(NamedTuple):
    """A pytree whose leaves are the data, so that other numbers compile nothing new."""

    program: Program
    target: Target
    statistics: PyTree = None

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
        return cls(stage(target.compact(evaluate), *example), target, arrays)

    def given(self, surrogates: Packed | None = None, temperature: Array | None = None) -> Evaluate:
        """Compute the terms that do not depend on the position. Call it outside any loop."""
        return self.program.given(self.target, self.statistics, surrogates, temperature)


class StagedTarget(NamedTuple):
    gradient: Gradient
    density: Density
    analysis: Analysis
    passes: Passes

    @classmethod
    def of(cls, analysis: Analysis, passes: Passes, tempered: bool = False) -> Self:
        """If `tempered`, its gradient takes the power to which the likelihood is raised."""
        density = prepare(analysis, passes)

        def trace() -> tuple[Program, PyTree]:
            found = Gradient.of(density, tempered)
            return found.program, found.statistics

        program, statistics = analysis.plan(("gradient", passes.key, tempered), trace)
        return cls(Gradient(program, analysis.target, statistics), density, analysis, passes)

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

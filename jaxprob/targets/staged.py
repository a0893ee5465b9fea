"""A target whose gradient has been traced, for a compiled loop."""

from collections.abc import Callable
from typing import Self

import jax
from jax import Array

from jaxprob.core.pytree import Pytree
from jaxprob.targets.target import Target
from jaxprob.tracing import cost
from jaxprob.tracing.staging import Program, stage

# From a flat position to the log density and its gradient.
Evaluate = Callable[[Array], tuple[Array, Array]]


class StagedTarget(Pytree):
    """The data are its leaves, so that other numbers compile nothing new."""

    program: Program
    target: Target

    @classmethod
    def of(cls, target: Target) -> Self:
        position = jax.ShapeDtypeStruct((target.size,), target.dtype)
        return cls(stage(Target.value_and_grad, target, position), target)

    @property
    def cost(self) -> float:
        return cost.count(self.program.code.jaxpr)

    def prepare(self) -> Evaluate:
        """Compute the terms that depend on the data alone. Call it outside the sampler's loops."""
        return self.program.given(self.target)

"""A target whose gradient has been traced, for a compiled loop."""

import functools
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
from jax import Array

from jaxprob.targets.centring.chart import Chart, Evidences
from jaxprob.targets.target import Target
from jaxprob.tracing import cost
from jaxprob.tracing.staging import Program, stage

# From a flat position to the log density and its gradient.
Evaluate = Callable[[Array], tuple[Array, Array]]


class Gradient(NamedTuple):
    """A pytree whose leaves are the data, so that other numbers compile nothing new."""

    program: Program
    target: Target

    def prepare(self) -> Callable[[Evidences | None], Evaluate]:
        """Compute the terms that depend on the data alone. Call it outside the sampler's loops."""
        rest = self.program.given(self.target)
        return lambda evidence: functools.partial(rest, evidence)


class StagedTarget(NamedTuple):
    gradient: Gradient
    chart: Chart | None  # on which the gradient is taken

    @classmethod
    def of(cls, target: Target, chart: Chart | None = None) -> Self:
        position = jax.ShapeDtypeStruct((target.size,), target.dtype)
        if chart is None:
            program = stage(Target.value_and_grad, target, position)
        else:
            program = stage(chart.value_and_grad, target, chart.blank(target), position)
        return cls(Gradient(program, target), chart)

    @property
    def target(self) -> Target:
        return self.gradient.target

    @property
    def cost(self) -> float:
        return cost.count(self.gradient.program.code.jaxpr)

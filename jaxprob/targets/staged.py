"""A target whose gradient has been traced, for a compiled loop."""

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple, Self

import jax
import numpy as np
from jax import Array

from jaxprob.core.packed import Packed
from jaxprob.targets.passes.reparam.reparameterization import Reparameterization
from jaxprob.targets.passes.sufficient_statistics import Condensed, QRFactor
from jaxprob.targets.target import Target
from jaxprob.tracing import cost
from jaxprob.tracing.staging import Program, stage

# From a flat position to the log density and its gradient.
Evaluate = Callable[[Array], tuple[Array, Array]]


class Gradient(NamedTuple):
    """A pytree whose leaves are the data, so that other numbers compile nothing new."""

    program: Program
    target: Target
    triangles: Mapping[str, QRFactor] = {}

    def prepare(self) -> Callable[[Packed | None], Evaluate]:
        """Compute the terms that depend on the data alone. Call it outside the sampler's loops."""
        rest = self.program.given(self.target, self.triangles)
        return lambda evidence: functools.partial(rest, evidence)


class StagedTarget(NamedTuple):
    gradient: Gradient
    chart: Reparameterization | None  # on which the gradient is taken
    offset: np.ndarray | None  # what its log density leaves out, if the data is condensed

    @classmethod
    def of(
        cls, target: Target, chart: Reparameterization | None = None, condense: bool = False
    ) -> Self:
        condensed = Condensed.of(target) if condense else None

        def evaluate(
            target: Target, triangles: Mapping[str, QRFactor], evidence: Packed, x: Array
        ) -> tuple[Array, Array]:
            if condensed is not None:
                target = condensed.apply_to(target, triangles)
            if chart is None:
                return target.value_and_grad(x)
            return chart.value_and_grad(target, evidence.open(), x)

        triangles = {} if condensed is None else condensed.triangles
        position = jax.ShapeDtypeStruct((target.size,), target.dtype)
        evidence = chart and Packed.of(chart.blank(target))
        program = stage(target.compact(evaluate), target, triangles, evidence, position)
        offset = None if condensed is None else np.asarray(condensed.offset, target.dtype)
        return cls(Gradient(program, target, triangles), chart, offset)

    @property
    def target(self) -> Target:
        return self.gradient.target

    @property
    def cost(self) -> float:
        return cost.count(self.gradient.program.code.jaxpr)

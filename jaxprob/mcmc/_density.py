"""The target as a sampler sees it."""

from typing import Self

import jax

from jaxprob.core.pytree import Pytree
from jaxprob.mcmc._integrator import Evaluate
from jaxprob.models.potential import Potential
from jaxprob.tracing import cost
from jaxprob.tracing.staging import Program, stage


class Density(Pytree):
    """The log density and its gradient on a flat vector, traced once. The data are its leaves."""

    program: Program
    potential: Potential

    @classmethod
    def of(cls, U: Potential) -> Self:
        position = jax.ShapeDtypeStruct((U._packing.size,), U._packing.dtype)
        return cls(stage(Potential._evaluate, U, position), U)

    @property
    def cost(self) -> float:
        return cost.count(self.program.code.jaxpr)

    def prepare(self) -> Evaluate:
        """Compute the terms that depend on the data alone. Call it outside the sampler's loops."""
        return self.program.given(self.potential)

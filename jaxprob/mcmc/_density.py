"""The target as a sampler sees it."""

from typing import Self

import jax
from jax import Array

from jaxprob._pytree import Pytree
from jaxprob._staging import Program, stage
from jaxprob.models.potential import Potential


class Density(Pytree):
    """The log density and its gradient on a flat vector, traced once. The data are its leaves."""

    program: Program
    potential: Potential

    @classmethod
    def of(cls, U: Potential) -> Self:
        position = jax.ShapeDtypeStruct((U._packing.size,), U._packing.dtype)
        return cls(stage(Potential._evaluate, U, position), U)

    def __call__(self, position: Array) -> tuple[Array, Array]:
        return self.program(self.potential, position)

"""The terms that are not Gaussian in the effects, as a function l of their linear predictors."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import AnyArray
from jaxprob.models.trace import add_terms
from jaxprob.targets.passes.gaussian.structure import Structure
from jaxprob.targets.target import Sites, Target


class Expansion(NamedTuple):
    """Row by row, l's gradient is about pull - weight * predictor, summed over a first axis."""

    pulls: AnyArray
    weights: AnyArray
    mixture: AnyArray  # the factor of each term of that sum


class Likelihood(NamedTuple):
    structure: Structure
    target: Target
    theta: Sites

    def value(self, predictors: Array) -> Array:
        structure, nodes = self.structure, self.structure.predictor_nodes

        def total() -> Array:
            parts = jnp.split(predictors, np.cumsum([x.size for x in nodes])[:-1]) if nodes else []
            pairs = zip(nodes, parts, strict=True)
            known = {node: part.reshape(node.shape).astype(node.aval.dtype) for node, part in pairs}
            return add_terms(structure.evaluate(structure.terms, self.target, self.theta, known))

        return self.target.model._differentiable(total).astype(predictors.dtype)

    def gradient(self, predictors: AnyArray) -> Array:
        return jax.grad(self.value)(jnp.asarray(predictors))

    def at(self, predictors: Array) -> Expansion:
        """By its derivatives. The rows must be separate, so that one product gives all weights."""
        slope, change = jax.jvp(self.gradient, (predictors,), (jnp.ones_like(predictors),))
        return Expansion((slope - change * predictors)[None], -change[None], np.ones(1))


def parameters_of(structure: Structure) -> list[str]:
    """The sites of theta that l reads otherwise than through its predictors."""
    steps = structure.graph.needed_for(structure.terms, known=structure.predictor_nodes)
    read = {node for step in steps for node in step.inputs}
    return [name for name in structure.shared.names if structure.graph.followed[name] in read]

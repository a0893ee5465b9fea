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
from jaxprob.tracing.primitives import BODIES, ELEMENTWISE


class Expansion(NamedTuple):
    """Row by row, l's gradient is about pull - weight * predictor, summed over a first axis."""

    pulls: AnyArray
    weights: AnyArray
    mixture: AnyArray | None = None  # the factor of each term, if the terms serve many thetas


class Likelihood(NamedTuple):
    structure: Structure
    target: Target
    theta: Sites

    def terms(self, predictors: Array) -> list[Array]:
        structure, nodes = self.structure, self.structure.predictor_nodes
        parts = jnp.split(predictors, np.cumsum([x.size for x in nodes])[:-1]) if nodes else []
        pairs = zip(nodes, parts, strict=True)
        known = {node: part.reshape(node.shape).astype(node.aval.dtype) for node, part in pairs}
        return structure.evaluate(structure.terms, self.target, self.theta, known)

    def value(self, predictors: Array) -> Array:
        total = self.target.model._differentiable(lambda: add_terms(self.terms(predictors)))
        return total.astype(predictors.dtype)

    def gradient(self, predictors: AnyArray) -> Array:
        return jax.grad(self.value)(jnp.asarray(predictors))

    def at(self, predictors: Array) -> Expansion:
        """By its derivatives. The rows must be separate, so that one product gives all weights."""
        slope, change = jax.jvp(self.gradient, (predictors,), (jnp.ones_like(predictors),))
        weights = (-change).clip(0)  # a row in a heavy tail says nothing of the spread
        return Expansion((slope + weights * predictors)[None], weights[None])


def parameters_of(structure: Structure) -> list[str]:
    """The sites of theta that l reads otherwise than through its predictors."""
    steps = structure.graph.needed_for(structure.terms, known=structure.predictor_nodes)
    read = {node for step in steps for node in step.inputs}
    return [name for name in structure.shared.names if structure.graph.followed[name] in read]


def has_separate_rows(structure: Structure) -> bool:
    """Whether each element of every term reads one predictor, so that l's Hessian is diagonal."""
    origins = {node: node for node in structure.predictor_nodes}
    for step in structure.graph.needed_for(structure.terms, known=origins):
        read = [node for node in step.inputs if node in origins]
        if not read or not any(node.is_real for node in step.outputs):
            continue
        is_rule = step.name in BODIES and {x.shape for x in step.outputs} == {step.outputs[0].shape}
        is_rule = is_rule and all(x.size <= step.outputs[0].size for x in read)
        is_rowwise = is_rule or step.name in (*ELEMENTWISE, "broadcast_in_dim", "reshape")
        if step.name == "reduce_sum" and step.outputs[0] in structure.terms:
            continue
        if not is_rowwise or len({origins[node] for node in read}) > 1:
            return False
        origins |= dict.fromkeys(step.outputs, origins[read[0]])
    return True

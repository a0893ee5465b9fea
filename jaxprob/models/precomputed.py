"""Values that a model is to take in place of some that its function computes.

They are a fit's statistics, and what was worked out from the data in 64 bits. The function is
traced, and then evaluated with those nodes of its graph set.
"""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import JaxprEqn, Literal

from jaxprob.core.arrays import AnyArray, PyTree, is_traced
from jaxprob.models.flow import Source
from jaxprob.models.graph import ModelGraph
from jaxprob.models.outline import marked_as_unknown
from jaxprob.models.protocol import Chooser, Request
from jaxprob.models.trace import Trace
from jaxprob.tracing import numpy_rules
from jaxprob.tracing.graph import Node, Step
from jaxprob.tracing.jaxprs import bind, equations_in, pick, replace

Run = Callable[[Chooser], Trace]


def run_with(
    values: Mapping[str, AnyArray], run: Run, choose: Chooser, sources: Mapping[int, Source]
) -> Trace:
    """`values` are by recipe: see `recipes_in`."""
    graph, rebuild = graph_of(run, choose, sources)
    fixed = {node: values[recipe] for node, recipe in recipes_in(graph).items() if recipe in values}
    return rebuild(evaluate(graph, [*graph.outputs, *graph.required], fixed)[: len(graph.outputs)])


def graph_of(
    run: Run, choose: Chooser, sources: Mapping[int, Source]
) -> tuple[ModelGraph, Callable[[list[AnyArray]], Trace]]:
    """With the function that makes a trace of the graph's outputs. What is concrete stays so."""
    traces: list[tuple[Any, list[bool], list[AnyArray]]] = []

    def choose_and_mark(request: Request) -> tuple[Array, PyTree]:
        value, aux = choose(request)
        return marked_as_unknown(value, request.name), aux

    def traced_leaves() -> list[Array]:
        leaves, structure = jax.tree.flatten(run(choose_and_mark))
        flags = list(map(is_traced, leaves))
        traces.append((structure, flags, replace(flags, leaves, [None] * len(leaves))))
        return pick(flags, leaves)

    graph = ModelGraph(jax.make_jaxpr(traced_leaves)(), sources)
    structure, flags, concrete = traces[0]
    return graph, lambda outputs: structure.unflatten(replace(flags, concrete, outputs))


def evaluate(
    graph: ModelGraph, nodes: list[Node], fixed: Mapping[Node, AnyArray] = {}
) -> list[Array]:
    """In JAX, with some nodes set. One that new groups have made longer is set in part."""
    # A condition keeps its mark, so that it is checked with the value that it is given.
    fixed = {
        x.maker.inputs[0] if x.maker and x in graph.required else x: v for x, v in fixed.items()
    }
    whole = {x: value for x, value in fixed.items() if np.shape(value) == x.shape}
    values = graph.leaves | {x: jnp.asarray(value, x.aval.dtype) for x, value in whole.items()}
    for step in graph.needed_for(nodes, whole, effects=True):
        outputs = bind(step.equation, [values[x] for x in step.inputs])
        for node, value in zip(step.outputs, outputs, strict=True):
            if node in fixed and node not in whole:
                value = value.at[tuple(map(slice, np.shape(fixed[node])))].set(fixed[node])
            values.setdefault(node, value)
    return [values[node] for node in nodes]


def recipes_in(graph: ModelGraph) -> dict[Node, str]:
    """For each value that is computed, a digest of how it is computed, in whichever run.

    If the function or a constant that it reads has changed, so has the digest. The precision
    has no part in it.
    """

    def digest(*parts: object) -> str:
        return hashlib.blake2b(repr(parts).encode(), digest_size=12).hexdigest()

    recipes = {
        x: digest(x.shape, source.name, source.kind == "argument")
        for x, source in graph.named.items()
        if source.kind != "traced"
    }
    for node, value in graph.leaves.items():
        if node.is_constant and numpy_rules.is_readable(value):
            recipes[node] = _rounded(value)
    for step in graph.steps:
        if all(x in recipes for x in step.inputs) and not step.equation.effects:
            operands = [recipes[x] for x in step.inputs]
            operation = [
                _describe(x, x is not step.equation) for x in equations_in([step.equation])
            ]
            for place, node in enumerate(step.outputs):
                is_float = jnp.issubdtype(getattr(node.aval, "dtype", bool), np.floating)
                own = digest(operation, operands, place, is_float)
                recipes.setdefault(node, operands[0] if _is_a_copy(step) else own)
    return {node: x for node, x in recipes.items() if node.sources and node not in graph.named}


def _is_a_copy(step: Step) -> bool:
    """Whether a weak type is made a strong one depends on the unknowns that a run is given."""
    is_cast = step.name == "convert_element_type"
    return step.name == "copy" or (
        is_cast and step.inputs[0].aval.dtype == step.outputs[0].aval.dtype
    )


def _describe(equation: JaxprEqn, is_inner: bool) -> object:
    params = equation.params.items()
    plain = [
        (k, str(x)) for k, x in params if isinstance(x, int | str | tuple) and k != "weak_type"
    ]
    numbers = [_rounded(x.val) for x in equation.invars if is_inner and isinstance(x, Literal)]
    return equation.primitive.name, sorted(plain), numbers


def _rounded(value: AnyArray) -> str:
    with np.errstate(all="ignore"):
        return hashlib.blake2b(np.asarray(value).real.astype(np.float32).tobytes()).hexdigest()

"""Tell the factors that are a likelihood from those that are a prior."""

import math

import jax
import numpy as np
from jax import Array

from jaxprob.targets.target import Sites, Target
from jaxprob.tracing.graph import Graph, shape_of


def data_factors(target: Target) -> list[str]:
    """Those that read a fixed array with more numbers than the unknowns on which they depend."""
    names = sorted(target.outline().of_kind("factor"))
    if not names:
        return []

    def factors(target: Target, z: Sites) -> list[Array]:
        trace = target.run(z)
        return [trace[name].value for name in names]

    z = target.packing.unpack(np.zeros(target.size, target.dtype))
    code = jax.make_jaxpr(factors)(target, z)
    graph = Graph(code, [*[None] * len(jax.tree.leaves(target)), *sorted(z)])
    found = []
    for name, factor in zip(names, code.jaxpr.outvars, strict=True):
        read = [v for equation in graph.needed_for(factor) for v in equation.invars]
        fixed = [math.prod(shape_of(v)) for v in read if not graph.sources(v)]
        if max(fixed, default=0) > max(sum(z[str(site)].size for site in graph.sources(factor)), 1):
            found.append(name)
    return found

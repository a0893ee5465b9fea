"""Whether a target is the one from which saved chains came.

A file holds no code, and a hash of the code would change with JAX. So the target is judged by its
unknowns, and by its density and gradient where the chains stand.
"""

import numpy as np

from jaxprob.mcmc._noise import Noise
from jaxprob.sampling.engine.block import BlockSpec, ChainInput, History, capacity_on_host
from jaxprob.sampling.engine.pacing import Pacer
from jaxprob.sampling.files.format import SavedRun
from jaxprob.targets.packing import Packing


def find_difference(packing: Packing, saved: SavedRun, pacer: Pacer) -> str | None:
    """It evaluates through the sampler's own program, so the same target gives the same digits."""
    if packing != saved.packing:
        return f"the saved unknowns are {saved.packing}, and not {packing}"
    chains, count, dtype = saved.state.chains, saved.state.num_chains, packing.dtype
    point, shape = chains.point, (count, capacity_on_host(count, packing.size))
    probes = Noise(np.zeros((*shape, packing.size), dtype), np.zeros(shape, np.uint32))
    probes.momentum[:, 0] = point.position
    spec = BlockSpec(np.int32(0), np.int32(1), np.False_, np.True_, np.asarray(0.8, dtype))
    inputs = ChainInput(point, chains.tuner, chains.metric, np.ones(count, np.int32), probes)
    (rows,) = pacer.pieces(spec, inputs)
    found, tolerance = History.of(rows[:, 0]).point, float(np.finfo(dtype).eps) ** 0.7
    old, new = point.log_density, found.log_density
    slopes = abs(found.gradient - point.gradient) * chains.scales
    allowed = (
        100 * tolerance * (1 + abs(old) ** 0.5)[:, None] * (1 + abs(point.gradient) * chains.scales)
    )
    agrees = (abs(new - old) <= tolerance * (1 + abs(old))) & (slopes <= allowed).all(-1)
    if (differs := ~agrees & chains.health.started).any():
        i = differs.argmax()
        change = f"from {old[i]:.9g} to {new[i]:.9g}" if old[i] != new[i] else "its slope"
        return f"where a chain stands, the log density has changed {change}"
    return None

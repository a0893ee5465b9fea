"""A run's coordinates and metric, as the map that `jp.potential` hands to another sampler."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import AnyArray
from jaxprob.mcmc._metric import Metric
from jaxprob.sampling.engine.block import take_chains
from jaxprob.sampling.state import RunState
from jaxprob.targets.analysis import Analysis
from jaxprob.targets.bound import BoundDensity
from jaxprob.targets.packing import Packing
from jaxprob.targets.prepare import Passes
from jaxprob.tracing.mapping import map_in_blocks
from jaxprob.tracing.staging import call_traced

_MOST_DRAWS = 256  # whose mean is the centre


class ByMetric(NamedTuple):
    """u = centre + L w, for the metric's root L."""

    centre: AnyArray
    metric: Metric

    def forward_and_log_det(self, w: Array) -> tuple[Array, Array]:
        root, low_rank = jax.tree.map(jnp.asarray, self.metric)
        if root.ndim == 2:
            return self.centre + self.metric.velocity(w), jnp.linalg.slogdet(root)[1]
        log_det = jnp.log(root).sum()
        if low_rank is not None:  # by products, since the metric's own loop has no gradient
            gains = jnp.where(jnp.arange(len(low_rank.gains)) < low_rank.rank, low_rank.gains, 0)
            weights = gains * (low_rank.directions * w[None]).sum(1)
            w, log_det = (
                w + (weights[:, None] * low_rank.directions).sum(0),
                log_det + jnp.log1p(gains).sum(),
            )
        return self.centre + root * w, log_det


def whitening_of(
    state: RunState, packing: Packing, analysis: Analysis
) -> tuple[BoundDensity, ByMetric]:
    """Those of the first chain, in the target's own precision."""

    def narrow(x: np.ndarray) -> np.ndarray:
        return x.astype(analysis.target.dtype) if x.dtype.kind == "f" else x

    chains, positions = jax.tree.map(narrow, (state.chains, state.all_draws().position))
    density = BoundDensity.of(analysis, Passes.of_a_run(chains.evidence, None))
    density.require_like(packing)
    draws = positions.reshape(-1, packing.size)
    draws = draws[:: -(-len(draws) // _MOST_DRAWS)]

    def centre(density: BoundDensity, draws: Array) -> Array:
        located = map_in_blocks(density.locate, draws, draws.shape[:1], at_once=1)
        return jnp.nanmean(located[:, : density.density.size], 0)

    return density, ByMetric(call_traced(centre, density, draws), take_chains(chains.metric, 0))

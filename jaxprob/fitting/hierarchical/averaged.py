"""The mode of the shared unknowns, where the effects are not Gaussian, or the model not linear.

The effects' integral is replaced by its variational bound, for a Gaussian in the sampler's
coordinates. The bound is taken at fixed draws, so it is a smooth function for any optimiser.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core import host
from jaxprob.fitting.minimizing.landscape import Landscape
from jaxprob.fitting.minimizing.minimize import Minimum, best_of
from jaxprob.fitting.minimizing.optimizers import Optimizer
from jaxprob.fitting.variational.natural import NaturalState
from jaxprob.special.logs import LOG_SQRT_2PI
from jaxprob.targets.bound import BoundDensity
from jaxprob.targets.target import Sites
from jaxprob.tracing.staging import call_traced

_PAIRS = 16  # of opposite draws
_LOG_SCALES = "the spread of the effects"


def averaged_mode(
    density: BoundDensity,
    start: NaturalState,
    effects: tuple[str, ...],
    jacobian: bool,
    optimizer: Optimizer | None,
    max_steps: int,
) -> Minimum:
    """Its params are the target's z, with the effects at the Gaussian's centre."""
    packing = density.target.packing
    places = np.concatenate([packing.places()[name].ravel() for name in effects])
    half = np.random.default_rng(0).normal(size=(_PAIRS, len(places)))
    noise = (np.concatenate([half, -half]) / np.sqrt((half**2).mean(0))).astype(packing.dtype)
    shared = () if jacobian else packing.without(effects).names

    def loss(density: BoundDensity, params: Sites) -> Array:
        centre, log_scales = packing.pack(params), params[_LOG_SCALES]
        draws = jnp.tile(centre, (len(noise), 1)).at[:, places].add(jnp.exp(log_scales) * noise)
        entropy = jnp.sum(log_scales + LOG_SQRT_2PI + 0.5)
        log_det = density.target.log_det(density.view(centre).position, shared)
        return log_det - entropy - density.over_draws(density.log_density, draws).mean()

    def to_z(density: BoundDensity, params: Sites) -> Sites:
        return packing.unpack(density.view(packing.pack(params)).position)

    first = packing.unpack(start.loc) | {
        _LOG_SCALES: host.array_module(start).log(start.root[places])
    }
    first = jax.tree.map(lambda x: x[None], first)
    found = best_of(Landscape(loss, density, first), first, optimizer, max_steps)
    return found._replace(params=call_traced(to_z, density, found.params))

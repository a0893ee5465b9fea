"""A run of a model whose unknowns are all discrete, so that no chain has anywhere to move."""

import numpy as np

from jaxprob.core.arrays import is_traced
from jaxprob.core.host import array_module, on_host
from jaxprob.mcmc._integrator import Info
from jaxprob.sampling.plan import Plan
from jaxprob.sampling.state import Draws, RunState
from jaxprob.targets.blame import no_start_error
from jaxprob.targets.target import Target
from jaxprob.tracing.staging import call_traced


def without_moving(target: Target, plan: Plan, state: RunState) -> RunState:
    """The final state. Every `lp` is the log of the sum over all outcomes."""
    shape, nowhere = (state.num_chains, plan.num_draws), np.zeros((1, 0), target.dtype)
    total = on_host(call_traced(Target.log_density, target, nowhere[0]))
    if not is_traced(total) and not np.isfinite(total):
        raise no_start_error(target, nowhere)
    xp = array_module(total)
    zeros, counts = xp.zeros(shape, target.dtype), xp.zeros(shape, np.int32)
    info = Info(
        acceptance_rate=zeros + 1,
        diverging=counts > 0,
        energy=zeros - total,
        max_energy_error=zeros,
        n_steps=counts,
        tree_depth=counts,
    )
    draws = Draws(np.zeros((*shape, 0), target.dtype), zeros + total, step_size=zeros, info=info)
    health = state.chains.health._replace(started=xp.full(state.num_chains, xp.isfinite(total)))
    return state.replace(chains=state.chains._replace(health=health), kept=(draws,))

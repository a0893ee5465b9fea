"""What a run does next, once it has all its draws and they are not yet to be trusted."""

import math

import numpy as np

from jaxprob.sampling.mixing import LEAST_TRIPS_PER_ESS, Mixing
from jaxprob.sampling.plan import Plan, Remedy
from jaxprob.sampling.schedule import WindowKind, default_warmup, plan_warmup, with_recentring
from jaxprob.sampling.state import ChainStates, RunState

MOST_EFFORT = 16  # times the transitions that were asked for
_FAR_SHORT = 4  # a shortfall at which tuning again is the cheaper hope
_MOST_CALMINGS = 4  # attempts to be rid of divergences
_SHORT_WARMUP = 100


def escalate(plan: Plan, state: RunState, mixing: Mixing) -> tuple[Plan, RunState] | None:
    """The plan and state with which to go on, or None if the run is done or past helping."""
    effort = plan.effort
    if effort.is_fixed or plan.warmup is None or state.chains.health.stopped.any():
        return None
    divergences = int(state.all_draws().info.diverging.sum())
    shortfall = _shortfall(plan, state, mixing)
    if math.isnan(shortfall) or (shortfall <= 1 and not divergences):
        return None
    thickest = MOST_EFFORT - effort.discarded  # the most thinning that is still affordable
    can_restart = 2 * plan.thin <= thickest
    if can_restart and _is_ill_tuned(plan, state, shortfall):
        return _retuned(*_restarted(plan, state, Remedy.RETUNE))
    if can_restart and divergences and _may_calm(plan, divergences / plan.thin):
        plan = plan.replace(effort=effort._replace(divergences=divergences / plan.thin))
        if Remedy.SHRINK in effort.remedies and plan.kernel.adaptive() != plan.kernel:
            plan = plan.replace(kernel=plan.kernel.adaptive())
            return _restarted(plan, state, Remedy.SPLIT)
        plan, state = _restarted(plan, state, Remedy.SHRINK)
        ensemble = state.ensemble and _shrunk(state.ensemble)
        return plan, state.replace(chains=_shrunk(state.chains), ensemble=ensemble)
    # Estimates of the shortfall are rough, so it gives up only if twice the budget would not do.
    if shortfall <= 1 or shortfall > 2 * thickest / plan.thin:
        return None
    return _thinned(plan, state, thickest)


def _shortfall(plan: Plan, state: RunState, mixing: Mixing) -> float:
    """The factor by which the chains would have to be longer."""
    min_ess = plan.min_ess(state.num_chains)
    shares = state.atlas and state.atlas.shares
    if shares and shares.effective_size < 1.5 * min_ess:
        return 1.0  # the weights are at fault, and they have had their own budget
    shortfall = mixing.shortfall(min_ess)
    if state.ladder is None:
        return shortfall
    return max(shortfall, LEAST_TRIPS_PER_ESS * min_ess / max(int(state.ladder.round_trips), 1))


def _is_ill_tuned(plan: Plan, state: RunState, shortfall: float) -> bool:
    warmup = plan.warmup
    assert warmup is not None
    if plan.effort.remedies.count(Remedy.RETUNE) or state.ensemble or not warmup.length:
        return False
    rates = state.all_draws().info.acceptance_rate.mean(1)
    is_off = (rates < float(warmup.target_accept) - 0.25).any()
    return bool(is_off) or shortfall > _FAR_SHORT or warmup.length < _SHORT_WARMUP


def _may_calm(plan: Plan, divergences: float) -> bool:
    """Divergences at a wall, or from a density that is not finite, outlast any step size."""
    tried = sum(remedy in (Remedy.SHRINK, Remedy.SPLIT) for remedy in plan.effort.remedies)
    is_yielding = divergences <= max(plan.effort.divergences / 2, 3)
    return tried < 2 or (tried < _MOST_CALMINGS and is_yielding)


def _restarted(plan: Plan, state: RunState, remedy: Remedy) -> tuple[Plan, RunState]:
    """The draws so far are dropped, and the chains go on from where they are."""
    effort = plan.effort.after(remedy)._replace(
        discarded=plan.effort.discarded + plan.thin, restarts=plan.effort.restarts + 1
    )
    ladder = state.ladder and state.ladder._replace(round_trips=np.int32(0))
    state = state.replace(transitions=0, kept=(), unreported=np.zeros_like(state.unreported))
    return plan.replace(effort=effort), state.replace(ladder=ladder)


def _retuned(plan: Plan, state: RunState) -> tuple[Plan, RunState]:
    """With the later windows of a warm-up three times as long."""
    warmup, chains = plan.warmup, state.chains
    assert warmup is not None
    length = 3 * max(warmup.length, default_warmup(warmup.shape, state.num_chains))
    first = WindowKind.EXPLORE if warmup.length < _SHORT_WARMUP else WindowKind.POOL
    windows = tuple(x for x in plan_warmup(plan.kernel, length) if x.kind >= first)
    windows = with_recentring(windows) if plan.learns_coordinates else windows
    scatter = ChainStates.blank(state.num_chains, warmup.shape, chains.metric.root.dtype).scatter
    chains = chains._replace(scatter=scatter, tuner=chains.tuner.unsettled(0))
    warmup = warmup.replace(windows=warmup.windows + windows)
    return plan.replace(warmup=warmup), state.replace(chains=chains)


def _shrunk(chains: ChainStates) -> ChainStates:
    return chains._replace(
        tuner=chains.tuner._replace(log_step=chains.tuner.log_step - math.log(2))
    )


def _thinned(plan: Plan, state: RunState, thickest: int) -> tuple[Plan, RunState] | None:
    """The draws are those that a run with this thinning would have made so far."""
    if state.atlas and state.atlas.shares:  # dropping draws would spoil the modes' exact shares
        if (thin := min(3 * plan.thin, thickest - plan.thin)) <= plan.thin:
            return None
        plan, state = _restarted(plan, state, Remedy.THIN)
        return plan.replace(thin=thin), state
    if (factor := thickest // plan.thin) < 2:
        return None
    factor = 2 if factor > 3 else factor
    kept, unreported = state.all_draws().thinned(factor, 0, np.zeros_like(state.unreported))
    plan = plan.replace(thin=plan.thin * factor, effort=plan.effort.after(Remedy.THIN))
    return plan, state.replace(kept=(kept,), unreported=unreported)

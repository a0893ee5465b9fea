"""Take every chain through its windows: from the host if possible, or else inside the trace."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import AnyArray
from jaxprob.mcmc._noise import Noise
from jaxprob.sampling import rounding
from jaxprob.sampling.engine.block import (
    CAPACITY,
    History,
    capacity_on_host,
    take_chains,
)
from jaxprob.sampling.engine.placement import Advance
from jaxprob.sampling.host import Host
from jaxprob.sampling.modes import strata, survey, tempering
from jaxprob.sampling.plan import Stream
from jaxprob.sampling.schedule import Window, WindowKind, sampling_windows
from jaxprob.sampling.state import ChainStates, Draws, RunState
from jaxprob.sampling.windows import RunContext, learn, prepare, ready, restored
from jaxprob.targets.blame import no_start_error
from jaxprob.targets.starts import Starts


def drive_from_host(host: Host, state: RunState) -> Iterator[RunState]:
    """Yield the state after each window of warm-up, the search, and each piece of sampling."""
    state = state.replace(chains=ready(host.context, state.chains))
    for number, window in list(enumerate(host.plan.windows))[state.windows_done :]:
        noise = host.noise(state.chains, window, Stream.WARMUP, number)
        if window.kind == WindowKind.START:
            chains = _started(host, state.chains, window, noise)
        else:
            chains = rounding.watch(host, state.chains, window)
            chains, _ = host.through(chains, window, noise)
        state = state.replace(chains=chains, windows_done=number + 1)
        if window.kind != WindowKind.RECENTRE:  # after which the chains are between coordinates
            yield state

    state = state.replace(chains=state.chains.after_warmup())
    if survey.is_due(host, state):
        yield (state := survey.survey_modes(host, state))
    if state.ensemble is None:
        yield from _sample(host, state)
    else:
        yield from (strata if state.ladder is None else tempering).sample(host, state)


def _sample(host: Host, state: RunState) -> Iterator[RunState]:
    context, plan, room = (
        host.context,
        host.plan,
        capacity_on_host(*state.chains.point.position.shape),
    )
    labellings = () if state.atlas is None else state.atlas.labellings
    attempt = [plan.effort.restarts] if plan.effort.restarts else []
    while (done := int(state.transitions)) < (goal := plan.num_draws * plan.thin):
        # Noise comes in blocks that are counted from the end of warm-up, wherever a run resumes.
        block, first = divmod(done, room)
        window = Window(WindowKind.SAMPLE, min(room, goal - block * room), plan.kernel.max_length)
        noise = host.noise(state.chains, window, Stream.SAMPLING, block, *attempt)
        spec, inputs = prepare(context, state.chains, window, noise)
        for rows in host.pacer.pieces(spec._replace(start=np.int32(first)), inputs):
            history = History.of(rows)
            chains = learn(context, state.chains, window._replace(length=rows.shape[1]), history)
            draws = restored(context, chains, Draws.of(history), state.transitions)
            draws = draws._replace(position=host.folded(labellings, draws.position))
            yield (state := state.after(chains, draws, plan.thin, int(state.transitions)))


def drive_in_trace(context: RunContext, state: RunState, advance: Advance) -> RunState:
    """One `scan` over the windows, for a sampler that is called under `jit` or `vmap`."""
    target, plan, _ = context
    count, key = state.num_chains, jax.random.fold_in(plan.key, state.transitions)
    size = state.chains.point.position.shape[-1]

    def scan_window(
        chains: ChainStates, numbered: tuple[AnyArray, Window]
    ) -> tuple[ChainStates, Draws]:
        number, window = numbered
        own_key = jax.random.fold_in(key, number)
        noise = Noise.draw(own_key, (count, CAPACITY), size, target.dtype)
        history = History.of(advance(*prepare(context, chains, window, noise)))
        return learn(context, chains, window, history), Draws.of(history)

    transitions = (plan.num_draws - state.num_draws) * plan.thin
    windows = *plan.windows, *sampling_windows(plan.kernel, transitions)
    table = Window(*map(np.array, zip(*windows, strict=True)))
    start = jax.tree.map(jnp.asarray, ready(context, state.chains))
    chains, draws = jax.lax.scan(scan_window, start, (np.arange(len(windows)), table))

    def sampled(x: Array) -> Array:
        by_chain = x[len(plan.windows) :].swapaxes(0, 1)
        return by_chain.reshape(count, -1, *x.shape[3:])[:, :transitions]

    draws = restored(context, chains, jax.tree.map(sampled, draws), state.transitions)
    return state.after(chains.after_warmup(), draws, plan.thin, 0)


def _started(host: Host, chains: ChainStates, window: Window, noise: Noise) -> ChainStates:
    """A chain may borrow another's random start, but never in place of the user's own."""
    context, warmup = host.context, host.plan.warmup
    assert warmup is not None
    starts, (spec, inputs) = (
        Starts(context.target, warmup.init),
        prepare(context, chains, window, noise),
    )
    history = host.pacer.whole(spec, inputs)
    if starts.are_in_other_units(history.point.log_density):
        drawn = host.from_prior()(0, take_chains(chains.evidence, 0))
        noise = inputs.noise._replace(momentum=starts.with_prior(inputs.noise.momentum, drawn))
        chains = chains.after_paying_for(history)
        history = host.pacer.whole(spec, inputs._replace(noise=noise))
    chains = learn(context, chains, window, history)
    started = chains.health.started
    if not (started.all() if starts.given else started.any()):
        rounding.ask_for_float64(host)
        tried = restored(context, chains, Draws.of(history)).position[started.argmin()]
        raise no_start_error(context.target, tried, bool(starts.given))
    return chains

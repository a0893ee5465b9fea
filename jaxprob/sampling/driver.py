"""Take every chain through its windows: from the host if possible, or else inside the trace."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import AnyArray
from jaxprob.core.host import one_thread
from jaxprob.mcmc._noise import Noise
from jaxprob.sampling.engine.block import CAPACITY, ChainInput, History, capacity_on_host
from jaxprob.sampling.engine.pacing import Pacer
from jaxprob.sampling.engine.placement import Advance
from jaxprob.sampling.schedule import Window, WindowKind, sampling_windows
from jaxprob.sampling.state import ChainStates, Draws, RunState
from jaxprob.sampling.windows import RunContext, learn, prepare
from jaxprob.targets.blame import no_start_error
from jaxprob.targets.starts import Starts


def drive_from_host(context: RunContext, state: RunState, pacer: Pacer) -> Iterator[RunState]:
    """Yield the state after each window of warm-up, and each piece of sampling."""
    target, plan, _ = context
    words, count = np.asarray(plan.key_words).tolist(), state.num_chains
    size, dtype = state.chains.point.position.shape[-1], target.dtype
    room = capacity_on_host(count, size)

    def noise_for(window: Window, *numbers: int) -> Noise:
        seed = [*words, *numbers]
        return Noise.draw_on_host(seed, (count, room), window.length, size, dtype)

    state = state.replace(chains=_ready(context, state.chains))
    for number, window in list(enumerate(plan.windows))[state.windows_done :]:
        chains = state.chains
        spec, inputs = prepare(context, chains, window, noise_for(window, 0, number))
        if window.kind != WindowKind.CHECK or inputs.limit.any():
            history = pacer.whole(spec, inputs)
            is_start = window.kind == WindowKind.START
            if is_start and (others := _in_own_units(context, inputs, history)):
                chains = chains.after_paying_for(history)
                history = pacer.whole(spec, others)
            with one_thread():
                chains = learn(context, chains, window, history)
            if is_start:
                _require_start(context, chains, history)
        state = state.replace(chains=chains, windows_done=number + 1)
        if window.kind != WindowKind.RECENTRE:  # after which the chains are between coordinates
            yield state

    state = state.replace(chains=state.chains.after_warmup())
    while (done := int(state.transitions)) < (goal := plan.num_draws * plan.thin):
        # Noise comes in blocks that are counted from the end of warm-up, wherever a run resumes.
        block, first = divmod(done, room)
        window = Window(WindowKind.SAMPLE, min(room, goal - block * room), plan.kernel.max_length)
        spec, inputs = prepare(context, state.chains, window, noise_for(window, 1, block))
        for rows in pacer.pieces(spec._replace(start=np.int32(first)), inputs):
            history = History.of(rows)
            chains = learn(context, state.chains, window._replace(length=rows.shape[1]), history)
            draws = _restored(context, chains, Draws.of(history), state.transitions)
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
    start = jax.tree.map(jnp.asarray, _ready(context, state.chains))
    chains, draws = jax.lax.scan(scan_window, start, (np.arange(len(windows)), table))

    def sampled(x: Array) -> Array:
        by_chain = x[len(plan.windows) :].swapaxes(0, 1)
        return by_chain.reshape(count, -1, *x.shape[3:])[:, :transitions]

    draws = _restored(context, chains, jax.tree.map(sampled, draws), state.transitions)
    return state.after(chains.after_warmup(), draws, plan.thin, 0)


def _ready(context: RunContext, chains: ChainStates) -> ChainStates:
    """With room for the points to replay, which a `scan` needs from the start."""
    count, size = chains.point.position.shape
    replay = context.recentring and np.zeros((count, CAPACITY, size), context.target.dtype)
    return chains._replace(replay=replay)


def _restored(context: RunContext, chains: ChainStates, draws: Draws, done: AnyArray = 0) -> Draws:
    """In the model's own terms. `done` transitions came before them."""
    if context.recentring is not None:
        draws = context.recentring.restore(chains, draws, context.plan, done)
    if chains.offset is None:
        return draws
    info = draws.info._replace(energy=draws.info.energy - chains.offset[:, None])
    return draws._replace(log_density=draws.log_density + chains.offset[:, None], info=info)


def _in_own_units(context: RunContext, inputs: ChainInput, tried: History) -> ChainInput | None:
    """Other candidates for the start, if those that were tried are too far for warm-up."""
    target, plan, _ = context
    assert plan.warmup is not None
    starts = Starts(target, plan.warmup.init)
    if not starts.are_in_other_units(tried.point.log_density):
        return None
    points = starts.from_prior(inputs.noise.momentum, plan.key, context.coordinates)
    return inputs._replace(noise=inputs.noise._replace(momentum=points))


def _require_start(context: RunContext, chains: ChainStates, history: History) -> None:
    """A chain may borrow another's random start, but never in place of the user's own."""
    target, plan, _ = context
    started, from_init = chains.health.started, bool(plan.warmup and plan.warmup.init)
    if not (started.all() if from_init else started.any()):
        tried = _restored(context, chains, Draws.of(history)).position[started.argmin()]
        raise no_start_error(target, tried, from_init)

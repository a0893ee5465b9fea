"""Carry a run to its end, with progress, checkpoints and Ctrl-C."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import Executor

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import PyTree, is_inside_trace, is_traced
from jaxprob.core.packed import Packed
from jaxprob.core.progress import Bar
from jaxprob.core.strictness import LenientThreads
from jaxprob.sampling.driver import drive_from_host, drive_in_trace
from jaxprob.sampling.engine import placement
from jaxprob.sampling.engine.pacing import Pacer
from jaxprob.sampling.exact import without_moving
from jaxprob.sampling.files.checkpoint import Checkpoint
from jaxprob.sampling.memory import require_room
from jaxprob.sampling.plan import Plan
from jaxprob.sampling.recentring import Recentring
from jaxprob.sampling.state import RunState
from jaxprob.sampling.windows import RunContext
from jaxprob.targets.staged import StagedTarget
from jaxprob.targets.target import Target
from jaxprob.tracing.mapping import map_in_blocks
from jaxprob.tracing.staging import call_traced, compile_ahead, usable_cores

_DISCRETE_STREAM = np.uint32(2**32 - 1)  # the sampler folds in counts, which never get so far


def run_to_completion(
    staged: StagedTarget,
    plan: Plan,
    state: RunState,
    progress: bool | None,
    checkpoint: Checkpoint | None = None,
) -> tuple[RunState, PyTree]:
    """The last state, and its draws on the model's scale."""
    target = staged.target
    positions = jax.ShapeDtypeStruct((state.num_chains, plan.num_draws, target.size), target.dtype)
    require_room(positions)
    if target.size == 0:
        state = without_moving(target, plan, state)
        return state, draws_of(target, plan, state)
    if is_inside_trace() or is_traced(staged.gradient, plan, state):
        if checkpoint is not None:
            raise ValueError("checkpoint= writes a file, so it cannot be used under jit or vmap.")
        advance = placement.in_trace(staged.gradient, plan.kernel, plan.mesh)
        context = RunContext(target, plan, Recentring.in_trace(staged))
        state = drive_in_trace(context, state, advance)
        return state, draws_of(target, plan, state)

    with engine_for(staged, plan) as (pacer, threads):
        recentring = Recentring.from_host(staged, state.num_chains, threads)
        example = positions, _key_for(target, plan)
        program = staged.analysis.stage("draws", _constrain_all, *example)
        constrain = compile_ahead(threads, program, target, *example)
        require_room(positions, constrain.output)
        if checkpoint is not None:
            plan, state = checkpoint.resume(staged, plan, state, pacer)
        context = RunContext(target, plan, recentring)
        state = _until_done_or_interrupted(context, state, pacer, progress, checkpoint)
        state = state.replace(kept=(state.all_draws(),))
        if state.interrupted:
            return state, draws_of(target, plan, state)
        draws = constrain(target, state.all_draws().position, _key_for(target, plan))
        if checkpoint is not None:
            checkpoint.write(plan, state, draws)
    return state, draws


@contextlib.contextmanager
def engine_for(staged: StagedTarget, plan: Plan) -> Iterator[tuple[Pacer, Executor]]:
    threads = LenientThreads(usable_cores())
    try:
        advance = placement.from_host(staged.gradient, plan.kernel, plan.mesh, threads)
        yield Pacer(advance, jax.process_count() > 1 and plan.mesh is not None), threads
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def draws_of(target: Target, plan: Plan, state: RunState) -> PyTree:
    return call_traced(_constrain_all, target, state.all_draws().position, _key_for(target, plan))


def _key_for(target: Target, plan: Plan) -> Array | None:
    return None if target.summation is None else plan.key


def _constrain_all(target: Target, positions: Array, key: Array | None) -> PyTree:
    shape, unpack = positions.shape[:2], target.packing.unpack
    if key is None:
        if not target.has_many_sites:
            return map_in_blocks(target.constrain, unpack(positions), shape)
        constrain = target.compact(lambda x: Packed.of(target.constrain(unpack(x))))
        return map_in_blocks(constrain, positions, shape).open()

    def draw(inputs: tuple[Array, Array, Array]) -> PyTree:
        # A draw's key depends on its place alone, so that a longer run repeats the earlier ones.
        x, chain, number = inputs
        z, own = unpack(x), jax.random.fold_in(jax.random.fold_in(stream, chain), number)
        return target.drawn_at(z, own).constrain(z)

    stream = jax.random.fold_in(key, _DISCRETE_STREAM)
    chains, numbers = jnp.indices(shape, np.int32)
    return map_in_blocks(draw, (positions, chains, numbers), shape, target.draws_at_once)


def _until_done_or_interrupted(
    context: RunContext,
    state: RunState,
    pacer: Pacer,
    progress: bool | None,
    checkpoint: Checkpoint | None,
) -> RunState:
    """After Ctrl-C, the state that was reached, if it has any draws."""
    plan, before, states = context.plan, state.num_draws, drive_from_host(context, state, pacer)
    try:
        with Progress(plan, progress) as counter, np.errstate(all="ignore"):
            for state in states:
                counter.report(state)
                if checkpoint is not None:
                    checkpoint.follow(plan, state)
    except KeyboardInterrupt:
        if checkpoint is not None and state.windows_done:
            checkpoint.write(plan, state)
        if state.num_draws == 0 or (state.num_draws == before and checkpoint is None):
            raise
    return state.replace(interrupted=state.num_draws < plan.num_draws)


class Progress(Bar):
    def __init__(self, plan: Plan, wanted: bool | None) -> None:
        super().__init__(wanted)
        self._lengths = [0 if w.probes else w.length for w in plan.windows]
        self._total = sum(self._lengths) + plan.num_draws * plan.thin
        self._num_draws, self._pieces, self._divergences, self._draws = plan.num_draws, 0, 0, 0

    def report(self, state: RunState) -> None:
        if not self.is_shown:
            return
        for piece in state.kept[self._pieces :]:
            self._divergences += int(piece.info.diverging.sum())
            self._draws += piece.step_size.shape[1]
        self._pieces = len(state.kept)
        done = sum(self._lengths[: state.windows_done]) + int(state.transitions)
        if state.transitions:
            note = f"{self._draws:,} of {self._num_draws:,} draws, {self._divergences} divergences"
            self.show("Sampling", done, self._total, note)
        else:
            self.show("Warming up", done, self._total)

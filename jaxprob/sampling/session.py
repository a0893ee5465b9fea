"""Carry a run to its end, with as much effort as it takes, progress, checkpoints and Ctrl-C."""

import contextlib
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import PyTree, is_inside_trace, is_traced
from jaxprob.core.packed import Packed
from jaxprob.core.strictness import LenientThreads
from jaxprob.multimodal.symmetry import Relabeller
from jaxprob.sampling import effort, rounding
from jaxprob.sampling.driver import drive_from_host, drive_in_trace
from jaxprob.sampling.engine import placement
from jaxprob.sampling.engine.pacing import Pacer
from jaxprob.sampling.exact import without_moving
from jaxprob.sampling.files.checkpoint import Checkpoint
from jaxprob.sampling.host import Host
from jaxprob.sampling.memory import require_room
from jaxprob.sampling.mixing import Mixing
from jaxprob.sampling.plan import Plan
from jaxprob.sampling.recentring import Recentring
from jaxprob.sampling.reports.progress import Progress
from jaxprob.sampling.state import RunState
from jaxprob.sampling.windows import RunContext
from jaxprob.targets.prior_draws import PriorDraws
from jaxprob.targets.staged import StagedTarget
from jaxprob.targets.target import Target
from jaxprob.tracing.mapping import map_in_blocks
from jaxprob.tracing.staging import call_traced, compile_ahead, usable_cores

_DISCRETE_STREAM = np.uint32(2**32 - 1)  # the sampler folds in counts, which never get so far


class Outcome(NamedTuple):
    plan: Plan  # as the run's effort has left it
    state: RunState
    draws: PyTree  # on the model's scale
    mixing: Mixing | None = None  # if it has been worked out


def run_to_completion(
    staged: StagedTarget,
    plan: Plan,
    state: RunState,
    progress: bool | None,
    checkpoint: Checkpoint | None = None,
) -> Outcome:
    target, coordinates = staged.target, staged.coordinates
    positions = jax.ShapeDtypeStruct((state.num_chains, plan.num_draws, target.size), target.dtype)
    require_room(positions)
    if target.size == 0:
        state = without_moving(target, plan, state)
        return Outcome(plan, state, draws_of(target, plan, state))
    if is_inside_trace() or is_traced(staged.gradient, plan, state):
        _require_traceable(plan, state, checkpoint)
        advance = placement.in_trace(staged.gradient, plan.kernel, plan.mesh)
        context = RunContext(target, plan, Recentring.in_trace(staged) if coordinates else None)
        state = drive_in_trace(context, state, advance)
        return Outcome(plan, state, draws_of(target, plan, state))

    with Engine(staged, plan, state.num_chains) as engine, Progress(plan, progress) as counter:
        recentring = None
        if coordinates is not None:
            recentring = Recentring.from_host(staged, state.num_chains, engine.threads)
        example = positions, _key_for(target, plan)
        program = staged.analysis.stage("draws", _constrain_all, *example)
        constrain = compile_ahead(engine.threads, program, target, *example)
        require_room(positions, constrain.output)
        if checkpoint is not None:
            plan, state = checkpoint.resume(staged, plan, state, engine.pacer(plan))
        context = RunContext(target, plan, recentring)
        plan, state, mixing = _seen_through(engine, context, state, counter, checkpoint)
        if state.num_draws < plan.num_draws:
            return Outcome(plan, state, draws_of(target, plan, state))
        draws = constrain(target, state.all_draws().position, _key_for(target, plan))
        if checkpoint is not None and not state.interrupted:
            checkpoint.write(plan, state, draws)
    return Outcome(plan, state, draws, mixing)


def _require_traceable(plan: Plan, state: RunState, checkpoint: Checkpoint | None) -> None:
    if checkpoint is not None:
        raise ValueError("checkpoint= writes a file, so it cannot be used under jit or vmap.")
    if plan.warmup is not None and (plan.effort.modes == "temper" or plan.effort.min_ess):
        raise ValueError(
            'Under jit and vmap the effort is fixed, so min_ess= and modes="temper" cannot be'
            " used. Call the sampler outside them, or give thin=."
        )
    if state.atlas is not None or plan.is_widened:
        raise ValueError(
            "A run with several modes or labellings, or one that needed float64, cannot be"
            " extended under jit or vmap. Extend it outside them."
        )


class Engine(contextlib.AbstractContextManager["Engine"]):
    """The threads and the compiled programs of a run on the host."""

    def __init__(self, staged: StagedTarget, plan: Plan, num_chains: int) -> None:
        self.staged, self.threads, self._pacers = staged, LenientThreads(usable_cores()), {}  # type: ignore[var-annotated]
        self._group = num_chains if plan.mesh else placement.group_size(num_chains)
        self._relabeller = Relabeller.of(staged.target)
        self._from_prior = functools.cache(
            lambda: PriorDraws(staged.analysis, staged.passes, plan.key, self.threads)
        )

    def __exit__(self, *_: object) -> None:
        self.threads.shutdown(wait=False, cancel_futures=True)

    def pacer(self, plan: Plan) -> Pacer:
        if plan.kernel not in self._pacers:
            meanwhile = self._from_prior if plan.searches else lambda: None
            arguments = self.staged.gradient, plan.kernel, plan.mesh, self.threads, self._group
            is_in_step = jax.process_count() > 1 and plan.mesh is not None
            advance = placement.from_host(*arguments, meanwhile)
            self._pacers[plan.kernel] = Pacer(advance, self._group, is_in_step)
        return self._pacers[plan.kernel]

    def host(self, context: RunContext, announce: Callable[[str], None]) -> Host:
        tools = self.pacer(context.plan), self.threads, self._relabeller, self._from_prior
        return Host(context, self.staged, *tools, announce)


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


def _seen_through(
    engine: Engine,
    context: RunContext,
    state: RunState,
    counter: Progress,
    checkpoint: Checkpoint | None,
) -> tuple[Plan, RunState, Mixing | None]:
    """Pass after pass, until the draws will do. After Ctrl-C, the draws that there are, if any."""
    plan, before, earlier = context.plan, state.num_draws, None
    try:
        while True:
            host = engine.host(context._replace(plan=plan), counter.announce)
            counter.begin(plan)
            with np.errstate(all="ignore"):
                for state in drive_from_host(host, state):  # noqa: B020
                    counter.report(state)
                    if checkpoint is not None:
                        checkpoint.follow(plan, state)
                state = state.replace(kept=(state.all_draws(),), interrupted=False)
                mixing = Mixing.of(state.all_draws().position)
                if (following := effort.escalate(plan, state, mixing)) is None:
                    rounding.review(host, state)
                    return plan, state, mixing
            earlier, (plan, state) = (plan, state), following
    except KeyboardInterrupt:
        if checkpoint is not None and state.windows_done:
            checkpoint.write(plan, state)
        if earlier is not None and state.num_draws < plan.num_draws // 2:
            plan, state = earlier
        if state.num_draws == 0 or (state.num_draws == before and checkpoint is None):
            raise
    return plan, state.replace(kept=(state.all_draws(),), interrupted=True), None

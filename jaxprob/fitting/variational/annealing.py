"""The loop of a stochastic optimiser, which halves its steps whenever they stop going anywhere."""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jaxprob.core import host
from jaxprob.core.arrays import AnyArray, DType, PyTree, is_traced
from jaxprob.core.host import array_module
from jaxprob.core.progress import Bar
from jaxprob.targets.minibatches import Minibatches

_LEVELS = 6
_BRIEF = 600  # steps
_SHORTEST_WINDOW, _LONGEST_WINDOW = 40, 500


class StepResult(NamedTuple):
    state: PyTree
    params: PyTree  # to be averaged
    slope: PyTree  # what drove this step, for each of those
    log_weights: AnyArray  # of its draws


# From a state, the step's number, the share of its full size that it takes, and the batch's row.
Step = Callable[[PyTree, AnyArray, AnyArray, AnyArray], StepResult]


class AnnealState(NamedTuple):
    """Where a fit stands between two windows of steps."""

    state: PyTree
    average: PyTree  # of the parameters over the last window
    steps: AnyArray = np.int32(0)
    row: AnyArray = np.uint32(0)
    level: AnyArray = np.int32(0)  # how often the steps have been halved


class AnnealResult(NamedTuple):
    place: AnnealState
    elbo: AnyArray  # at each step, and 0 past the last
    converged: AnyArray


class _Totals(NamedTuple):
    """Over the steps of a window so far, for each parameter."""

    state: PyTree
    row: AnyArray
    moved: PyTree
    drift: PyTree  # the summed slopes
    squares: PyTree


class Schedule(NamedTuple):
    batches: Minibatches
    max_steps: int
    shortest_window: int = _SHORTEST_WINDOW
    even: float = 1e-4  # a variance of the log weights at which the guide is the posterior
    most_levels: int | None = None

    def brief(self) -> "Schedule":
        """For a rough fit, which is only to learn coordinates from."""
        return self._replace(max_steps=min(self.max_steps, _BRIEF), most_levels=1)

    @property
    def window(self) -> int:
        epochs = math.ceil(self.shortest_window / self.batches.epoch)
        longest = max(_LONGEST_WINDOW, self.shortest_window)
        return min(epochs * self.batches.epoch, longest, self.max_steps)

    @property
    def levels(self) -> int:
        """Minibatches need steps so small that they average over several epochs, if time allows."""
        if self.most_levels is not None:
            return self.most_levels
        wanted = math.ceil(math.log2(self.batches.epoch)) + 4
        return max(_LEVELS, min(wanted, int(math.log2(self.max_steps)) - 2))

    def anneal(
        self,
        advance: Callable[[AnnealState], tuple[AnnealState, AnyArray]],
        start: AnnealState,
        dtype: DType,
        bar: Bar,
    ) -> AnnealResult:
        """`advance` is `run_window` with its step, compiled or not."""

        def one_window(result: AnnealResult) -> AnnealResult:
            place, elbo = advance(result.place)
            steps, level, elbo = host.on_host((place.steps, place.level, elbo))
            if not is_traced(elbo):
                note = f"step {steps}, ELBO {elbo.mean():.1f}"
                bar.show("Fitting", int(level), self.levels, note)
            history = host.write_at(result.elbo, elbo.astype(dtype), steps - self.window)
            return AnnealResult(
                place._replace(steps=steps, level=level), history, level >= self.levels
            )

        def goes_on(result: AnnealResult) -> AnyArray:
            return ~result.converged & (result.place.steps + self.window <= self.max_steps)

        blank = AnnealResult(start, np.zeros(self.max_steps, dtype), np.False_)
        return host.repeat_while(goes_on, one_window, blank)

    def run_window(self, step: Step, place: AnnealState) -> tuple[AnnealState, AnyArray]:
        """With the ELBO's estimate at each step."""
        xp, origin = array_module(place), place.average
        share = (0.5**place.level).astype(jax.tree.leaves(origin)[0].dtype)

        def one_step(so_far: _Totals, number: AnyArray) -> tuple[_Totals, AnyArray]:
            taken = step(so_far.state, place.steps + number, share, so_far.row)
            # Each distance from the origin is small, so they sum accurately.
            moved = jax.tree.map(lambda s, x, o: s + (x - o), so_far.moved, taken.params, origin)
            drift = jax.tree.map(operator.add, so_far.drift, taken.slope)
            squares = jax.tree.map(lambda s, x: s + xp.square(x), so_far.squares, taken.slope)
            row = self.batches.after(so_far.row)
            return _Totals(taken.state, row, moved, drift, squares), taken.log_weights

        zeros = jax.tree.map(xp.zeros_like, origin)
        start = _Totals(place.state, place.row, moved=zeros, drift=zeros, squares=zeros)
        (state, row, moved, *slopes), log_weights = host.scan(one_step, start, self.window)
        drift, squares = (xp.concatenate([x.ravel() for x in jax.tree.leaves(s)]) for s in slopes)
        # A slope that is only noise sums to about the root of its summed squares, or less.
        ratios = drift**2 / xp.where(squares > 0, squares, 1)
        is_at_rest = (ratios.mean() < 1.5) & (ratios.max() < 4 + 2 * math.log(ratios.size))
        is_exact = log_weights.var() < self.even
        is_done = (is_at_rest | is_exact) & xp.isfinite(log_weights).any()
        if self.batches.names:
            # Batches leave a bias in proportion to the step, under noise that hides it from the
            # test. So each level lasts long enough to forget the bias of the one before.
            is_done &= place.steps + self.window >= 2 ** (place.level + 3)
        level = place.level + is_done
        average = jax.tree.map(lambda x, total: x + total / self.window, origin, moved)
        after = AnnealState(state, average, place.steps + self.window, row, level)
        return after, log_weights.mean(-1)

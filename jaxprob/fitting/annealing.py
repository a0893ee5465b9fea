"""The loop of a stochastic optimiser, which halves its steps whenever they stop going anywhere."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxprob.core import host
from jaxprob.core.arrays import is_traced
from jaxprob.core.host import array_module
from jaxprob.core.progress import Bar
from jaxprob.fitting.minibatches import Minibatches

_LEVELS = 6
_SHORTEST_WINDOW, _LONGEST_WINDOW = 40, 500


class Move(NamedTuple):
    state: Any
    params: Any  # to be averaged
    slope: Any  # what drove this step, for each of those
    log_weights: Any  # of its draws


# From a state, the step's number, the share of its full size that it takes, and the batch's row.
Step = Callable[[Any, Any, Any, Any], Move]


class Place(NamedTuple):
    """Where a fit stands between two windows of steps."""

    state: Any
    average: Any  # of the parameters over the last window
    steps: Any = np.int32(0)
    row: Any = np.uint32(0)
    level: Any = np.int32(0)  # how often the steps have been halved


class Trail(NamedTuple):
    place: Place
    elbo: Any  # at each step, and 0 past the last
    converged: Any


class Schedule(NamedTuple):
    batches: Minibatches
    max_steps: int

    @property
    def window(self) -> int:
        epochs = math.ceil(_SHORTEST_WINDOW / self.batches.epoch)
        return min(epochs * self.batches.epoch, _LONGEST_WINDOW, self.max_steps)

    @property
    def levels(self) -> int:
        """Minibatches need steps so small that they average over several epochs, if time allows."""
        wanted = math.ceil(math.log2(self.batches.epoch)) + 4
        return max(_LEVELS, min(wanted, int(math.log2(self.max_steps)) - 2))

    def anneal(self, advance: Callable[[Place], Any], start: Place, dtype: Any, bar: Bar) -> Trail:
        """`advance` is `run_window` with its step, compiled or not."""

        def one_window(trail: Trail) -> Trail:
            place, elbo = advance(trail.place)
            steps, level, elbo = host.on_host((place.steps, place.level, elbo))
            if not is_traced(elbo):
                bar.show(
                    "Fitting", int(level), self.levels, f"step {steps}, ELBO {elbo.mean():.1f}"
                )
            history = host.write_at(trail.elbo, elbo.astype(dtype), steps - self.window)
            return Trail(place._replace(steps=steps, level=level), history, level >= self.levels)

        def goes_on(trail: Trail) -> Any:
            return ~trail.converged & (trail.place.steps + self.window <= self.max_steps)

        blank = Trail(start, np.zeros(self.max_steps, dtype), np.False_)
        return host.repeat_while(goes_on, one_window, blank)

    def run_window(self, step: Step, place: Place) -> tuple[Place, Any]:
        """With the ELBO's estimate at each step."""
        xp, origin = array_module(place), place.average
        share = (0.5**place.level).astype(jax.tree.leaves(origin)[0].dtype)

        def one_step(carry: tuple[Any, ...], number: Any) -> tuple[tuple[Any, ...], Any]:
            state, row, totals = carry
            move = step(state, place.steps + number, share, row)
            moved = jax.tree.map(operator.sub, move.params, origin)  # small, so it sums accurately
            news = moved, move.slope, jax.tree.map(xp.square, move.slope)
            carry = move.state, self.batches.after(row), jax.tree.map(operator.add, totals, news)
            return carry, move.log_weights

        start = place.state, place.row, (jax.tree.map(xp.zeros_like, origin),) * 3
        (state, row, (moved, *slopes)), log_weights = host.scan(one_step, start, self.window)
        drift, squares = (xp.concatenate([x.ravel() for x in jax.tree.leaves(s)]) for s in slopes)
        # A slope that is only noise sums to about the root of its summed squares, or less.
        ratios = drift**2 / xp.where(squares > 0, squares, 1)
        is_at_rest = (ratios.mean() < 1.5) & (ratios.max() < 4 + 2 * math.log(ratios.size))
        is_exact = log_weights.var() < 1e-4  # equal weights mean that the guide is the posterior
        is_done = (is_at_rest | is_exact) & xp.isfinite(log_weights).any()
        if self.batches.names:
            # Batches leave a bias in proportion to the step, under noise that hides it from the
            # test. So each level lasts long enough to forget the bias of the one before.
            is_done &= place.steps + self.window >= 2 ** (place.level + 3)
        level = place.level + is_done
        average = jax.tree.map(lambda x, total: x + total / self.window, origin, moved)
        return Place(state, average, place.steps + self.window, row, level), log_weights.mean(-1)

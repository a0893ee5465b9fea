"""Minimise a deterministic loss from several starts, and judge where it stopped."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxprob.core import host
from jaxprob.core.arrays import AnyArray, PyTree
from jaxprob.fitting.minimizing.by_optax import with_optimizer
from jaxprob.fitting.minimizing.landscape import Landscape, Params, rounding_error, slack
from jaxprob.fitting.minimizing.lbfgs import Descent, lbfgs
from jaxprob.fitting.minimizing.optimizers import Optimizer
from jaxprob.fitting.minimizing.probing import Faults, find_faults, look_around
from jaxprob.fitting.minimizing.saddle_escape import MOST_KICKED, NUM_KICKS, Kick


class Minimum(NamedTuple):
    params: PyTree
    loss: AnyArray
    settled: AnyArray  # it stopped by itself, and not for want of steps
    runaway: PyTree  # for each leaf: it has gone far, and the loss goes on falling beyond
    unsettled: PyTree  # for each leaf: the loss falls right beside it, or it is stuck at a wall
    ridge: PyTree = None  # for each leaf: other values of it are just as good
    collapsed: AnyArray = None  # the loss rests on the last digits of the data
    at_zero: PyTree = None  # for each leaf: it is a scale, whose best value is 0

    @property
    def converged(self) -> AnyArray:
        faults = jax.tree.leaves((self.runaway, self.unsettled, self.ridge, self.collapsed))
        return self.settled & jnp.isfinite(self.loss) & ~jnp.array(faults, bool).any()


class _End(NamedTuple):
    """Of one descent."""

    origin: AnyArray  # the start from which it came, before any kick
    x: AnyArray
    loss: AnyArray
    settled: AnyArray
    faults: Faults


class _Search(NamedTuple):
    """It descends from each start, and then from kicks to the best end, until two gain nothing."""

    ends: _End  # a row for each start and each kick
    kick: Kick  # the next
    ridge: AnyArray
    number: AnyArray = np.int32(0)
    misses: AnyArray = np.int32(0)

    @classmethod
    def before(cls, starts: AnyArray) -> "_Search":
        rows, size = len(starts) + NUM_KICKS, starts.shape[1]
        points = host.array_module(starts).pad(starts, ((0, NUM_KICKS), (0, 0)))
        flags, unseen = np.zeros((rows, size), bool), np.full(rows, np.inf, starts.dtype)
        ends = _End(points, points, unseen, settled=flags[:, 0], faults=Faults(flags, flags, flags))
        return cls(ends, Kick.none(starts[0]), ridge=flags[0])


def best_of(
    landscape: Landscape, starts: Params, optimizer: Optimizer | None, max_steps: int
) -> Minimum:
    """From starts that are stacked on a first axis. Of equal results, it takes the first."""
    count = len(jax.tree.leaves(starts)[0])
    if optimizer is None:
        descend = lbfgs(landscape, max_steps)
    else:
        descend = with_optimizer(landscape, optimizer, max_steps)
    with np.errstate(all="ignore"):
        search = host.repeat_while(
            lambda search: (search.number < count) | search.kick.is_needed,
            functools.partial(_try_next, landscape, descend, count),
            _Search.before(landscape.flatten(starts, count)),
        )
        best = _best(search.ends)
    is_still_gaining = (search.number == count + NUM_KICKS) & (search.misses == 0)

    def by_leaf(flags: AnyArray) -> Params:
        return {name: x.any() for name, x in landscape.packing.unpack(flags).items()}

    return Minimum(
        params=landscape.packing.unpack(best.x),
        loss=best.loss,
        settled=best.settled,
        runaway=by_leaf(best.faults.runaway),
        unsettled=by_leaf(best.faults.unsettled | search.kick.blurred | is_still_gaining),
        ridge=by_leaf(search.ridge),
    )


def _try_next(landscape: Landscape, descend: Descent, count: int, search: _Search) -> _Search:
    """Starts and kicks share one loop, so that a trace holds the optimiser once."""
    xp, best, is_kicked = host.array_module(search), _best(search.ends), search.number >= count
    origin = xp.where(is_kicked, best.origin, search.ends.origin[search.number])
    x, settled = descend(xp.where(is_kicked, search.kick.base + search.kick.move, origin))
    around = look_around(landscape, x, x - origin)
    loss = around.here

    is_kept = ~is_kicked | (loss < best.loss - slack(best.loss))
    is_level = loss <= best.loss + 2 * rounding_error(best.loss)
    ridge = ~is_kept & (search.ridge | (is_level & search.kick.has_stuck(x)))
    end = _End(origin, x, xp.where(is_kept, loss, np.inf), settled, find_faults(around, x - origin))
    ends = jax.tree.map(
        lambda rows, row: host.write_at(rows, xp.asarray(row)[None], search.number),
        search.ends,
        end,
    )
    misses = xp.where(is_kept, 0, search.misses + 1)
    search = _Search(ends, search.kick, ridge, search.number + 1, misses)
    return search._replace(kick=_next_kick(landscape, search, search.number - count))


def _next_kick(landscape: Landscape, search: _Search, number: AnyArray) -> Kick:
    best = _best(search.ends)
    if landscape.packing.size > MOST_KICKED:
        return Kick.none(best.x)
    is_at_rest = best.settled & (abs(best.loss) < np.inf)
    is_due = (number >= 0) & (number < NUM_KICKS) & (search.misses < 2) & is_at_rest
    # Along a ridge the optimiser drifts, as far as to starve a component of a mixture.
    base = host.array_module(best).where(best.faults.idle, best.origin, best.x)
    branches = [
        lambda: Kick.none(best.x),
        lambda: Kick.of(landscape, base, best.loss, number),
    ]
    return host.switch(is_due.astype(np.int32), branches)


def _best(ends: _End) -> _End:
    least = ends.loss.min()
    is_best = (ends.loss <= least + rounding_error(least)) | (ends.loss == least)
    best = jax.tree.map(lambda rows: rows[is_best.argmax()], ends)
    # A start that was already far out has not seen itself run away, but another may have.
    runaway = (ends.faults.runaway & is_best[:, None]).any(0)
    return best._replace(faults=best.faults._replace(runaway=runaway))

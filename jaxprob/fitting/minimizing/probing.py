"""Test the point at which an optimiser stopped, by the loss around it.

A small gradient would prove nothing: it also vanishes on the way to infinity, and never at a kink.
"""

from typing import NamedTuple

import numpy as np

from jaxprob.core.arrays import AnyArray, PyTree
from jaxprob.core.host import array_module
from jaxprob.fitting.minimizing.landscape import Landscape, Moves, rounding_error, slack

_MOST_PROBED = 32  # coordinates: those that have moved furthest
_FAR = 3


class Surroundings(NamedTuple):
    """The loss at a point that was reached by some travel, and around it."""

    here: AnyArray
    all_on: AnyArray  # a quarter of the travel further
    all_back: AnyArray  # where the travel began
    # The rest are along one axis at a time.
    axes: AnyArray
    near_on: AnyArray  # 2 further
    far_on: AnyArray
    back: AnyArray
    beside: AnyArray  # (side, distance, axis)


class Faults(NamedTuple):
    """For each coordinate."""

    runaway: AnyArray  # it has gone far, and the loss goes on falling beyond
    unsettled: AnyArray  # the loss falls right beside it, or it is stuck at a wall
    idle: AnyArray  # its travel has gained nothing


def look_around(
    landscape: Landscape, x: AnyArray, travel: AnyArray, data: PyTree = None
) -> Surroundings:
    xp = array_module(x, travel)
    axes = xp.argsort(-abs(travel), stable=True)[:_MOST_PROBED].astype(np.int32)
    distances = 10.0 ** -np.arange(1, np.finfo(x.dtype).precision, 2)
    aside = np.multiply.outer([1, -1], distances).astype(x.dtype).reshape(-1, 1)
    own = travel[axes]
    steps = xp.vstack([2 * xp.sign(own), own / 4, -own, aside * (1 + abs(x[axes]))[None]])
    moves = Moves(
        share=np.pad(np.array([0, 0.25, -1], x.dtype), (0, steps.size)),
        axis=xp.pad(xp.tile(axes, len(steps)), (3, 0)),
        step=xp.pad(steps.ravel(), (3, 0)),
    )
    losses = landscape.survey(x, travel, moves, data)
    by_axis = losses[3:].reshape(steps.shape)
    return Surroundings(
        here=losses[0],
        all_on=losses[1],
        all_back=losses[2],
        axes=axes,
        near_on=by_axis[0],
        far_on=by_axis[1],
        back=by_axis[2],
        beside=by_axis[3:].reshape(2, -1, len(axes)),
    )


def find_faults(around: Surroundings, travel: AnyArray) -> Faults:
    value, beside = around.here, around.beside

    def is_no_higher(other: AnyArray) -> AnyArray:
        return (other <= value + rounding_error(value)) | (other == -np.inf)

    def is_far_higher(other: AnyArray) -> AnyArray:
        return other > value + 40 * slack(value)

    def by_coordinate(flags: AnyArray) -> AnyArray:
        is_axis = around.axes[:, None] == np.arange(travel.size, dtype=np.int32)[None]
        return (flags[:, None] & is_axis).any(0)

    # The long move may overflow. The short one alone could be lost in a wide, flat minimum.
    goes_on = is_no_higher(around.near_on)
    goes_on &= is_no_higher(around.far_on) | (around.far_on == np.inf)
    go_on_together = is_no_higher(around.all_on) & ~goes_on.any()

    is_wall, rises = beside == np.inf, (beside > value + slack(value)) & (beside < np.inf)
    at_wall = (is_wall.any(1) & ~rises.any(1) & rises.any(1)[::-1]).any(0)
    falls = (beside < value - slack(value)).any((0, 1))

    # A wall counts, since a scale meets one once it is as small as floats go.
    has_run_far = (by_coordinate(goes_on | at_wall) | go_on_together) & (abs(travel) > _FAR)
    # The coefficient of a large covariate runs off within a short way. It shows by a loss that is
    # steep behind it and level ahead, which no bowl is.
    is_level_ahead = goes_on | (go_on_together & is_far_higher(around.all_back))
    is_on_a_shelf = by_coordinate(is_level_ahead & is_far_higher(around.back))
    return Faults(
        runaway=has_run_far | is_on_a_shelf,
        unsettled=by_coordinate(falls | at_wall),
        idle=by_coordinate(around.back <= value + slack(value)),
    )

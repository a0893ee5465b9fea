"""The windows of a run. Each is one block of every chain."""

import enum
import itertools
from typing import NamedTuple

import numpy as np

from jaxprob.core.arrays import AnyArray
from jaxprob.core.differences import STEPS
from jaxprob.mcmc._algorithm import Kernel
from jaxprob.sampling.adaptation.metric_shape import MetricShape
from jaxprob.sampling.engine.block import CAPACITY
from jaxprob.targets import starts

DIRECTIONS = CAPACITY // (2 * len(STEPS))  # along which one window checks the gradient


class WindowKind(enum.IntEnum):
    START = 0  # evaluate candidates for the first point
    EXPLORE = 1  # each chain finds the typical set by itself, with its own metric
    POOL = 2  # the chains learn one metric together
    SETTLE = 3  # the metric is fixed, and the step size settles
    CHECK = 4  # if the step size is suspiciously small, compare with finite differences
    SAMPLE = 5
    RECENTRE = 6  # the chains learn new coordinates, in which the next window replays their draws


class Window(NamedTuple):
    kind: AnyArray
    length: AnyArray
    limit: AnyArray
    last: AnyArray = False  # of its kind
    replays: AnyArray = False

    @property
    def probes(self) -> AnyArray:
        """Whether it only evaluates the density, at given points."""
        return self.is_one_of(WindowKind.START, WindowKind.CHECK) | self.replays

    def is_one_of(self, *kinds: WindowKind) -> AnyArray:
        return sum(self.kind == kind.value for kind in kinds) > 0


# Where the windows end, as fractions of the warm-up. They are short while estimates go stale fast.
_EXPLORE_ENDS = (0.0125, 0.025, 0.0375, 0.05, 0.075, 0.1, 0.125, 0.15, 0.2, 0.25, 0.3)
_POOL_ENDS = (0.35, 0.45, 0.6, 0.85)
_SHORTEST_WINDOW = 5
_SHORTEST_RECENTRING = 7
_SHORTEST_SETTLING = 20
LEAST_TO_RECENTRE = 50  # transitions of warm-up


def default_warmup(shape: MetricShape, num_chains: int) -> int:
    """300 draws, or more if that gives a whole matrix too few draws for each dimension."""
    # The automatic metric keeps only directions that stand out, which fewer draws show.
    each = 0 if not shape.learns_matrices else 20 if shape.step_cost is None else 6
    return int(np.clip(each * shape.size // num_chains, 300, 1000))


def with_recentring(windows: tuple[Window, ...]) -> tuple[Window, ...]:
    """Each long enough window that teaches the metric first teaches the coordinates."""

    planned = []
    for window in windows:
        teaches = window.kind in (WindowKind.EXPLORE, WindowKind.POOL)
        if teaches and window.length >= _SHORTEST_RECENTRING:
            planned.append(window._replace(kind=WindowKind.RECENTRE, last=False))
            window = window._replace(limit=1, replays=True)
        planned.append(window)
    return tuple(planned)


def plan_warmup(kernel: Kernel, num_warmup: int) -> tuple[Window, ...]:
    latest = num_warmup - _SHORTEST_SETTLING

    def lengths_of(start: int, fractions: tuple[float, ...]) -> list[int]:
        ends = [start]
        for end in (min(round(fraction * num_warmup), latest) for fraction in fractions):
            if end >= ends[-1] + _SHORTEST_WINDOW:
                ends.append(end)
        return [b - a for a, b in itertools.pairwise(ends)]

    def windows(kind: WindowKind, lengths: list[int]) -> list[Window]:
        pieces = [piece for length in lengths for piece in _split(length)]
        return [
            Window(kind, n, kernel.max_length, i == len(pieces) - 1) for i, n in enumerate(pieces)
        ]

    exploring = lengths_of(0, _EXPLORE_ENDS)
    pooling = lengths_of(sum(exploring), _POOL_ENDS)
    explore = windows(WindowKind.EXPLORE, exploring)
    if "max_tree_depth" in kernel.options:
        # Deep trees are wasted on a metric that is about to be replaced.
        explore = [s._replace(limit=min(s.limit, 5 + i // 3)) for i, s in enumerate(explore)]
    check = Window(WindowKind.CHECK, 2 * len(STEPS) * DIRECTIONS, 1)
    return (
        Window(WindowKind.START, starts.NUM_CANDIDATES, 1),
        *explore,
        *([check] if explore else []),
        *windows(WindowKind.POOL, pooling),
        *windows(WindowKind.SETTLE, [num_warmup - sum(exploring) - sum(pooling)]),
        check._replace(last=True),
    )


def sampling_windows(kernel: Kernel, transitions: int) -> list[Window]:
    lengths = (min(transitions - done, CAPACITY) for done in range(0, transitions, CAPACITY))
    return [Window(WindowKind.SAMPLE, length, kernel.max_length) for length in lengths]


def _split(length: int) -> list[int]:
    """Nearly equal pieces that each fit a block."""
    count = -(-length // CAPACITY)
    return [(length + i) // count for i in range(count)]

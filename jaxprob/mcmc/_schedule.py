"""The stages of a run. Each is one segment of every chain."""

import enum
import itertools
from typing import Any, NamedTuple

import numpy as np

from jaxprob.core.differences import STEPS
from jaxprob.mcmc._algorithm import Algorithm
from jaxprob.mcmc._form import Form
from jaxprob.mcmc._nuts import Nuts
from jaxprob.mcmc._segment import CAPACITY
from jaxprob.models import starts

DIRECTIONS = CAPACITY // (2 * len(STEPS))  # along which one stage checks the gradient


class Kind(enum.IntEnum):
    START = 0  # evaluate candidates for the first point
    EXPLORE = 1  # each chain finds the typical set by itself, with its own metric
    POOL = 2  # the chains learn one metric together
    SETTLE = 3  # the metric is fixed, and the step size settles
    CHECK = 4  # if the step size is suspiciously small, compare with finite differences
    SAMPLE = 5


class Stage(NamedTuple):
    kind: Any
    length: Any
    limit: Any
    last: Any = False  # of its kind


# Where the windows end, as fractions of the warm-up. They are short while estimates go stale fast.
_EXPLORE_ENDS = (0.0125, 0.025, 0.0375, 0.05, 0.075, 0.1, 0.125, 0.15, 0.2, 0.25, 0.3)
_POOL_ENDS = (0.35, 0.45, 0.6, 0.85)
_SHORTEST_WINDOW = 5
_SHORTEST_SETTLING = 20


def default_warmup(form: Form, num_chains: int) -> int:
    """300 draws, or more if that gives a whole matrix too few draws for each dimension."""
    return int(np.clip(20 * form.size // num_chains, 300, 1000)) if form.learns_matrices else 300


def plan_warmup(algorithm: Algorithm, num_warmup: int) -> tuple[Stage, ...]:
    latest = num_warmup - _SHORTEST_SETTLING

    def windows(start: int, fractions: tuple[float, ...]) -> list[int]:
        ends = [start]
        for end in (min(round(fraction * num_warmup), latest) for fraction in fractions):
            if end >= ends[-1] + _SHORTEST_WINDOW:
                ends.append(end)
        return [b - a for a, b in itertools.pairwise(ends)]

    def stages(kind: Kind, lengths: list[int]) -> list[Stage]:
        pieces = [piece for length in lengths for piece in _split(length)]
        return [Stage(kind, n, algorithm.limit, i == len(pieces) - 1) for i, n in enumerate(pieces)]

    exploring = windows(0, _EXPLORE_ENDS)
    pooling = windows(sum(exploring), _POOL_ENDS)
    explore = stages(Kind.EXPLORE, exploring)
    if isinstance(algorithm, Nuts):
        # Deep trees are wasted on a metric that is about to be replaced.
        explore = [s._replace(limit=min(s.limit, 5 + i // 3)) for i, s in enumerate(explore)]
    check = Stage(Kind.CHECK, 2 * len(STEPS) * DIRECTIONS, 1)
    return (
        Stage(Kind.START, starts.COUNT, 1),
        *explore,
        *([check] if explore else []),
        *stages(Kind.POOL, pooling),
        *stages(Kind.SETTLE, [num_warmup - sum(exploring) - sum(pooling)]),
        check._replace(last=True),
    )


def sampling_stages(algorithm: Algorithm, transitions: int) -> list[Stage]:
    lengths = (min(transitions - done, CAPACITY) for done in range(0, transitions, CAPACITY))
    return [Stage(Kind.SAMPLE, length, algorithm.limit) for length in lengths]


def _split(length: int) -> list[int]:
    """Nearly equal pieces that each fit a segment."""
    count = -(-length // CAPACITY)
    return [(length + i) // count for i in range(count)]

"""Time calls against each other."""

import time

import jax
import numpy as np


def best_times(*calls, rounds=15, seconds=0.05):
    """The seconds that each call takes at best. They take turns, to meet the same noise."""

    def mean_time(call):
        start, count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < seconds:
            jax.block_until_ready(call())
            count += 1
        return elapsed / count

    for call in calls:
        jax.block_until_ready(call())
    return np.min([[mean_time(call) for call in calls] for _ in range(rounds)], 0)

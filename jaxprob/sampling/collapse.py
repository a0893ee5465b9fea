"""When the step size collapses: test the gradient, and stop the chains that would only crawl."""

import math

import jax
import numpy as np

from jaxprob.core.arrays import AnyArray
from jaxprob.core.differences import STEPS, judge_slope
from jaxprob.core.host import array_module
from jaxprob.sampling.engine.block import History
from jaxprob.sampling.schedule import DIRECTIONS, Window
from jaxprob.sampling.state import ChainStates
from jaxprob.targets.packing import Packing

# In whitened coordinates, a healthy step size is near 1.
_SUSPICIOUS_STEP = 0.02
_COLLAPSED_STEP = 1e-4


def is_suspicious(chains: ChainStates) -> AnyArray:
    return chains.tuner.log_step < math.log(_SUSPICIOUS_STEP)


def direction_of_each_site(packing: Packing) -> np.ndarray:
    return np.arange(len(packing.names)) % DIRECTIONS


def nearby_points(chains: ChainStates, packing: Packing, normals: AnyArray) -> AnyArray:
    """Pairs of points around each chain, along directions that each move only a few sites."""
    moves = (
        np.repeat(direction_of_each_site(packing), packing.sizes) == np.arange(DIRECTIONS)[:, None]
    )
    directions = moves * normals[:, :DIRECTIONS] * chains.scales[:, None]
    offsets = directions[:, :, None, None] * np.stack([STEPS, -STEPS])[..., None]
    return chains.point.position[:, None] + offsets.reshape(len(offsets), -1, packing.size)


def check(chains: ChainStates, window: Window, history: History) -> ChainStates:
    """Judge the gradient from a history of `nearby_points`."""
    xp, shape, health = array_module(history), (DIRECTIONS, 2, len(STEPS)), chains.health
    position, value, gradient = (
        x[:, : math.prod(shape)].reshape(len(x), *shape, *x.shape[2:]) for x in history.point
    )
    rise = ((position[:, :, 0] - position[:, :, 1]) * gradient.mean(2)).sum(-1)
    verdict = judge_slope(value[:, :, 0], value[:, :, 1], rise, STEPS, xp.finfo(value.dtype).eps)
    checked = (is_suspicious(chains) & ~health.stopped)[:, None]
    verdict = jax.tree.map(lambda new, old: xp.where(checked, new, old), verdict, health.gradient)
    # With a right gradient, a chain has until the end of warm-up to recover.
    collapsed = window.last & (chains.tuner.log_step < math.log(_COLLAPSED_STEP))
    stopped = health.stopped | verdict.wrong.any(-1) | collapsed
    return chains._replace(health=health._replace(stopped=stopped, gradient=verdict))

"""What the chains learn from each kind of block."""

import math

import jax
import numpy as np

from jaxprob.core.arrays import AnyArray
from jaxprob.core.host import array_module, is_known
from jaxprob.mcmc._integrator import Point
from jaxprob.mcmc._metric import Metric
from jaxprob.sampling.adaptation import low_rank
from jaxprob.sampling.adaptation.fisher import (
    Scatter,
    centred,
    estimate_root,
    estimate_scales,
    root_after_scaling,
)
from jaxprob.sampling.adaptation.low_rank import Rows
from jaxprob.sampling.adaptation.metric_shape import SMALL, MetricShape
from jaxprob.sampling.adaptation.step_size import final_log_step
from jaxprob.sampling.engine.block import CAPACITY, History, take_chains, take_row
from jaxprob.sampling.schedule import Window
from jaxprob.sampling.state import ChainStates
from jaxprob.targets import starts

_MEMORY = 0.5  # the weight that earlier windows keep when a pooled one is added
_MOST_UNLIKE = 8  # a ratio of scales
_NEGLIGIBLE = 30  # a ratio of masses, in nats
_MOST_EXPLORED = 20  # draws of one chain, in which to look for directions
_MOST_SEARCHED, _MOST_TRIED = 4, 16  # chains, in which to look for them and to measure them


def start(chains: ChainStates, window: Window, history: History) -> ChainStates:
    """Pick a starting point, and the metric 1 / |gradient| to go with it."""
    xp = array_module(history)
    index, found = starts.choose(history.point.log_density[:, : starts.NUM_CANDIDATES])
    donor = xp.where(found, xp.arange(len(found)), found.argmax())  # for those that found nothing
    point = take_chains(take_row(history.point, index), donor)
    scales = abs(point.gradient).clip(1e-2, 1e20) ** -0.5
    root = scales[..., None] * chains.metric.root if chains.metric.root.ndim == 3 else scales
    health = chains.health._replace(started=found, stopped=~found[donor])
    return chains._replace(point=point, metric=chains.metric._replace(root=root), health=health)


def move(chains: ChainStates, window: Window, history: History) -> ChainStates:
    return chains._replace(point=take_row(history.point, window.length - 1))


def explore(
    shape: MetricShape, chains: ChainStates, window: Window, history: History
) -> ChainStates:
    """Fit each chain's metric to its latest window alone, since earlier ones were far away."""
    position, _, gradient = history.point
    scatter = Scatter.of(position, gradient, window.length, shape.dense)
    metric = own_metrics(shape, scatter, chains.metric)
    if shape.max_rank and shape.size <= SMALL:
        rows = _scaled(history.point, metric.root, _MOST_EXPLORED, window.length)
        metric = metric._replace(low_rank=low_rank.from_rows(shape, rows, rows))
    return move(chains, window, history)._replace(metric=metric, tuner=chains.tuner.unsettled(0))


def pool(shape: MetricShape, chains: ChainStates, window: Window, history: History) -> ChainStates:
    """Restart the chains that lag, and fit one metric to all those that see the same scales."""
    xp, (position, log_density, gradient) = array_module(history), history.point
    latest = Scatter.of(position, gradient, window.length, shape.learns_matrices)
    own = jax.tree.map(lambda old, new: _MEMORY * old + new, chains.scatter, latest)
    source = _replace_laggards(chains, log_density.sum(-1) / window.length)
    restarted = take_chains(move(chains, window, history), source)
    previous, own, points = restarted.metric, *take_chains((own, history.point), source)
    scales = estimate_scales(own, restarted.scales)
    alike = _are_alike(xp.log(scales)) & ~chains.health.stopped

    def if_alike(x: AnyArray, otherwise: AnyArray) -> AnyArray:
        return xp.where(alike.reshape(-1, *[1] * (otherwise.ndim - 1)), x, otherwise)

    total = jax.tree.map(lambda x: if_alike(x, xp.zeros_like(x)).sum(0), own)
    points = jax.tree.map(lambda x: if_alike(x, xp.zeros_like(x)), points)
    typical = take_chains(previous, alike.argmax())
    shared = _shared_metric(shape, total, typical, points, window.length)
    others = previous if is_known(alike.all()) else own_metrics(shape, own, previous)
    metric, tuner = jax.tree.map(if_alike, shared, others), restarted.tuner.unsettled(2)
    return chains._replace(point=restarted.point, tuner=tuner, metric=metric, scatter=own)


def own_metrics(shape: MetricShape, scatter: Scatter, previous: Metric) -> Metric:
    """For each chain. A low-rank one is left without directions."""
    if shape.dense:
        return Metric(estimate_root(scatter, previous.root))
    empty = jax.tree.map(array_module(scatter).zeros_like, previous.low_rank)
    return Metric(estimate_scales(scatter, previous.root), empty)


def _shared_metric(
    shape: MetricShape, total: Scatter, previous: Metric, points: Point, length: AnyArray
) -> Metric:
    if not shape.max_rank:
        return own_metrics(shape, total, previous)
    xp, scales = array_module(total), estimate_scales(total, previous.root)
    if shape.learns_matrices:
        root = root_after_scaling(total, scales)
        return Metric(scales, low_rank.from_root(shape, root, total.count[0]))
    rows = _scaled(take_chains(points, slice(_MOST_TRIED)), scales, CAPACITY, length)
    count = rows.draws.shape[1]
    is_early = (xp.arange(count) < length // 2)[:, None]
    early = (xp.where(is_early, x, 0)[:_MOST_SEARCHED, : count // 2] for x in rows)
    search = Rows(*(x.reshape(-1, shape.size) for x in early))
    trial = Rows(*(xp.where(is_early, 0, x).reshape(-1, shape.size) for x in rows))
    found = low_rank.from_rows(shape, search, trial)
    if shape.shared:
        moving = np.count_nonzero(rows.draws.any((1, 2)))
        found = low_rank.with_shared(shape, found, rows, max(moving * (length - 1), 1))
    return Metric(scales, found)


def _scaled(points: Point, scales: AnyArray, most: int, length: AnyArray) -> Rows:
    """At most so many draws and gradients, centred, in coordinates divided by the scales."""
    length, scales = array_module(points).minimum(length, most), scales[..., None, :]
    draws, gradients = (centred(x[:, :most], length) for x in (points.position, points.gradient))
    return Rows(draws / scales, gradients * scales)


def settle(chains: ChainStates, window: Window, history: History) -> ChainStates:
    final = final_log_step(history.step_size, history.info.max_energy_error, window.length)
    log_step = array_module(history).where(window.last, final, chains.tuner.log_step)
    return move(chains, window, history)._replace(tuner=chains.tuner._replace(log_step=log_step))


def _are_alike(log_scales: AnyArray) -> AnyArray:
    """Which chains resemble the most typical one.

    A chain in a mode of another shape would spoil the others' metric, and their metric could push
    it out of that mode, which would then go unnoticed.
    """
    xp = array_module(log_scales)
    typical = abs(log_scales - xp.median(log_scales, 0)).max(-1).argmin()
    return abs(log_scales - log_scales[typical]).max(-1) < math.log(_MOST_UNLIKE)


def _replace_laggards(chains: ChainStates, mean_log_density: AnyArray) -> AnyArray:
    """For each chain its own index, or the best chain's if it is stuck where there is no mass.

    A low density alone proves nothing, since a broad mode has one. The mass around a chain is
    about its density times the volume of its metric, and that must be negligible too.
    """
    xp = array_module(mean_log_density)
    level = xp.where(chains.health.stopped, -xp.inf, mean_log_density)
    log_mass = level + xp.log(chains.scales).sum(-1)
    leader, margin = log_mass.argmax(), _NEGLIGIBLE + chains.scales.shape[-1]
    lagging = (level < level[leader] - margin) & (log_mass < log_mass[leader] - margin)
    return xp.where(lagging & ~chains.health.stopped, leader, xp.arange(len(level)))

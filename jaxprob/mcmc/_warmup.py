"""What the chains learn from each kind of segment."""

import math
from typing import Any

import jax
import numpy as np

from jaxprob.core.host import array_module
from jaxprob.mcmc import _low_rank
from jaxprob.mcmc._chains import Chains, take_chains, take_row
from jaxprob.mcmc._fisher import (
    Scatter,
    centred,
    estimate_root,
    estimate_scales,
    root_after_scaling,
)
from jaxprob.mcmc._form import SMALL, Form
from jaxprob.mcmc._integrator import Point
from jaxprob.mcmc._metric import Metric
from jaxprob.mcmc._schedule import Stage
from jaxprob.mcmc._segment import CAPACITY, History
from jaxprob.mcmc._step_size import final_log_step
from jaxprob.models import starts

_MEMORY = 0.5  # the weight that earlier windows keep when a pooled one is added
_MOST_UNLIKE = 8  # a ratio of scales
_NEGLIGIBLE = 30  # a ratio of masses, in nats
_MOST_EXPLORED = 20  # draws of one chain, in which to look for directions
_MOST_SEARCHED, _MOST_TRIED = 4, 16  # chains, in which to look for them and to measure them


def start(chains: Chains, stage: Stage, history: History) -> Chains:
    """Pick a starting point, and the metric 1 / |gradient| to go with it."""
    xp = array_module(history)
    index, found = starts.choose(history.point.log_density[:, : starts.COUNT])
    donor = xp.where(found, xp.arange(len(found)), found.argmax())  # for those that found nothing
    point = take_chains(take_row(history.point, index), donor)
    scales = abs(point.gradient).clip(1e-2, 1e20) ** -0.5
    root = scales[..., None] * chains.metric.root if chains.metric.root.ndim == 3 else scales
    health = chains.health._replace(started=found, stopped=~found[donor])
    return chains._replace(point=point, metric=chains.metric._replace(root=root), health=health)


def move(chains: Chains, stage: Stage, history: History) -> Chains:
    return chains._replace(point=take_row(history.point, stage.length - 1))


def explore(form: Form, chains: Chains, stage: Stage, history: History) -> Chains:
    """Fit each chain's metric to its latest window alone, since earlier ones were far away."""
    position, _, gradient = history.point
    metric = _own_metrics(
        form, Scatter.of(position, gradient, stage.length, form.dense), chains.metric
    )
    if form.room and form.size <= SMALL:
        rows = _scaled(history.point, metric.root, _MOST_EXPLORED, stage.length)
        metric = metric._replace(stretch=_low_rank.from_rows(form, rows, rows))
    return move(chains, stage, history)._replace(metric=metric, tuner=chains.tuner.unsettled(0))


def pool(form: Form, chains: Chains, stage: Stage, history: History) -> Chains:
    """Restart the chains that lag, and fit one metric to all those that see the same scales."""
    xp, (position, log_density, gradient) = array_module(history), history.point
    latest = Scatter.of(position, gradient, stage.length, form.learns_matrices)
    own = jax.tree.map(lambda old, new: _MEMORY * old + new, chains.scatter, latest)
    source = _replace_laggards(chains, log_density.sum(-1) / stage.length)
    point, tuner, previous, own, window = take_chains(
        (move(chains, stage, history).point, chains.tuner, chains.metric, own, history.point),
        source,
    )
    scales = estimate_scales(own, chains.scales[source])
    alike = _are_alike(xp.log(scales)) & ~chains.health.stopped

    def if_alike(x: Any, otherwise: Any) -> Any:
        return xp.where(alike.reshape(-1, *[1] * (otherwise.ndim - 1)), x, otherwise)

    total = jax.tree.map(lambda x: if_alike(x, xp.zeros_like(x)).sum(0), own)
    window = jax.tree.map(lambda x: if_alike(x, xp.zeros_like(x)), window)
    shared = _shared_metric(
        form, total, take_chains(previous, alike.argmax()), window, stage.length
    )
    others = previous if xp is np and alike.all() else _own_metrics(form, own, previous)
    metric = jax.tree.map(if_alike, shared, others)
    return chains._replace(point=point, tuner=tuner.unsettled(2), metric=metric, scatter=own)


def _own_metrics(form: Form, scatter: Scatter, previous: Metric) -> Metric:
    """For each chain. A low-rank one is left without directions."""
    if form.dense:
        return Metric(estimate_root(scatter, previous.root))
    stretch = jax.tree.map(array_module(scatter).zeros_like, previous.stretch)
    return Metric(estimate_scales(scatter, previous.root), stretch)


def _shared_metric(
    form: Form, total: Scatter, previous: Metric, window: Point, length: Any
) -> Metric:
    if not form.room:
        return _own_metrics(form, total, previous)
    xp, scales = array_module(total), estimate_scales(total, previous.root)
    if form.learns_matrices:
        root = root_after_scaling(total, scales)
        return Metric(scales, _low_rank.from_root(form, root, total.count[0]))
    rows = _scaled(take_chains(window, slice(_MOST_TRIED)), scales, CAPACITY, length)
    is_early = (xp.arange(rows[0].shape[1]) < length // 2)[:, None]
    half = rows[0].shape[1] // 2
    search = tuple(
        xp.where(is_early, x, 0)[:_MOST_SEARCHED, :half].reshape(-1, form.size) for x in rows
    )
    trial = tuple(xp.where(is_early, 0, x).reshape(-1, form.size) for x in rows)
    return Metric(scales, _low_rank.from_rows(form, search, trial))


def _scaled(window: Point, scales: Any, most: int, length: Any) -> tuple[Any, Any]:
    """At most so many draws and gradients, centred, in coordinates divided by the scales."""
    length, scales = array_module(window).minimum(length, most), scales[..., None, :]
    draws, gradients = (centred(x[:, :most], length) for x in (window.position, window.gradient))
    return draws / scales, gradients * scales


def settle(chains: Chains, stage: Stage, history: History) -> Chains:
    final = final_log_step(history.step_size, history.info.max_energy_error, stage.length)
    log_step = array_module(history).where(stage.last, final, chains.tuner.log_step)
    return move(chains, stage, history)._replace(tuner=chains.tuner._replace(log_step=log_step))


def _are_alike(log_scales: Any) -> Any:
    """Which chains resemble the most typical one.

    A chain in a mode of another shape would spoil the others' metric, and their metric could push
    it out of that mode, which would then go unnoticed.
    """
    xp = array_module(log_scales)
    typical = abs(log_scales - xp.median(log_scales, 0)).max(-1).argmin()
    return abs(log_scales - log_scales[typical]).max(-1) < math.log(_MOST_UNLIKE)


def _replace_laggards(chains: Chains, mean_log_density: Any) -> Any:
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

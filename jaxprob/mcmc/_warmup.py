"""What the chains learn from each kind of segment. Every function here has the same signature."""

import math
from typing import Any

import jax

from jaxprob._arrays import array_module
from jaxprob.mcmc._chains import Chains, take_chains, take_row
from jaxprob.mcmc._fisher import Scatter, estimate_root, estimate_scales
from jaxprob.mcmc._metric import Metric
from jaxprob.mcmc._schedule import Stage
from jaxprob.mcmc._segment import History
from jaxprob.mcmc._step_size import final_log_step
from jaxprob.models import starts

_MEMORY = 0.5  # the weight that earlier windows keep when a pooled one is added
_MOST_UNLIKE = 8  # a ratio of scales
_NEGLIGIBLE = 30  # a ratio of masses, in nats


def start(chains: Chains, stage: Stage, history: History) -> Chains:
    """Pick a starting point, and the metric 1 / |gradient| to go with it."""
    xp = array_module(history)
    index, found = starts.choose(history.point.log_density[:, : starts.COUNT])
    donor = xp.where(found, xp.arange(len(found)), found.argmax())  # for those that found nothing
    point = take_chains(take_row(history.point, index), donor)
    scales = abs(point.gradient).clip(1e-2, 1e20) ** -0.5
    root = scales[..., None] * chains.metric.root if chains.dense else scales
    health = chains.health._replace(started=found, stopped=~found[donor])
    return chains._replace(point=point, metric=Metric(root), health=health)


def move(chains: Chains, stage: Stage, history: History) -> Chains:
    return chains._replace(point=take_row(history.point, stage.length - 1))


def explore(chains: Chains, stage: Stage, history: History) -> Chains:
    """Fit each chain's metric to its latest window alone, since earlier ones were far away."""
    root = estimate_root(_scatter(chains, stage, history), chains.metric.root, chains.dense)
    return move(chains, stage, history)._replace(
        metric=Metric(root), tuner=chains.tuner.unsettled(0)
    )


def pool(chains: Chains, stage: Stage, history: History) -> Chains:
    """Restart the chains that lag, and fit one metric to all those that see the same scales."""
    xp = array_module(history)
    latest = _scatter(chains, stage, history)
    own = jax.tree.map(lambda old, new: _MEMORY * old + new, chains.scatter, latest)
    source = _replace_laggards(chains, history.point.log_density.sum(-1) / stage.length)
    point, tuner, previous, own = take_chains(
        (move(chains, stage, history).point, chains.tuner, chains.metric.root, own), source
    )
    scales = estimate_scales(own, chains.scales[source])
    alike = (_are_alike(xp.log(scales)) & ~chains.health.stopped)[:, None, None]
    shared = jax.tree.map(lambda x: xp.where(alike, xp.where(alike, x, 0).sum(0), x), own)
    metric = Metric(estimate_root(shared, previous, chains.dense))
    return chains._replace(point=point, tuner=tuner.unsettled(2), metric=metric, scatter=own)


def settle(chains: Chains, stage: Stage, history: History) -> Chains:
    final = final_log_step(history.step_size, history.info.max_energy_error, stage.length)
    log_step = array_module(history).where(stage.last, final, chains.tuner.log_step)
    return move(chains, stage, history)._replace(tuner=chains.tuner._replace(log_step=log_step))


def _scatter(chains: Chains, stage: Stage, history: History) -> Scatter:
    return Scatter.of(history.point.position, history.point.gradient, stage.length, chains.dense)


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

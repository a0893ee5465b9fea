"""What the chains learn from each kind of segment. Every function here has the same signature."""

from typing import Any

import jax

from jaxprob._arrays import array_module
from jaxprob.mcmc._chains import Chains, take_chains, take_row
from jaxprob.mcmc._fisher import Scatter, estimate_root
from jaxprob.mcmc._metric import Metric
from jaxprob.mcmc._schedule import Stage
from jaxprob.mcmc._segment import History
from jaxprob.mcmc._step_size import final_log_step
from jaxprob.models import starts

_MEMORY = 0.5  # the weight that earlier windows keep when a pooled one is added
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
    """Fit one metric to all chains, each about its own mean, and restart those that lag."""
    xp = array_module(history)
    leader, lagging = _find_laggards(chains, history.point.log_density.sum(-1) / stage.length)
    trusted = ~(lagging | chains.health.stopped)[:, None, None]
    scatter = jax.tree.map(
        lambda old, new: _MEMORY * old + xp.where(trusted, new, 0).sum(0),
        chains.scatter,
        _scatter(chains, stage, history),
    )
    root = estimate_root(scatter, chains.metric.root[leader], chains.dense)
    source = xp.where(lagging, leader, xp.arange(len(lagging)))
    return chains._replace(
        point=take_chains(move(chains, stage, history).point, source),
        tuner=take_chains(chains.tuner, source).unsettled(2),
        metric=Metric(xp.broadcast_to(root, chains.metric.root.shape)),
        scatter=scatter,
    )


def settle(chains: Chains, stage: Stage, history: History) -> Chains:
    final = final_log_step(history.step_size, history.info.max_energy_error, stage.length)
    log_step = array_module(history).where(stage.last, final, chains.tuner.log_step)
    return move(chains, stage, history)._replace(tuner=chains.tuner._replace(log_step=log_step))


def _scatter(chains: Chains, stage: Stage, history: History) -> Scatter:
    return Scatter.of(history.point.position, history.point.gradient, stage.length, chains.dense)


def _find_laggards(chains: Chains, mean_log_density: Any) -> tuple[Any, Any]:
    """The chain with the most mass around it, and those that are stuck where there is none.

    A low density alone proves nothing, since a broad mode has one. The mass around a chain is
    about its density times the volume of its metric, and that must be negligible too.
    """
    xp = array_module(mean_log_density)
    level = xp.where(chains.health.stopped, -xp.inf, mean_log_density)
    log_mass = level + xp.log(chains.scales).sum(-1)
    leader, margin = log_mass.argmax(), _NEGLIGIBLE + chains.scales.shape[-1]
    lagging = (level < level[leader] - margin) & (log_mass < log_mass[leader] - margin)
    return leader, lagging & ~chains.health.stopped

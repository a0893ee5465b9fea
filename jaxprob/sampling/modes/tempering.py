"""Non-reversible parallel tempering (Syed, Bouchard-Côté, Deligiannidis and Doucet).

Each chain is the top of a ladder, whose rungs sample reference^(1 - power) * target^power. The
reference is a normal distribution as wide as the prior, so the lowest rung is drawn exactly, and
a target needs no likelihood. Even and odd neighbours take turns to swap their points.

Heat favours wide modes, so a narrow one can be cut off from the ladder. The top rung therefore has
a second leg, to a mixture around the known peaks, from which it takes independent proposals.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxprob.core.arrays import AnyArray
from jaxprob.core.packed import Packed
from jaxprob.mcmc._integrator import Point
from jaxprob.mcmc._noise import Noise
from jaxprob.multimodal.peaks import Peak
from jaxprob.multimodal.regions import Regions
from jaxprob.multimodal.search import Survey
from jaxprob.sampling.adaptation.fisher import Scatter
from jaxprob.sampling.adaptation.metric_shape import MetricShape
from jaxprob.sampling.atlas import Ladder
from jaxprob.sampling.engine import placement
from jaxprob.sampling.engine.block import BlockSpec, History, take_chains
from jaxprob.sampling.host import Host
from jaxprob.sampling.plan import Stream
from jaxprob.sampling.state import ChainStates, Draws, RunState
from jaxprob.sampling.warmup import own_metrics
from jaxprob.sampling.windows import restored
from jaxprob.targets.staged import Evaluate, Gradient

_GROUP = 8  # rungs, of all the chains, that share a call
_MOST_RUNGS = 64
_ROUNDS = 8, 8, 16, 32, 64, 128, 64  # sweeps of tuning. The last only settles the step sizes
_DEEPEST_TREE = 5  # below the top rung
_CLOUD = 2000
_BLOCK = 25  # sweeps between two states of the run


class _Tempered(NamedTuple):
    """In place of a `Gradient`. A rung's power and reference come with its coordinates."""

    gradient: Gradient

    def given(self, parameters: Packed) -> Evaluate:
        surrogates, power, centre, scales = parameters.open()
        evaluate = self.gradient.given(surrogates)

        def tempered(x: Array) -> tuple[Array, Array]:
            return _blend(Point(x, *evaluate(x)), power, centre, scales)[1:]

        return tempered

    def jump(self, parameters: Packed) -> None:
        """The posterior's own would not keep a rung's density."""


def _log_reference(x: AnyArray, centre: AnyArray, scales: AnyArray) -> AnyArray:
    return -(((x - centre) / scales) ** 2).sum(-1) / 2


def _blend(point: Point, power: AnyArray, centre: AnyArray, scales: AnyArray) -> Point:
    x, log_density, gradient = point
    log_density = power * log_density + (1 - power) * _log_reference(x, centre, scales)
    gradient = power[..., None] * gradient + (1 - power[..., None]) * (centre - x) / scales**2
    return Point(x, log_density, gradient)


class _Sweep(NamedTuple):
    """Its arrays have a row for each chain of each rung, from the lowest up."""

    before: Point  # under the tempered densities
    history: History
    rejections: np.ndarray  # the chance of one, for each pair of neighbours


class _Ladders:
    """All the chains' ladders, as they move. The points hold the target's own density."""

    def __init__(self, host: Host, home: ChainStates) -> None:
        self.host, self.home, self.count = host, home, len(home.num_gradients)
        self.prober, self.gradients = host.prober(home), 0
        kernel, mesh = host.plan.kernel.adaptive(), host.plan.mesh
        gradient = _Tempered(host.staged.gradient)
        self.advance = placement.from_host(
            gradient, kernel, mesh, host.threads, _GROUP * self.count
        )

    def sweep(
        self, rungs: ChainStates, ladder: Ladder, number: int, *, tunes: bool
    ) -> tuple[ChainStates, Ladder, _Sweep]:
        """One transition on every rung, and then the swaps."""
        plan, (total, size) = self.host.plan, rungs.point.position.shape
        dtype, powers = rungs.point.position.dtype, np.repeat(ladder.powers, self.count)
        seed = plan.seed(Stream.TEMPERING, int(tunes), plan.effort.restarts, number)
        noise = Noise.draw_on_host(seed, (total, 1), 1, size, dtype)
        is_nuts = "max_tree_depth" in plan.kernel.options
        below = min(plan.kernel.max_length, _DEEPEST_TREE) if is_nuts else plan.kernel.max_length
        limit = np.select([powers == 0, powers < 1], [0, below], plan.kernel.max_length)
        before = _blend(rungs.point, powers, ladder.centre, ladder.scales)
        inputs = rungs._replace(point=before).as_input(limit.astype(np.int32), noise)
        reference = (np.broadcast_to(x, (total, size)) for x in (ladder.centre, ladder.scales))
        parameters = Packed.of((inputs.evidence, powers, *reference), leading=1)
        accept = np.asarray(plan.warmup.target_accept if tunes and plan.warmup else 0.8, dtype)
        spec = BlockSpec(np.int32(0), np.int32(1), np.bool_(tunes), np.False_, accept)
        history = History.of(self.advance(spec, inputs._replace(evidence=parameters))[:, 0])
        self.gradients += int(history.info.n_steps.sum()) + total

        position = history.point.position.copy()
        position[: self.count] = ladder.centre + ladder.scales * noise.momentum[: self.count, 0]
        random = np.random.default_rng([*seed, 1])
        point = self._evaluated(position, ladder.leg, random)
        order, rejections = self._swaps(point, ladder, number % 2, random)
        is_rising = ladder.is_rising.ravel()[order].reshape(-1, self.count)
        round_trips = ladder.round_trips + is_rising[-1].sum(dtype=np.int32)
        is_rising[0], is_rising[-1] = True, False
        rungs = rungs._replace(point=take_chains(point, order), tuner=history.tuner)
        ladder = ladder._replace(is_rising=is_rising, round_trips=round_trips)
        return rungs, ladder, _Sweep(before, history, rejections)

    def _evaluated(
        self, position: np.ndarray, leg: Regions | None, random: np.random.Generator
    ) -> Point:
        """After a Metropolis-Hastings step of the top rung, which shares the call."""
        if leg is None:
            return Point(position, *self.prober(position))
        total, count = len(position), self.count
        position = np.vstack([position, leg.draw(random, count)], dtype=position.dtype)
        point = Point(position, *self.prober(position))
        old, new = np.split(
            point.log_density[-2 * count :] - leg.log_density(position[-2 * count :]), 2
        )
        order = np.arange(total)
        order[-count:] += count * (np.log(random.random(count)) < new - old)
        return take_chains(point, order)

    def _swaps(
        self, point: Point, ladder: Ladder, parity: int, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The new order of the points, and each pair's mean chance of a rejection."""
        reference = _log_reference(point.position.astype(float), ladder.centre, ladder.scales)
        ratios = (point.log_density - reference).reshape(-1, self.count)
        log_odds = -np.diff(ladder.powers)[:, None] * np.diff(ratios, axis=0)
        chances = np.nan_to_num(np.exp(np.minimum(log_odds, 0)))
        is_due = np.arange(len(chances))[:, None] % 2 == parity
        lower = np.flatnonzero(is_due & (random.random(chances.shape) < chances))
        order = np.arange(ratios.size)
        order[lower], order[lower + self.count] = lower + self.count, lower
        # No spacing would help a draw of the reference that lies outside the support.
        is_possible = np.isfinite(log_odds)
        return order, ((1 - chances) * is_possible).sum(1) / is_possible.sum(1).clip(1)


def set_up(
    host: Host, state: RunState, peaks: list[Peak], prior: np.ndarray
) -> tuple[RunState, np.ndarray]:
    """With tuned ladders. Also the last round's draws of the top rung, as rows."""
    ladders, numbers = _Ladders(host, state.chains), itertools.count()
    rungs, ladder, shape = _first_ladders(ladders, peaks, prior)
    for round, length in enumerate(_ROUNDS, 1):
        host.announce(f"Tuning {len(ladder.powers)} temperatures")
        scatter, rejections, top = rungs.scatter, 0.0, []
        for number in itertools.islice(numbers, length):
            rungs, ladder, sweep = ladders.sweep(rungs, ladder, number, tunes=True)
            rejections = rejections + sweep.rejections / length
            scatter = jax.tree.map(np.add, scatter, _scatter_of(sweep, ladders.count, shape.dense))
            top.append(rungs.point.position[-ladders.count :])
        if round < len(_ROUNDS):
            assert scatter is not None
            metric = jax.tree.map(_like, own_metrics(shape, scatter, rungs.metric), rungs.metric)
            rungs = rungs._replace(metric=metric, tuner=rungs.tuner.unsettled(2))
            rungs, ladder = _respaced(rungs, ladder, np.asarray(rejections), ladders.count)
    ladder = ladder._replace(round_trips=np.int32(0))
    state = state.replace(ensemble=rungs.after_warmup(), ladder=ladder)
    return state.after_paying(ladders.gradients), np.concatenate(top)


def with_leg(state: RunState, found: Survey, random: np.random.Generator) -> RunState:
    assert state.ladder is not None
    if len(found.peaks) < 2:
        return state
    clouds = [peak.cloud(random, _CLOUD) for peak in found.peaks]
    leg = Regions.of(clouds, np.log(found.weights + 0.1 / len(clouds)))
    return state.replace(ladder=state.ladder._replace(leg=leg))


def sample(host: Host, state: RunState) -> Iterator[RunState]:
    """Yield the state after each block of sweeps."""
    plan, ladders, top = host.plan, _Ladders(host, state.chains), slice(-state.num_chains, None)
    rungs, ladder = state.ensemble, state.ladder
    assert rungs is not None and ladder is not None and state.atlas is not None
    labellings = state.atlas.labellings
    while (done := int(state.transitions)) < (goal := plan.num_draws * plan.thin):
        rows, ladders.gradients = [], 0
        for number in range(done, min(done + _BLOCK, goal)):
            rungs, ladder, sweep = ladders.sweep(rungs, ladder, number, tunes=False)
            rows.append(take_chains(Draws.of(sweep.history._replace(point=rungs.point)), top))
        draws = jax.tree.map(lambda *xs: np.stack(xs, 1), *rows)
        draws = restored(host.context, state.chains, draws, done)
        draws = draws._replace(position=host.folded(labellings, draws.position))
        state = state.after(state.chains, draws, plan.thin, done).after_paying(ladders.gradients)
        yield (state := state.replace(ensemble=rungs, ladder=ladder))


def _first_ladders(
    ladders: _Ladders, peaks: list[Peak], prior: np.ndarray
) -> tuple[ChainStates, Ladder, MetricShape]:
    """Powers in geometric steps from where the target is first felt, and points at the peaks."""
    home, count = ladders.home, ladders.count
    size, dtype = home.point.position.shape[1], home.point.position.dtype
    low, centre, high = np.nanquantile(prior, [0.16, 0.5, 0.84], axis=0)
    reach = np.max([abs(x.position - centre) / 1.5 + x.whitening.scales for x in peaks], 0)
    scales = np.fmax((high - low) / 2, reach)
    random = ladders.host.plan.generator_for(Stream.MODES, 7)
    heights = ladders.prober(centre + scales * random.standard_normal((64, size)))[0]
    drop = np.nan_to_num(peaks[0].height - np.nanquantile(np.append(heights, peaks[0].height), 0.5))
    powers = np.append(0, np.geomspace(1 / np.clip(drop, 10, 1e20), 1, 2 * _GROUP - 1))

    total, shape = len(powers) * count, MetricShape.choose("auto", size, 0)
    shape = shape if shape.dense else MetricShape(size)
    position = np.array([peaks[i % len(peaks)].position for i in range(total)], dtype)
    power = np.repeat(powers, count)[:, None]
    widths = (power / peaks[0].whitening.scales ** 2 + (1 - power) / scales**2) ** -0.5
    rungs = ChainStates.blank(total, shape, dtype)
    root = widths[..., None] * rungs.metric.root if shape.dense else widths
    rungs = rungs._replace(
        point=Point(position, *ladders.prober(position)),
        metric=rungs.metric._replace(root=root.astype(dtype)),
        evidence=take_chains(home.evidence, np.zeros(total, int)),
    )
    powers, centre, scales = (x.astype(dtype) for x in (powers, centre, scales))
    return (
        rungs,
        Ladder(powers, centre, scales, np.zeros((len(powers), count), bool), np.int32(0)),
        shape,
    )


def _scatter_of(sweep: _Sweep, count: int, dense: bool) -> Scatter:
    """Of the moves within a rung, which unlike its points do not show the gaps between modes."""

    def products(after: np.ndarray, before: np.ndarray) -> np.ndarray:
        moves = np.nan_to_num(after.astype(float) - before).reshape(-1, count, after.shape[-1])
        return np.repeat(moves.mT @ moves if dense else (moves**2).sum(1)[..., None], count, 0)

    after, before = sweep.history.point, sweep.before
    draws = products(after.position, before.position)
    return Scatter(draws, products(after.gradient, before.gradient), np.full((1, 1, 1), count))


def _respaced(
    rungs: ChainStates, ladder: Ladder, rejections: np.ndarray, count: int
) -> tuple[ChainStates, Ladder]:
    """About twice as many rungs as the sum of the rejection rates, which are then all equal."""
    barrier = np.append(0, np.cumsum(rejections + 1e-3))
    number = int(np.clip(_GROUP * np.ceil((2.2 * barrier[-1] + 1) / _GROUP), _GROUP, _MOST_RUNGS))
    places = np.interp(np.linspace(0, barrier[-1], number), barrier, np.arange(len(barrier)))
    shift = float(ladder.powers[1]) / 20  # which lets the logarithm reach down to 0
    logs = np.interp(places, np.arange(len(barrier)), np.log(ladder.powers.astype(float) + shift))
    powers = np.concatenate([[0], np.exp(logs[1:-1]) - shift, [1]])
    # Each new rung takes after the nearest old one that was tuned.
    source = np.append(0, np.round(places[1:]).clip(1)).astype(int)
    rungs = take_chains(rungs, (source[:, None] * count + np.arange(count)).ravel())
    return rungs, ladder._replace(
        powers=_like(powers, ladder.powers), is_rising=ladder.is_rising[source]
    )


def _like(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    return new.astype(old.dtype)

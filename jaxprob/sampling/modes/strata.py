"""Stratified sampling: each mode has chains of its own, and a weight from bridge sampling.

Each draw of the run is the next draw of one mode's chain, so draws have equal weight.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from jaxprob.core.host import one_thread
from jaxprob.mcmc._integrator import Point
from jaxprob.multimodal.peaks import Peak
from jaxprob.multimodal.regions import Regions
from jaxprob.multimodal.rows import over_rows
from jaxprob.multimodal.search import Survey
from jaxprob.multimodal.symmetry import Labelling
from jaxprob.sampling.atlas import Atlas, Shares
from jaxprob.sampling.bridging.bridge import cross
from jaxprob.sampling.bridging.ratios import find_ratios
from jaxprob.sampling.host import Host
from jaxprob.sampling.modes.fence import Fence
from jaxprob.sampling.plan import Stream
from jaxprob.sampling.schedule import default_warmup, plan_warmup, with_recentring
from jaxprob.sampling.state import ChainStates, Draws, RunState
from jaxprob.sampling.windows import ready, restored
from jaxprob.targets.target import Target

_PILOT = 400  # draws of all of a mode's chains, by which its region is drawn and its exits counted
_WEIGHING = 2000  # draws for the first estimate of its mass
_MOST_DOUBLINGS = 4  # of those
_FREE_FLOW = 0.05  # the share of transitions that leave what is no mode of its own
_LEAST_WEIGHT = 1e-4
_BLOCK = 50  # draws of each chain, between two states of the run
_DECK = 100  # runs of draws, among which the modes have their exact shares


class _Stratum(NamedTuple):
    mode: int  # its number among the regions' owners
    chains: ChainStates
    points: np.ndarray  # (chain, draw, size): its latest draws, in its own coordinates


def outline(host: Host, home: ChainStates, found: Survey) -> Atlas:
    """Regions from the peaks' Gaussian approximations, in the coordinates of `home`."""
    if len(found.peaks) < 2:
        return Atlas(found.labellings)
    random = host.plan.generator_for(Stream.MODES, 1)
    clouds = [host.to_model(home, peak.cloud(random, 2 * _PILOT)) for peak in found.peaks]
    clouds = [host.folded(found.labellings, x[np.isfinite(x).all(1)]) for x in clouds]
    return Atlas(found.labellings, Regions.of(clouds, np.log(found.weights.clip(1e-6))))


def set_up(host: Host, state: RunState, found: Survey) -> RunState:
    """Tune chains at each peak, merge the peaks between which they flow, and weigh the rest."""
    home, atlas = state.chains, outline(host, state.chains, found)
    strata = []
    for mode, peak in enumerate(found.peaks):
        host.announce(f"Tuning in mode {mode + 1} of {len(found.peaks)}")
        strata.append(_tuned_at(host, home, peak, atlas, mode))
    strata = [_sampled(host, atlas, stratum, _PILOT, 0)[0] for stratum in strata]
    atlas = _redrawn(host, atlas, strata)
    everyone, shares = (
        {stratum.mode: stratum for stratum in strata},
        Shares(np.ones(1), np.zeros(1)),
    )
    if len(strata) > 1:
        host.announce("Weighing the modes")
        atlas, everyone = _merged(host, atlas, strata)
        assert atlas.regions is not None
        strata = [everyone[mode] for mode in np.unique(atlas.regions.owners)]
    if len(strata) > 1:
        strata, shares = _weighed(host, atlas, strata)
    everyone |= {stratum.mode: stratum for stratum in strata}
    state = state.after_paying(sum(x.chains.num_gradients.sum() for x in everyone.values()))

    if len(strata) == 1 and found.holds_all_visits:  # the peaks were one mode after all
        return state
    kept = [i for i in np.argsort(-shares.weights) if shares.weights[i] >= _LEAST_WEIGHT]
    state = state.with_groups([strata[i].chains.unpaid() for i in kept])
    if len(kept) == 1:
        return state.replace(
            ensemble=None, atlas=Atlas(atlas.labellings) if atlas.labellings else None
        )
    assert atlas.regions is not None
    numbers = np.full(len(found.peaks), -1)
    numbers[[strata[i].mode for i in kept]] = range(len(kept))
    regions = atlas.regions._replace(owners=numbers[atlas.regions.owners])
    shares = Shares(shares.weights[kept] / shares.weights[kept].sum(), shares.errors[kept])
    return state.replace(atlas=Atlas(atlas.labellings, regions, shares))


def sample(host: Host, state: RunState) -> Iterator[RunState]:
    """Yield the state after each block of draws."""
    plan, atlas, count = host.plan, state.atlas, state.num_chains
    assert atlas is not None and atlas.shares is not None
    while (done := state.num_draws) < plan.num_draws:
        stop = min((done // _BLOCK + 1) * _BLOCK, plan.num_draws)
        modes, groups, block = _allot(host, atlas.shares, count, done, stop), state.groups, None
        for mode in np.unique(modes).tolist():
            is_own = modes == mode
            length, seed = is_own.sum(1).max() * plan.thin, (2, plan.effort.restarts, done, mode)
            groups[mode], draws = host.sample(groups[mode], length, seed, Fence(host, atlas, mode))
            draws = draws.thinned(plan.thin, 0, np.zeros(count, bool))[0]
            draws = restored(host.context, groups[mode], draws, done * len(groups) + mode * _BLOCK)
            block = _dealt(block, draws, is_own)
        assert block is not None
        block = block._replace(position=host.folded(atlas.labellings, block.position))
        state = state.with_groups(groups)
        yield (state := state.replace(transitions=stop * plan.thin, kept=(*state.kept, block)))


def _dealt(block: Draws | None, draws: Draws, is_own: np.ndarray) -> Draws:
    """With each chain's draws of one mode, in their order, in the places of that mode."""
    places = np.arange(len(is_own))[:, None], is_own.cumsum(1) - 1
    spread = jax.tree.map(lambda x: x[places], draws)
    if block is None:
        return spread
    return jax.tree.map(lambda new, old: np.where(is_own.T, new.T, old.T).T, spread, block)


def _allot(host: Host, shares: Shares, count: int, start: int, stop: int) -> np.ndarray:
    """The mode of each draw, by systematic sampling.

    Where the weights are less exact than so many independent draws would make them, a chain stays
    in a mode for several draws. Every effective sample size and standard error then shows that.
    """
    plan = host.plan
    stay = int(np.clip(round(1000 * count / shares.effective_size), 1, 1000))
    size = _DECK * min(stay, 10)
    random = plan.generator_for(Stream.MODES, 3, plan.effort.restarts, start // size)
    levels = (
        np.arange(size) + (random.permutation(count)[:, None] + random.random()) / count
    ) / size
    modes = np.searchsorted(np.cumsum(shares.weights[:-1]), levels)
    runs = (np.arange(size) + random.integers(stay, size=(count, 1))) // stay
    places = np.take_along_axis(random.random((count, size + 1)), runs, 1)
    shuffled = np.take_along_axis(modes, np.argsort(places, axis=1, kind="stable"), 1)
    return shuffled[:, start % size : start % size + stop - start]


def _fence(host: Host, atlas: Atlas, mode: int) -> Fence | None:
    return None if atlas.regions is None else Fence(host, atlas, mode)


def _tuned_at(host: Host, home: ChainStates, peak: Peak, atlas: Atlas, mode: int) -> _Stratum:
    """A whole warm-up, which gives the mode a metric and coordinates of its own."""
    warmup, (count, size) = host.plan.warmup, home.point.position.shape
    assert warmup is not None
    dtype = home.point.position.dtype
    position = np.tile(peak.position.astype(dtype), (count, 1))
    blank = ChainStates.blank(count, warmup.shape, dtype)
    root = peak.whitening.colour(np.eye(size)).T if warmup.shape.dense else peak.whitening.scales
    chains = blank._replace(
        point=Point(position, *host.prober(home)(position)),
        metric=blank.metric._replace(root=np.stack([root] * count, dtype=dtype)),
        health=home.health,
        evidence=home.evidence,
        offset=home.offset,
    )
    windows = plan_warmup(host.plan.kernel, max(warmup.length, default_warmup(warmup.shape, count)))
    windows = with_recentring(windows) if host.plan.learns_coordinates else windows
    chains = ready(host.context, chains)
    for number, window in enumerate(windows[1:]):
        noise = host.noise(chains, window, Stream.MODES, 4, mode, number)
        chains, _ = host.through(chains, window, noise, _fence(host, atlas, mode))
    return _Stratum(mode, chains.after_warmup(), np.zeros((count, 0, size), dtype))


def _sampled(
    host: Host, atlas: Atlas, stratum: _Stratum, total: int, number: int
) -> tuple[_Stratum, list[int]]:
    """With about `total` new draws in place of its old ones. Also where its exits led."""
    fence, length = _fence(host, atlas, stratum.mode), max(total // len(stratum.points), 32)
    chains, draws = host.sample(stratum.chains, length, (5, stratum.mode, number), fence)
    return _Stratum(stratum.mode, chains, draws.position), fence.exits if fence else []


def _positions(host: Host, labellings: tuple[Labelling, ...], stratum: _Stratum) -> np.ndarray:
    return host.folded(labellings, host.to_model(stratum.chains, stratum.points))


def _redrawn(host: Host, atlas: Atlas, strata: list[_Stratum]) -> Atlas:
    """With the pivots and the regions that the draws give."""
    values = atlas.labellings and host.relabeller.constrain(
        np.concatenate(_positions(host, atlas.labellings, strata[0]))
    )
    labellings = tuple(Labelling.of(old.symmetry, values) for old in atlas.labellings)  # type: ignore[arg-type]
    if atlas.regions is None:
        return Atlas(labellings)
    clouds = [np.concatenate(_positions(host, labellings, stratum)) for stratum in strata]
    return Atlas(labellings, Regions.of(clouds, atlas.regions.log_weights))


def _merged(host: Host, atlas: Atlas, strata: list[_Stratum]) -> tuple[Atlas, dict[int, _Stratum]]:
    """A region that its chains keep trying to leave goes to the mode for which they make."""
    assert atlas.regions is not None
    owners, moved = atlas.regions.owners, {}
    for stratum in reversed(strata):
        moved[stratum.mode], exits = _sampled(host, atlas, stratum, _PILOT, 1)
        goals = owners[[x for x in exits if owners[x] != owners[stratum.mode]]]
        if len(goals) >= _FREE_FLOW * moved[stratum.mode].points[..., 0].size:
            owners = np.where(owners == owners[stratum.mode], np.bincount(goals).argmax(), owners)
    return atlas._replace(regions=atlas.regions._replace(owners=owners)), moved


def _weighed(host: Host, atlas: Atlas, strata: list[_Stratum]) -> tuple[list[_Stratum], Shares]:
    """The draws double until the weights are as exact as the run's own draws could show."""
    wanted = max(1000 * len(strata[0].points), 4 * host.plan.min_ess(len(strata[0].points)))
    masses, errors = np.zeros((2, len(strata)))
    doubtful = range(len(strata))
    for doubling in range(_MOST_DOUBLINGS + 1):
        for i in doubtful:
            strata[i], _ = _sampled(host, atlas, strata[i], _WEIGHING * 2**doubling, 2 + doubling)
            with one_thread():
                strata[i], masses[i], errors[i] = _bridged(host, atlas, strata[i], doubling)
        shares = Shares.of_masses(masses, errors)
        if shares.effective_size >= wanted or host.plan.effort.is_fixed:
            break
        influence = shares.weights * (1 - shares.weights) * errors
        doubtful = np.flatnonzero(influence >= influence.max() / 3)  # type: ignore[assignment]
    return strata, shares


def _bridged(
    host: Host, atlas: Atlas, stratum: _Stratum, number: int
) -> tuple[_Stratum, float, float]:
    """The log of the mass in its region, and the error of that."""
    chains, prober, fence = stratum.chains, host.prober(stratum.chains), Fence(host, atlas, 0)
    if atlas.labellings:  # which act on the model's own coordinates
        points = _positions(host, atlas.labellings, stratum)
        plain = over_rows(Target.log_density, host.context.target)

        def log_density(x: np.ndarray) -> np.ndarray:
            is_own = atlas.is_inside(stratum.mode, x, host.relabeller)
            return np.where(is_own, plain(x), -np.inf)
    else:
        points = stratum.points

        def log_density(x: np.ndarray) -> np.ndarray:
            return np.where(fence.modes_at(chains, x) == stratum.mode, prober(x)[0], -np.inf)

    if not (points.std((0, 1)) > 0).all():  # its chains could not move, so it is far too narrow
        return stratum, -np.inf, 0.0
    random = host.plan.generator_for(Stream.MODES, 6, stratum.mode, number)
    ratios = find_ratios(log_density, points, random)
    bridge = cross(ratios.at_posterior, ratios.at_proposal)
    paid = stratum._replace(chains=chains.after_paying(prober.count))
    return paid, bridge.estimate, np.hypot(bridge.error, ratios.rounding)

"""After warm-up: search for other modes, and arrange the chains for what is found."""

import jax
import numpy as np

from jaxprob.core.host import one_thread
from jaxprob.mcmc._metric import Metric
from jaxprob.multimodal.search import Terrain, Visit, search
from jaxprob.multimodal.whitening import LARGEST_DENSE, Whitening
from jaxprob.sampling.engine.block import take_chains
from jaxprob.sampling.host import Host
from jaxprob.sampling.modes import strata, tempering
from jaxprob.sampling.plan import Stream
from jaxprob.sampling.state import ChainStates, RunState

_VISIT = 12  # transitions, which show where each chain is and how far it roams
_LONG_VISIT = 64
_LEAST_GAP = 8  # standard deviations, in one unknown, between chains that are in different modes
_MOST_VISITS, _LEAST_VISITS = 32, 4
_MOST_WARMUPS = 16  # whose gradients the search may spend, while it keeps finding peaks


def is_due(host: Host, state: RunState) -> bool:
    # Each choice of a sparse regression's large coefficients is a peak, which the swaps reach.
    if host.staged.density.swaps is not None and host.plan.effort.modes == "search":
        return False
    is_fresh = not (state.num_starts or state.transitions or host.plan.effort.restarts)
    return host.plan.searches and is_fresh and not state.chains.health.stopped.any()


def survey_modes(host: Host, state: RunState) -> RunState:
    """Where there is one mode, and all chains are in it, they go on just as they were."""
    host.announce("Searching for modes")
    plan, home, draw, prober = host.plan, state.chains, host.from_prior(), host.prober(state.chains)
    visits, spent = _visits(host, state)
    terrain = Terrain(
        prober,
        host.relabeller,
        lambda number: draw(number, take_chains(home.evidence, 0)),
        lambda points: host.to_model(home, points),
    )
    random, whitening = plan.generator_for(Stream.MODES, 0), visits[0].whitening
    budget = _MOST_WARMUPS * max(home.num_gradients.mean(), 1000) * _LEAST_VISITS
    with one_thread():
        found = search(terrain, whitening, random, budget, visits)
    state = state.replace(num_starts=np.int32(found.num_starts))

    if plan.effort.modes == "temper" or not found.is_settled:
        state, top = tempering.set_up(host, state, found.peaks, terrain.from_prior(0))
        # The modes to report are those that the ladders have reached.
        from_top = terrain._replace(from_prior=lambda _: random.permutation(top))
        with one_thread():
            reached = search(from_top, whitening, random, budget / 8, visits, found.peaks)
        state = tempering.with_leg(state, reached, random)
        state = state.replace(atlas=strata.outline(host, home, reached))
    elif len(found.peaks) > 1 or not found.holds_all_visits:
        # With many unknowns, as under a horseshoe prior, each chain may have a peak to itself.
        is_doubtful = found.is_all_visited and len(whitening.scales) > LARGEST_DENSE
        overlap, gradients = _do_chains_overlap(host, home) if is_doubtful else (False, 0)
        state = (state if overlap else strata.set_up(host, state, found)).after_paying(gradients)
    dtype = home.point.position.dtype
    atlas, ladder = jax.tree.map(lambda x: _stored(x, dtype), (state.atlas, state.ladder))
    return state.replace(atlas=atlas, ladder=ladder).after_paying(spent + prober.count)


def _visits(host: Host, state: RunState) -> tuple[list[Visit], int]:
    """At least four, for which a few chains go on for longer. Also their gradients."""
    pieces = -(-_LEAST_VISITS // state.num_chains)
    _, draws = host.sample(state.chains, _VISIT * pieces, (0,))
    visits = [
        Visit(positions, log_densities, _whitening_of(take_chains(state.chains.metric, chain)))
        for chain in range(min(state.num_chains, _MOST_VISITS))
        for positions, log_densities in zip(
            np.split(draws.position[chain], pieces),
            np.split(draws.log_density[chain], pieces),
            strict=True,
        )
    ]
    return visits, int(draws.info.n_steps.sum())


def _do_chains_overlap(host: Host, chains: ChainStates) -> tuple[bool, int]:
    """In every unknown, and along the line to the others. Also the gradients that this took."""
    _, draws = host.sample(chains, _LONG_VISIT, (8,))
    spreads = np.sqrt(draws.position.var(1).mean(0))
    standard = (draws.position - draws.position.mean((0, 1))) / spreads
    # Each chain's direction comes from its first half, and is tried on the second.
    early, late = np.split(standard, 2, axis=1)
    along = late @ early.mean(1).T
    gaps = np.ptp(standard.mean(1), axis=0), np.ptp(along.mean(1), axis=0) / along.std(1).mean(0)
    is_near = gaps[0].max() < _LEAST_GAP and gaps[1].max() < _LEAST_GAP / 2
    return bool(is_near), int(draws.info.n_steps.sum())


def _whitening_of(metric: Metric) -> Whitening:
    root = metric.root.astype(float)
    if root.ndim == 2:
        return Whitening.of_root(root)
    if metric.low_rank is None:
        return Whitening.diagonal(root)
    directions, gains, rank = metric.low_rank
    return Whitening(root, directions[:rank].astype(float), gains[:rank].astype(float))


def _stored(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """As a finished run holds it, so that one that is extended decides as an unbroken one does."""
    return x if x.dtype == bool else x.astype(dtype if x.dtype.kind == "f" else np.int32)

"""Notice that float32 cannot resolve a density, so that the run may start again in float64."""

import numpy as np

from jaxprob.sampling import collapse
from jaxprob.sampling.host import Host
from jaxprob.sampling.schedule import Window, WindowKind
from jaxprob.sampling.state import ChainStates, RunState
from jaxprob.targets.precision import analysed_in_float64, has_float64

_NUDGES = 4  # of each chain's point
# Noise in the log density that explains a tiny step size, and that is too much for any.
_SUSPECT_NOISE, _LARGEST_NOISE = 0.05, 0.5


class NeedsFloat64(Exception):
    """Ends a run in float32. It carries the analysis of the target in float64."""


def watch(host: Host, chains: ChainStates, window: Window) -> ChainStates:
    """Before a window of warm-up, once the chains have had time to reach the typical set."""
    if window.kind == WindowKind.EXPLORE or window.replays or not _may_widen(host):
        return chains
    is_late = window.kind != WindowKind.RECENTRE or chains.scatter.count.any()  # type: ignore[union-attr]
    if is_late and collapse.is_suspicious(chains).any():
        return _resolved(_SUSPECT_NOISE, host, chains)
    if window.kind == WindowKind.CHECK and window.last:
        return _resolved(_LARGEST_NOISE, host, chains)
    return chains


def review(host: Host, state: RunState) -> None:
    """Of a run that has tried all else. A factorisation that fails is a wall in float32 alone."""
    info = state.all_draws().info
    if info.diverging.any() and _may_widen(host) and host.plan.effort.restarts:
        if np.isinf(info.max_energy_error[info.diverging]).mean() > 0.5:
            ask_for_float64(host)
        _resolved(_SUSPECT_NOISE, host, state.chains)


def ask_for_float64(host: Host) -> None:
    """It returns if there is no float64 to be had."""
    if _may_widen(host) and (analysis := analysed_in_float64(host.staged.analysis)):
        raise NeedsFloat64(analysis)


def _may_widen(host: Host) -> bool:
    is_narrow = host.context.target.dtype == np.float32
    return is_narrow and host.plan.warmup is not None and host.plan.mesh is None and has_float64()


def _resolved(limit: float, host: Host, chains: ChainStates) -> ChainStates:
    """The chains, if a change in the last digit of their points moves the density by less."""
    position = np.tile(chains.point.position, (_NUDGES, 1))
    signs = np.random.default_rng(0).choice([-1, 1], position.shape)
    nudged = position + signs * np.finfo(position.dtype).eps * (abs(position) + 1)
    changes = host.prober(chains)(nudged)[0].reshape(_NUDGES, -1) - chains.point.log_density
    if not np.median(abs(changes).max(0)) < limit:
        ask_for_float64(host)
    return chains.after_paying(len(nudged))

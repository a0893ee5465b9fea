"""What is wrong with a run, in words that name the sites and say what to try."""

from collections.abc import Iterator

import numpy as np

from jaxprob.core.arrays import AnyArray
from jaxprob.core.display import listing
from jaxprob.core.pytree import Pytree, static
from jaxprob.mcmc._algorithm import Kernel
from jaxprob.models.axis_labels import AxisLabels
from jaxprob.results.rows import element_names
from jaxprob.sampling.atlas import Shares
from jaxprob.sampling.collapse import direction_of_each_site
from jaxprob.sampling.mixing import LEAST_TRIPS_PER_ESS, Mixing
from jaxprob.sampling.state import Health
from jaxprob.targets.packing import Packing

_MOST_GROUPS = 3
_MOST_SATURATED = 0.05
_LEAST_ENERGY_FRACTION = 0.3
_NON_CENTRED = "a non-centred form, if reparameterize= does not reach their hierarchy"


class Findings(Pytree):
    """The arrays of one run, in NumPy, and what is needed to read them."""

    positions: np.ndarray  # (chain, draw, size)
    stats: dict[str, AnyArray]
    health: Health
    interrupted: np.ndarray
    packing: Packing = static()
    kernel: Kernel = static()
    legend: AxisLabels = static(default=AxisLabels())
    min_ess: float = static(default=400)
    shares: Shares | None = None  # of modes that were weighed
    round_trips: np.ndarray | None = None  # of a ladder


def find_problems(run: Findings, mixing: Mixing | None = None) -> list[str]:
    if not run.health.started.any():
        return [
            "No starting point has a finite density and gradient, so these are not draws. Call the"
            " sampler outside jit and vmap to learn which site is to blame."
        ]
    if run.packing.size == 0:  # the draws are exact
        return []
    with np.errstate(all="ignore"):
        if run.health.stopped.any():
            return [_describe_stop(run)]
        mixing = mixing or Mixing.of(run.positions)
        problems = (
            *_divergences(run),
            *_mixing(run, mixing),
            *_depth(run, mixing.ess),
            *_energy(run),
        )
        return [*_interruption(run), *_modes(run), *problems]


def _interruption(run: Findings) -> Iterator[str]:
    if run.interrupted:
        yield (
            f"The run was interrupted after {run.stats['lp'].shape[1]} draws in each chain."
            " run.extend goes on from there."
        )


def _worst_sites(run: Findings, badness: np.ndarray, threshold: float) -> str:
    """The sites with a coordinate at least this bad, the worst first."""
    parts = np.split(np.nan_to_num(badness, nan=-np.inf), np.cumsum(run.packing.sizes)[:-1])
    sites = {name: part for name, part in zip(run.packing.names, parts, strict=True) if part.size}
    names = sorted(sites, key=lambda name: -sites[name].max())
    names = [name for name in names if sites[name].max() >= threshold] or names[:1]
    return listing(x for name in names for x in _worst_groups(run, name, sites[name], threshold))


def _worst_groups(run: Findings, site: str, badness: np.ndarray, threshold: float) -> list[str]:
    """Its labelled elements that are this bad. If there are many, the site and the worst one."""
    shape, count = run.packing.shapes_by_site[site], max(int(np.sum(badness >= threshold)), 1)
    if not any(run.legend.labels_of(site, shape)):
        return [site]
    names = element_names(site, shape, run.legend)
    worst = [names[i] for i in np.argsort(-badness, kind="stable")[:count]]
    return worst if count <= _MOST_GROUPS else [site, worst[0]]


def _sites_that_go_with(run: Findings, signal: np.ndarray) -> str:
    """The sites that are most correlated with a signal of shape (chain, draw)."""
    positions = run.positions.reshape(signal.size, -1)
    # A stuck chain repeats one point, which would count as evidence against all of its coordinates.
    (starts,) = np.nonzero(np.append(True, (positions[1:] != positions[:-1]).any(1)))
    positions, signal = positions[starts], np.maximum.reduceat(signal.ravel(), starts)
    centred = signal - signal.mean(dtype=float)
    covariance = centred @ (positions - positions.mean(0)) / signal.size
    strength = np.nan_to_num(abs(covariance) / (positions.std(0) * centred.std()))
    # Below three standard errors a correlation may be chance, and only the strongest is named.
    return _worst_sites(run, strength, max(0.7 * strength.max(), 3 / signal.size**0.5))


def _describe_stop(run: Findings) -> str:
    stopped, verdict = run.health.stopped, run.health.gradient
    opening = (
        f"The step size collapsed to {run.stats['step_size'][stopped].min():.1g} in {stopped.sum()}"
        f" of {len(stopped)} chains, so they were stopped early and their draws repeat one point."
    )
    if verdict.wrong.any():
        guilty = verdict.wrong.any(0)[direction_of_each_site(run.packing)]
        names = [name for name, flag in zip(run.packing.names, guilty, strict=True) if flag]
        claimed, measured = verdict.claimed[verdict.wrong][0], verdict.measured[verdict.wrong][0]
        return (
            f"{opening} The gradient for {listing(names)} is wrong: along one direction it gives"
            f" the slope {claimed:.3g}, where finite differences give {measured:.3g}. Look for a"
            " mistaken custom_jvp or custom_vjp, or a stop_gradient, with jp.debug.check_grads."
        )
    conclusive = verdict.conclusive[stopped].all()
    found = "agrees with" if conclusive else "could not be compared with"
    return (
        f"{opening} The gradient {found} finite differences there, so the density of"
        f" {listing(run.packing.names)} is probably very narrow, noisy, or cut off by a"
        ' wall. Try float64, metric="dense", a longer warm-up, or a declared support for the wall.'
    )


def _divergences(run: Findings) -> Iterator[str]:
    diverging = run.stats["diverging"]
    if diverging.any():
        # A few divergences fall anywhere by chance. Near misses are many, and have the same cause.
        errors = np.log(np.nan_to_num(run.stats["max_energy_error"], nan=np.inf).clip(0.01, 10))
        can_adapt = run.kernel.options.get("adaptive_steps") is False
        yield (
            f"{diverging.sum()} of {diverging.size} transitions diverged, so the draws may miss a"
            f" region of high curvature. The divergences depend most on"
            f" {_sites_that_go_with(run, errors)}. Try {'adaptive_steps=True, or ' * can_adapt}a"
            f" higher target_accept, such as 0.95, or {_NON_CENTRED}."
        )


def _modes(run: Findings) -> Iterator[str]:
    if run.shares is not None and run.shares.effective_size < run.min_ess:
        yield (
            f"The weights of the modes are known only to within {run.shares.errors.max():.2f},"
            ' since a mode is far from normal. Try modes="temper".'
        )
    least = LEAST_TRIPS_PER_ESS * run.min_ess
    if run.round_trips is not None and run.round_trips < least:
        yield (
            f"Tempering made only {run.round_trips} round trips, and should make {least:.0f}, so"
            " modes may be missing or wrongly weighed. Try more draws, or narrower priors."
        )


def _mixing(run: Findings, mixing: Mixing) -> Iterator[str]:
    rhat, ess, draws = mixing.rhat, mixing.ess, run.stats["lp"].shape[1]
    if np.isnan(ess).any():
        sites = _worst_sites(run, 1.0 * np.isnan(ess), 1)
        if draws < 4:
            yield f"{draws} draws are too few to judge the mixing of {sites}. Raise num_draws."
        else:
            yield f"No chain ever moved in {sites}. Try more warm-up, another init=, or float64."
    worst = mixing.largest_healthy_rhat
    if (rhat > worst).any():
        yield (
            f"The chains disagree about {_worst_sites(run, rhat, worst)}: R-hat is up to"
            f" {np.nanmax(rhat):.3f}, and should be below {worst:.3g}. Try more draws and a longer"
            " warm-up. If it persists, the posterior may have several modes, or be improper."
        )
    least = run.min_ess
    if (ess < least).any():
        yield (
            f"The chains mix slowly in {_worst_sites(run, -ess, -least)}: the effective sample size"
            f" is as low as {np.nanmin(ess):.0f}, and should be at least {least:.0f}."
            " Try more draws."
        )


def _depth(run: Findings, ess: np.ndarray) -> Iterator[str]:
    if (limit := run.kernel.options.get("max_tree_depth")) is None:
        return
    share = np.mean(run.stats["tree_depth"] >= limit)
    if share > _MOST_SATURATED:
        slowest = _worst_sites(run, -ess, -2 * np.nan_to_num(ess, nan=np.inf).min())
        yield (
            f"{share:.0%} of the transitions reached the largest tree depth, {limit}, which cuts"
            f" them short. The slowest sites are {slowest}. Try a higher max_tree_depth,"
            ' metric="dense", or priors that identify them better.'
        )


def _energy(run: Findings) -> Iterator[str]:
    energy = run.stats["energy"].astype(float)
    if energy.shape[1] < 4 or run.shares is not None:  # modes have energies of their own
        return
    fraction = np.mean(np.diff(energy) ** 2, 1) / energy.var(1)
    if (fraction < _LEAST_ENERGY_FRACTION).any():
        yield (
            f"The energy fraction (E-BFMI) is as low as {np.nanmin(fraction):.2f}, and should be"
            f" above {_LEAST_ENERGY_FRACTION}, so the chains reach the tails slowly. The energy"
            f" depends most on {_sites_that_go_with(run, energy)}. Try lighter-tailed priors, or"
            f" {_NON_CENTRED}."
        )

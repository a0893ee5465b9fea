"""Whether a target is the one from which saved chains came.

A file holds no code, and a hash of the code would change with JAX. So the target is judged by its
unknowns, by its gradient where the chains stand, and by its density at draws and around them. What
rounding can explain is measured, by moving each point by its last digit.
"""

from typing import NamedTuple

import jax
import numpy as np

from jaxprob.core.arrays import AnyArray, gathered
from jaxprob.mcmc._integrator import Point
from jaxprob.sampling.engine.pacing import Pacer
from jaxprob.sampling.state import ChainStates, Draws, RunState
from jaxprob.targets.packing import Packing
from jaxprob.targets.staged import StagedTarget
from jaxprob.targets.target import Target
from jaxprob.tracing.staging import call_traced

_POINTS = 48  # for each chain, in each comparison
_NUDGES = 8  # of the point where a chain stands
_MARGIN = 30  # times the rounding that was measured


class Landmarks(NamedTuple):
    """Arrays that start with (chain, point)."""

    position: AnyArray
    log_density: AnyArray

    @classmethod
    def among(cls, draws: Draws) -> "Landmarks":
        rows = np.unique(np.linspace(0, draws.step_size.shape[1] - 1, _POINTS).astype(int))
        return cls(np.asarray(draws.position)[:, rows], np.asarray(draws.log_density)[:, rows])

    @classmethod
    def around(cls, chains: ChainStates, pacer: Pacer) -> "Landmarks":
        """Also where no draw goes, so that a wall is missed if it is taken away."""
        count, size = chains.point.position.shape
        steps = (
            np.random.default_rng(0).normal(size=(count, _POINTS, size)) * chains.scales[:, None]
        )
        position = chains.point.position[:, None] + steps * np.geomspace(0.5, 8, _POINTS)[:, None]
        position = position.astype(chains.point.position.dtype)
        return cls(position, _evaluate(chains, position, pacer).log_density)


def find_difference(
    staged: StagedTarget,
    packing: Packing,
    state: RunState,
    pacer: Pacer,
    landmarks: Landmarks | None = None,
) -> str | None:
    """It evaluates through the sampler's own program, and so compiles nothing."""
    target, chains = staged.target, state.chains
    if target.packing != packing:
        return f"the saved unknowns are {packing}, and not {target.packing}"
    centred = staged.density.blank()
    if _shapes(centred, 0) != _shapes(chains.evidence, 1):
        return f"the hierarchy around {list(chains.evidence or ())} has changed"
    if not chains.health.started.any():
        return None
    if chains.offset is not None:
        old, new = chains.offset[:1], np.array([np.nan if staged.offset is None else staged.offset])
        if _differs(old, new, new).any():
            return "the least squares of its regression have changed"
    known = [Landmarks(chains.point.position[:, None], chains.point.log_density[:, None])]
    known += [] if landmarks is None else [landmarks]
    if state.kept and staged.coordinates is None and staged.offset is None:  # or other terms
        known.append(Landmarks.among(state.all_draws()))
    for position, old in known:
        new, nudged = (
            _evaluate(chains, x, pacer).log_density for x in (position, _nudged(position))
        )
        if (differs := _differs(old, new, nudged) & chains.health.started[:, None]).any():
            return _describe(old[differs][0], new[differs][0])
    return "its slope has changed where a chain stands" if _slope_differs(chains, pacer) else None


def find_difference_at_draws(target: Target, packing: Packing, draws: Draws) -> str | None:
    """For a run that is only to be described, so no sampler is compiled."""
    if target.packing != packing:
        return f"the run's unknowns are {packing}, and not {target.packing}"
    position, old = Landmarks.among(draws)
    points = np.stack([position, _nudged(position)]).reshape(2 * old.size, target.size)
    found = call_traced(lambda target, x: jax.lax.map(target.log_density, x), target, points)
    new, nudged = np.asarray(gathered(found)).reshape(2, *old.shape)
    # A draw in the neck of a funnel has lost digits that the sampler's coordinates held.
    differs = _differs(old, new, nudged)
    return _describe(old[differs][0], new[differs][0]) if differs.mean() > 0.02 else None


def _differs(old: np.ndarray, new: np.ndarray, nudged: np.ndarray) -> np.ndarray:
    eps = np.finfo(old.dtype).eps
    with np.errstate(all="ignore"):
        rounding = np.nan_to_num(abs(nudged - new), posinf=0)
        typical = np.median(rounding / (1 + abs(np.nan_to_num(new)))) + 4 * eps
        allowed = _MARGIN * np.maximum(rounding, typical * (1 + abs(old))) + eps**0.5
        return np.where(np.isfinite(old), ~(abs(new - old) <= allowed), np.isfinite(new))


def _slope_differs(chains: ChainStates, pacer: Pacer) -> bool:
    """In a large sum a small term hides from the density, but not from its own site's slope."""
    position, _, old = chains.point
    points = _nudged(np.repeat(position[:, None], _NUDGES + 1, 1))
    points[:, 0] = position
    slopes, eps = _evaluate(chains, points, pacer).gradient, np.finfo(old.dtype).eps
    rounding = abs(slopes - slopes[:, :1]).max(1)
    allowed = _MARGIN * rounding + 10 * eps**0.5 * (1 / chains.scales + abs(old))
    return bool((abs(slopes[:, 0] - old) > allowed)[chains.health.started].any())


def _evaluate(chains: ChainStates, positions: np.ndarray, pacer: Pacer) -> Point:
    log_density, gradient = chains.prober(pacer)(positions.reshape(-1, positions.shape[-1]))
    return Point(
        positions, log_density.reshape(positions.shape[:2]), gradient.reshape(positions.shape)
    )


def _nudged(x: np.ndarray) -> np.ndarray:
    signs = np.random.default_rng(0).choice([-1, 1], x.shape)
    return (x + signs * np.finfo(x.dtype).eps * (abs(x) + 1)).astype(x.dtype)


def _shapes(tree: object, leading: int) -> list[tuple[object, tuple[int, ...]]]:
    return [(path, x.shape[leading:]) for path, x in jax.tree.leaves_with_path(tree)]


def _describe(old: float, new: float) -> str:
    return f"at a point of the run, the log density has changed from {old:.9g} to {new:.9g}"

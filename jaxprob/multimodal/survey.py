"""The search on a density that no chain has visited, as the fitters start from it."""

import jax
import numpy as np
from jax import Array

from jaxprob.core.host import one_thread
from jaxprob.core.strictness import LenientThreads
from jaxprob.multimodal.ascent import Evaluate, climb
from jaxprob.multimodal.peaks import Peak, measured
from jaxprob.multimodal.rows import over_rows
from jaxprob.multimodal.search import Survey, Terrain, search, starts_per_batch
from jaxprob.multimodal.symmetry import Relabeller
from jaxprob.multimodal.whitening import Whitening
from jaxprob.targets.analysis import Analysis
from jaxprob.targets.prepare import Passes
from jaxprob.targets.prior_draws import PriorDraws
from jaxprob.targets.target import Target

_SCOUTS = 8  # starts that look for a first peak, by whose curvature the others climb
_BUDGET = 3000  # gradients for each start of a batch, in all rounds


def survey(analysis: Analysis, key: Array, evaluate: Evaluate | None = None) -> Survey:
    """The modes of a target on its unconstrained space. It has no peaks if no ascent ends."""
    target = analysis.target
    evaluate = evaluate or over_rows(Target.value_and_grad, target)
    generator = np.random.default_rng(np.asarray(jax.random.key_data(key)).tolist())
    with LenientThreads(1) as threads, one_thread(), np.errstate(all="ignore"):
        from_prior = PriorDraws(analysis, Passes(False, False, False), key, threads)
        whitening = _first_whitening(evaluate, from_prior(0), generator)
        terrain = Terrain(evaluate, Relabeller.of(target), from_prior)
        return search(terrain, whitening, generator, _BUDGET * starts_per_batch(target.size))


def _first_whitening(
    evaluate: Evaluate, prior: np.ndarray, generator: np.random.Generator
) -> Whitening:
    size = prior.shape[1]
    near = generator.standard_normal((_SCOUTS, size)) * np.geomspace(1e-6, 1, _SCOUTS)[:, None]
    starts = np.vstack([near, prior[np.isfinite(prior).all(1)][: 4 * _SCOUTS]])
    starts = starts[np.argsort(-np.nan_to_num(evaluate(starts)[0], nan=-np.inf))[:_SCOUTS]]
    whitening = Whitening.diagonal(np.ones(size))
    ends = climb(evaluate, starts, whitening, radius=0, patience=100)
    if not np.isfinite(ends.height[best := ends.height.argmax()]):
        return whitening
    return measured(evaluate, Peak(ends.position[best], ends.height[best], whitening)).whitening

"""`jp.evidence`: bridge sampling between a run's draws and a normal distribution."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxprob.core.arrays import Shape, to_device
from jaxprob.core.display import listing
from jaxprob.core.host import on_host
from jaxprob.core.inputs import as_key
from jaxprob.core.pytree import Pytree, static
from jaxprob.core.sharding import apart_from_the_current_mesh
from jaxprob.core.strictness import lenient
from jaxprob.diagnostics._verdicts import Judged
from jaxprob.models.rewriting.imputation import SUFFIX, imputations
from jaxprob.multimodal.rows import over_rows
from jaxprob.multimodal.symmetry import Relabeller, log_labellings
from jaxprob.sampling.atlas import Atlas
from jaxprob.sampling.bridging.bridge import Bridge, cross
from jaxprob.sampling.bridging.ratios import Ratios, find_ratios, rounding_of
from jaxprob.sampling.run import Run
from jaxprob.targets.precision import in_float64
from jaxprob.targets.target import Target
from jaxprob.tracing.staging import call_traced

_FEWEST_DRAWS = 16  # in each chain
_FEWEST_SHARED = 100
_LARGEST_ERROR = 0.2


class Evidence(Judged[None], Pytree):
    """What `jp.evidence` returns.

    Attributes:
        log_evidence: The estimate of log p(data).
        error: Its Monte Carlo standard error.
    """

    log_evidence: Array
    error: Array
    _caveats: tuple[str, ...] = static()

    @property
    def _added_axes(self) -> Shape:
        return ()

    def _findings(self) -> None:
        return None

    def _problems(self, findings: None) -> tuple[str, ...]:
        return ()


@lenient
@apart_from_the_current_mesh()
def evidence(run: Run, key: Any, target: Any = None) -> Evidence:
    """The marginal likelihood, log p(data) = log of the integral of p(unknowns, data).

    It is estimated by bridge sampling. The first half of each chain shapes a normal distribution on
    unconstrained space, and the second half is bridged to it, with the posterior mirrored about its
    mean to take out its skew. Every mode and labelling counts.
    The difference between two models' results is the log Bayes factor.

    Args:
        run: From `jp.nuts` or `jp.hmc`. More draws give a smaller error.
        key: A JAX random key.
        target: For a run that has not kept its own. Its priors must be proper. For a plain log
            density the result is the logarithm of its integral.

    Returns:
        The scalars `log_evidence` and `error`, its Monte Carlo standard error, and `warnings`,
        which say when neither can be trusted.

    >>> @jp.model
    ... def coin(site):
    ...     site("heads", jp.Binomial(9, probs=site("bias", jp.Uniform(0, 1))))
    >>> run = jp.nuts(jp.condition(coin(), heads=3), jax.random.key(0))
    >>> print(f"{jnp.exp(jp.evidence(run, jax.random.key(1)).log_evidence):.2f}")
    0.10
    """
    if not isinstance(run, Run):
        raise TypeError(f"evidence needs a run from jp.nuts or jp.hmc, not {run!r:.80}.")
    key, (known, positions) = as_key(key), run._with_its_target(target, "evidence")
    doubts = list(_check_priors(known))
    if known.size == 0:  # every unknown is discrete, and so summed out
        total = call_traced(Target.log_density, known, np.zeros(0, known.dtype))
        error = to_device(np.asarray(rounding_of(np.asarray(total))), known.dtype)
        return Evidence(total, error, tuple(doubts))._announced()
    if run.warnings:
        doubts.append(f"The evidence needs good draws, but the run warns: {run.warnings[0]}")
    atlas = on_host(run._state.atlas) or Atlas(())
    modes, shares = atlas.read(positions)
    top = int(shares.weights.argmax())
    with in_float64(run._plan.is_widened):
        ratios = _find_ratios(
            run._as_sampled(known), _draws_in(top, modes, positions), key, atlas, top
        )
    bridge = cross(ratios.at_posterior, ratios.at_proposal)
    # The bridge has measured one labelling of the heaviest mode.
    estimate = bridge.estimate - np.log(shares.weights[top]) + log_labellings(atlas.labellings)
    spread = np.linalg.norm(
        [bridge.error, ratios.rounding, shares.errors[top] / shares.weights[top]]
    )
    estimate, error = (to_device(np.asarray(x), known.dtype) for x in (estimate, spread))
    return Evidence(estimate, error, (*doubts, *_judge(bridge, ratios, known)))._announced()


def _draws_in(mode: int, modes: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """As many of each chain as they all have."""
    count = (modes == mode).sum(1).min()
    return np.stack([x[own == mode][:count] for x, own in zip(positions, modes, strict=True)])


def _check_priors(target: Target) -> Iterator[str]:
    if target.naming.is_for_function:
        return
    model, outline = target.model, target.outline()
    gaps = [name + SUFFIX for name in imputations(model.observed)]
    unknowns = {name: x for name, x in outline.of_kind("unknown").items() if name not in gaps}
    if improper := [n for n, x in unknowns.items() if x.is_improper or x.family == "Masked"]:
        raise ValueError(
            f"The prior of {listing(improper)} is improper, so the evidence is not defined: it"
            " would scale with the arbitrary height of that prior. Give it a proper one."
        )
    flow = model._flow(outline)
    for name in outline.of_kind("factor"):
        if all(source.kind == "unknown" for source in flow.parents(name)):
            yield (
                f"The factor {name!r} depends on no data, but counts as likelihood. If it is part"
                " of the prior, that is no longer normalised: subtract the evidence without data."
            )


def _find_ratios(
    target: Target,
    positions: np.ndarray,
    key: Array,
    atlas: Atlas,
    mode: int,
) -> Ratios:
    if (draws := positions.shape[1]) < _FEWEST_DRAWS:
        raise ValueError(f"evidence needs {_FEWEST_DRAWS} draws in each chain, but has {draws}.")
    if not (positions[:, : draws // 4].std((0, 1)) > 0).all():
        raise ValueError("The chains have not moved, so evidence has no draws. See run.warnings.")
    evaluate, relabeller = over_rows(Target.log_density, target), Relabeller.of(target)

    def log_density(x: np.ndarray) -> np.ndarray:
        return np.where(atlas.is_inside(mode, x, relabeller), evaluate(x), -np.inf)

    generator = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    ratios = find_ratios(log_density, positions, generator)
    if not np.isfinite(ratios.at_posterior).mean() > 0.99:
        raise ValueError("The density is not finite at some of the draws. See run.warnings.")
    return ratios


def _judge(bridge: Bridge, ratios: Ratios, target: Target) -> Iterator[str]:
    is_tight = np.ptp(ratios.at_posterior) < 0.1  # then even a few draws are enough
    if not (bridge.shared >= _FEWEST_SHARED or is_tight) or not bridge.error <= _LARGEST_ERROR:
        yield (
            f"The posterior of {target.size} unknowns overlaps its normal approximation in only"
            f" about {np.nan_to_num(bridge.shared):.0f} effective draws, so the evidence may be off"
            " by far more than its error. Draw ten times as many with run.extend, or write the"
            " model so that its posterior is closer to normal, as with non-centred effects."
        )

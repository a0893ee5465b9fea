"""`jp.evidence`: bridge sampling between a run's draws and a normal distribution."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxprob.core.arrays import AnyArray, Shape, gathered, to_device
from jaxprob.core.display import listing
from jaxprob.core.inputs import as_key
from jaxprob.core.pytree import Pytree, static
from jaxprob.core.sharding import apart_from_the_current_mesh
from jaxprob.core.strictness import lenient
from jaxprob.diagnostics._verdicts import Judged
from jaxprob.models.rewriting.imputation import SUFFIX, imputations
from jaxprob.random import variates
from jaxprob.sampling.evidence.bridge import Bridge, cross
from jaxprob.sampling.evidence.proposal import Proposal
from jaxprob.sampling.run import Run
from jaxprob.targets.target import Target
from jaxprob.tracing.mapping import map_in_blocks
from jaxprob.tracing.staging import traced_once

_FEWEST_DRAWS = 16  # in each chain
_FEWEST_SHARED = 100
_LARGEST_ERROR = 0.2
_ROUNDING = 4  # in last digits of a log density, which every draw's may share


class Evidence(Judged[None], Pytree):
    """What `jp.evidence` returns.

    Attributes:
        log_evidence: The estimate of log p(data).
        error: Its Monte Carlo standard error.
    """

    log_evidence: Array
    error: Array
    _doubts: tuple[str, ...] = static()

    @property
    def _added_axes(self) -> Shape:
        return ()

    def _findings(self) -> None:
        return None

    def _problems(self, findings: None) -> tuple[str, ...]:
        return self._doubts


class _Ratios(NamedTuple):
    """log(posterior / proposal), and the size of the log posterior."""

    at_posterior: np.ndarray
    at_proposal: np.ndarray
    size: float


@lenient
@apart_from_the_current_mesh()
def evidence(run: Run, key: Any, target: Any = None) -> Evidence:
    """The marginal likelihood, log p(data) = log of the integral of p(unknowns, data).

    It is estimated by bridge sampling. The first half of each chain shapes a normal distribution on
    unconstrained space, and the second half is bridged to it, with the posterior mirrored about its
    mean to take out its skew. The difference between two models' results is the log Bayes factor.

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
        total = traced_once(_log_densities)(known, np.zeros((1, 1, 0), known.dtype))[0, 0]
        return Evidence(total, _rounding(known, abs(total)), tuple(doubts))._announced()
    if run.warnings:
        doubts.append(f"The evidence needs good draws, but the run warns: {run.warnings[0]}")
    ratios = _find_ratios(known, np.asarray(positions, float), key)
    bridge = cross(ratios.at_posterior, ratios.at_proposal)
    error = np.hypot(bridge.error, _rounding(known, ratios.size))
    estimate, error = (to_device(np.asarray(x), known.dtype) for x in (bridge.estimate, error))
    return Evidence(estimate, error, (*doubts, *_judge(bridge, ratios, known)))._announced()


def _rounding(target: Target, size: AnyArray) -> AnyArray:
    return _ROUNDING * np.finfo(target.dtype).eps * (1 + size)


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


def _find_ratios(target: Target, positions: np.ndarray, key: Array) -> _Ratios:
    chains, draws, size = positions.shape
    if draws < _FEWEST_DRAWS:
        raise ValueError(f"evidence needs {_FEWEST_DRAWS} draws in each chain, but has {draws}.")
    if not (positions[:, : draws // 4].std((0, 1)) > 0).all():
        raise ValueError("The chains have not moved, so evidence has no draws. See run.warnings.")
    proposal = Proposal.of(positions[:, : draws - draws // 2])
    kept = positions[:, -(draws // 2) :].reshape(-1, size)
    evaluate = traced_once(_log_densities)

    def log_ratios(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        both = np.stack([x, 2 * proposal.centre - x]).astype(target.dtype)
        own, mirrored = np.asarray(gathered(evaluate(target, both)), float)
        # The sampler rejects a point whose density is not finite, so it has no mass here either.
        logs = (np.where(np.isfinite(each), each, -np.inf) for each in (own, mirrored))
        return np.logaddexp(*logs) - np.log(2) - proposal.log_density(x), own

    at_posterior, densities = log_ratios(kept)
    if not np.isfinite(at_posterior).all():
        raise ValueError("The density is not finite at some of the draws. See run.warnings.")
    white = np.asarray(_noise(key, (2, *kept.shape), target.dtype), float)
    at_proposal = np.concatenate([log_ratios(proposal.colour(part))[0] for part in white])
    return _Ratios(at_posterior.reshape(chains, -1), at_proposal, abs(np.median(densities)))


def _log_densities(target: Target, x: AnyArray) -> Array:
    return map_in_blocks(target.log_density, x, x.shape[:2], target.draws_at_once)


_noise = jax.jit(variates.normal, static_argnums=(1, 2))


def _judge(bridge: Bridge, ratios: _Ratios, target: Target) -> Iterator[str]:
    is_tight = np.ptp(ratios.at_posterior) < 0.1  # then even a few draws are enough
    if not (bridge.shared >= _FEWEST_SHARED or is_tight) or not bridge.error <= _LARGEST_ERROR:
        yield (
            f"The posterior of {target.size} unknowns overlaps its normal approximation in only"
            f" about {np.nan_to_num(bridge.shared):.0f} effective draws, so the evidence may be off"
            " by far more than its error. Draw ten times as many with run.extend, or write the"
            " model so that its posterior is closer to normal, as with non-centred effects."
        )

"""The result of `jp.vi`, and the verdict on it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxprob.core import host
from jaxprob.core.arrays import AnyArray, is_traced
from jaxprob.core.display import listing
from jaxprob.core.host import array_module
from jaxprob.diagnostics._pareto import pareto_k
from jaxprob.diagnostics._verdicts import flagged
from jaxprob.fitting.approximation import Approximation
from jaxprob.fitting.importance import effective_share, log_mean_weight, shift_of_mean
from jaxprob.fitting.score_check import ScoreCheck
from jaxprob.fitting.variational.annealing import AnnealResult
from jaxprob.fitting.variational.problem import Trained
from jaxprob.models.memory import Memory
from jaxprob.targets.target import Target

_LARGEST_K = 0.7
_LARGEST_SHIFT = 0.1  # standard deviations
# The effective share of the draws. Where the weights are all but even, k says little.
_UNEVEN, _EVEN = 0.1, 0.9


class _Findings(NamedTuple):
    converged: AnyArray
    pareto_k: AnyArray
    effective: AnyArray  # the share of the draws that importance weights leave
    finite: AnyArray  # the share at which the density is
    shifts: dict[str, Array]
    runaway: dict[str, Array]
    check: ScoreCheck | None


class VariationalApproximation(Approximation, guarded=False):
    """What `jp.vi` returns.

    Attributes:
        params: The fitted `guide_params`, if the guide is your own.
        elbo_history: The ELBO's estimate at each step. Under `jit` its length is fixed, and the
            last estimate fills the rest.
        num_steps: How many steps were taken.
    """

    params: Any
    elbo_history: Array
    num_steps: Array
    _log_weights: Array
    _shifts: dict[str, Array]  # how far importance weights move each site's mean
    _runaway: dict[str, Array]  # whether its draws near the end of the floats
    _check: ScoreCheck | None = None

    def __setstate__(self, fields: dict[str, Any]) -> None:
        """A released pickle was judged by its weights alone."""
        super().__setstate__({"_check": None} | fields)

    @classmethod
    def _of(cls, target: Target, trained: Trained) -> "VariationalApproximation":
        guide, results, (log_weights, draws), params, check = trained
        converged = results[-1].converged & array_module(log_weights).isfinite(log_weights).all()
        shifts = {name: shift_of_mean(x, log_weights) for name, x in draws.items() if x.size}
        huge = float(np.finfo(log_weights.dtype).max) ** 0.35
        runaway = {name: (abs(x * 1.0) > huge).any() for name, x in draws.items()}
        for flag in runaway.values():
            converged &= ~flag
        history, steps = _join_histories(results)
        arrays = converged, history, steps, log_weights, shifts, runaway, check
        converged, *rest = jax.device_put(arrays)
        return cls(guide, converged, target, Memory(), params, *rest)

    @property
    def elbo(self) -> Any:
        """E[log p(x, data) - log q(x)] at the end, on all the data: at most log p(data)."""
        return self._weights().mean(-1)

    @property
    def log_evidence(self) -> Any:
        """log p(data) by importance sampling from the guide. Trust it if `pareto_k` < 0.7."""
        return log_mean_weight(self._weights())

    @property
    def pareto_k(self) -> Any:
        """How heavy the tail of p / q is. Above 0.7, the guide misses much of the posterior."""
        with np.errstate(all="ignore"):
            return pareto_k(self._weights())[()]

    def _weights(self) -> AnyArray:
        weights = self._log_weights
        return weights if is_traced(weights) else np.asarray(weights, float)

    def _findings(self) -> _Findings:
        log_weights = self._weights()
        with np.errstate(all="ignore"):
            effective = effective_share(log_weights)
        finite = np.isfinite(log_weights).mean(-1)
        return _Findings(
            self.converged,
            self.pareto_k,
            effective,
            finite,
            self._shifts,
            self._runaway,
            self._check,
        )

    def _problems(self, findings: _Findings) -> Iterator[str]:
        converged, k, effective, finite, shifts, runaway, check = findings
        if names := flagged(runaway):
            yield (
                f"The guide runs off to infinity in {names}, so the posterior may be improper. Give"
                " those sites a firmer prior."
            )
            return
        worst = repr(max(shifts, key=lambda name: shifts[name]))
        advice = "Try a richer guide, or jp.nuts."
        if finite < 1:
            yield (
                f"The density is 0 or NaN at {1 - finite:.1%} of the guide's draws of"
                f" {listing(shifts)}. Declare each site's support, and keep the guide"
                " in it."
            )
        if not converged:
            yield f"The fit was still moving at the last step, perhaps in {worst}. Raise max_steps."
        if check is not None:
            yield from check.problems(advice)
        elif effective < _UNEVEN or (k > _LARGEST_K and not effective > _EVEN):
            tail = (
                f"Pareto k is {k:.2f}, and should be below {_LARGEST_K}. " if k > _LARGEST_K else ""
            )
            limit = f", and should leave {_UNEVEN:.0%}" if effective < _UNEVEN else ""
            yield (
                f"{tail}Importance weights leave {effective:.1%} of the draws{limit}. So the"
                " approximation misses part of the posterior and should not be trusted, least of"
                f" all in {worst}. {advice}"
            )
        elif names := flagged({name: shift > _LARGEST_SHIFT for name, shift in shifts.items()}):
            yield (
                f"Importance weights move the mean of {names} by up to {max(shifts.values()):.2f}"
                f" standard deviations, so the approximation should not be trusted there. {advice}"
            )


def _join_histories(results: list[AnnealResult]) -> tuple[AnyArray, AnyArray]:
    """The ELBO through all stages, and their steps."""
    history = np.zeros(sum(len(result.elbo) for result in results), results[0].elbo.dtype)
    steps: AnyArray = np.int32(0)
    for result in results:
        history, steps = host.write_at(history, result.elbo, steps), steps + result.place.steps
    if is_traced(history):
        return history[array_module(history).minimum(np.arange(len(history)), steps - 1)], steps
    return history[:steps], steps

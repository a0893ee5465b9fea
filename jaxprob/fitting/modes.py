"""The posterior's mode, and the Gaussian that matches its curvature there."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import AnyArray, is_traced
from jaxprob.core.display import listing
from jaxprob.core.inputs import as_count, as_key
from jaxprob.core.pytree import Pytree, static
from jaxprob.core.sharding import apart_from_the_current_mesh, with_automatic_axes
from jaxprob.core.strictness import lenient
from jaxprob.diagnostics._verdicts import flagged
from jaxprob.distributions.multivariate.multivariate_normal import MultivariateNormal
from jaxprob.fitting.approximation import Approximation
from jaxprob.fitting.hierarchical.fits import Hierarchy
from jaxprob.fitting.hierarchical.nested import NestedFit
from jaxprob.fitting.importance import effective_share, log_mean_weight, shift_of_mean
from jaxprob.fitting.minimizing.curvature import curvature_of
from jaxprob.fitting.minimizing.landscape import Landscape
from jaxprob.fitting.minimizing.minimize import Minimum, best_of
from jaxprob.fitting.minimizing.optimizers import Optimizer, check_optimizer
from jaxprob.fitting.minimizing.verdict import Maximised, problems_of
from jaxprob.fitting.other_modes import Account, OtherModes
from jaxprob.fitting.score_check import ScoreCheck
from jaxprob.models.memory import Memory
from jaxprob.models.prediction.fitted import Fitted
from jaxprob.results.posterior import Posterior, Remembered, Result, if_picklable
from jaxprob.special import triangular
from jaxprob.targets.analysis import Analysis
from jaxprob.targets.blame import no_start_error
from jaxprob.targets.effects import latent_effects
from jaxprob.targets.starts import Starts, analyse, choose
from jaxprob.targets.target import Sites, Target
from jaxprob.tracing.staging import call_traced

T = TypeVar("T", "Mode", "LaplaceApproximation")

_CHECKS = 1000  # draws, by which a Laplace approximation is judged
# No posterior is quite Gaussian, so these are far looser than what is asked of `jp.vi`.
_LARGEST_EVIDENCE_ERROR, _LEAST_EFFECTIVE, _LARGEST_SHIFT = 0.5, 0.05, 1.0
_LEAST_NESTED = 0.3


class Mode(Result, Maximised, Pytree):
    """What `jp.optimize` returns.

    Attributes:
        values: The target's values at the mode, recorded ones included.
        log_density: What was maximised, at the mode.
        converged: Whether that is a maximum. If not, `warnings` says why.
    """

    values: Any
    log_density: Array
    converged: Array
    _minimum: Minimum
    _memory: Memory = Memory()
    _target: Target | None = None
    _caveats: tuple[str, ...] = static(default=(), kw_only=True)

    _goal = "density"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_target": if_picklable(self._target)}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        """A released pickle has no labels and no target."""
        vars(self).update({"_memory": Memory(), "_target": None, "_caveats": ()} | fields)

    def _fitted_to(self, target: Target) -> "Mode":
        memory = Memory.of(target.model, target.outline())
        # vmap would copy the target's data for each mode, and its function may hold tracers.
        return self._with(_memory=memory, _target=None if is_traced(self) else target)

    def _posterior(self) -> Posterior:
        draws = jax.tree.map(lambda x: np.asarray(x)[None, None], self.values)
        return Posterior(draws, self._memory, self._target)

    def _as_fitted(self) -> Fitted:
        return Posterior(self.values, self._memory, self._target).as_fitted()

    def _as_init(self, key: Array, num_chains: int) -> Any:
        return self.values


Mode.values = Remembered("values")


class _Misfit(NamedTuple):
    """What importance sampling from the Gaussian finds."""

    evidence_error: Array
    effective: Array  # the share of the draws that the weights leave
    shifts: dict[str, Array]  # how far they move each site's mean, in standard deviations


class _Nesting(NamedTuple):
    """How well the two parts of a hierarchical model's approximation fit."""

    effective: AnyArray  # the share of the shared unknowns' draws that importance weights leave
    effects: ScoreCheck

    def problems(self, shared: str) -> Iterator[str]:
        if not self.effective >= _LEAST_NESTED:
            yield (
                f"The posterior of {shared} is far from this approximation, which should not be"
                f" trusted. Importance weights leave {self.effective:.1%} of the draws."
                " Use jp.nuts."
            )
        yield from self.effects.problems("Use jp.nuts.")


class _Findings(NamedTuple):
    minimum: Minimum
    flat: Sites
    misfit: _Misfit | _Nesting | None


class LaplaceApproximation(Approximation, guarded=False):
    """What `jp.laplace` returns. `log_evidence` is its estimate of log p(data)."""

    log_evidence: Array
    _minimum: Minimum
    _flat: dict[str, Array]  # the sites along which the density is not curved downwards
    _misfit: _Misfit | _Nesting | None

    @classmethod
    def _of_nested(cls, fit: NestedFit, analysis: Analysis) -> "LaplaceApproximation":
        guide, log_evidence, minimum, effective, check, account = fit
        converged, *rest = jax.device_put(
            (
                minimum.converged,
                log_evidence - account.log_share,
                minimum,
                {},
                _Nesting(effective, check),
            )
        )
        target = analysis.target
        return cls(guide, converged, target, Memory(), *rest, _caveats=account.caveats)._fitted_to(
            target
        )

    def __setstate__(self, fields: dict[str, Any]) -> None:
        """A released pickle was not judged by importance sampling."""
        super().__setstate__({"_misfit": None} | fields)

    def _findings(self) -> _Findings:
        return _Findings(self._minimum, self._flat, self._misfit)

    def _problems(self, findings: _Findings) -> Iterator[str]:
        minimum, flat, misfit = findings
        if flagged(flat):  # which is a ridge too, and is named once
            minimum = minimum._replace(ridge=None)
        yield from problems_of(minimum, "density")
        if names := flagged(flat):
            yield (
                f"The Hessian is not positive definite along {names}, so no Gaussian fits there,"
                " and the width of this one is arbitrary. Give those sites a firmer prior, remove"
                " what the data cannot tell apart, or use jp.nuts."
            )
        elif isinstance(misfit, _Nesting):
            yield from misfit.problems(listing(minimum.runaway))
        elif misfit is not None and _is_far_off(misfit):
            worst = max(misfit.shifts, key=lambda name: misfit.shifts[name])
            yield (
                "The posterior is far from this Gaussian, which should not be trusted, least of"
                f" all in {worst!r}. Importance weights move log_evidence by"
                f" {misfit.evidence_error:.2f}, move a mean by {misfit.shifts[worst]:.2f} standard"
                f" deviations, and leave {misfit.effective:.1%} of the draws. Use jp.nuts or jp.vi."
            )


def _is_far_off(misfit: _Misfit) -> bool:
    is_near = abs(misfit.evidence_error) <= _LARGEST_EVIDENCE_ERROR
    is_near &= misfit.effective >= _LEAST_EFFECTIVE
    return not (is_near and max(misfit.shifts.values()) <= _LARGEST_SHIFT)


@lenient
@apart_from_the_current_mesh()
def optimize(
    target: Any,
    key: Any,
    *,
    num_starts: int = 4,
    init: Any = None,
    jacobian: bool = False,
    marginal: bool = True,
    optimizer: Any = None,
    max_steps: int = 5000,
) -> Mode:
    """The values that maximise the target's density: the best result from a search for its modes.

    Latent effects are integrated out, as by lme4 and TMB, and are then put at their conditional
    mode. Discrete unknowns are summed out, and are then given their likeliest joint values.

    Args:
        target: Anything that `jp.nuts` takes.
        key: A JAX random key, for the starts.
        num_starts: How many there are.
        init: Starting values, as for `jp.nuts`, with starts in place of chains.
        jacobian: Maximise the density on unconstrained space instead of the model's own.
        marginal: False gives the joint mode of the effects and all else, where scales collapse.
        optimizer: From optax, for the unconstrained values. By default L-BFGS. The few unknowns
            that are left beside Gaussian effects always get BFGS.
        max_steps: The most steps that it takes from each start.

    >>> print(f"{jp.optimize(jp.Gamma(3, 1), jax.random.key(0)).values:.2f}")
    2.00
    """
    search = _Search.of(target, key, num_starts, init, optimizer, max_steps)
    if not (marginal and (hierarchy := search.hierarchy())):
        return search.climb(_report_mode, jacobian)._announced()
    search.require_fixed_supports(jacobian)
    return search.conclude(_report_mode, *hierarchy.mode(jacobian))._announced()


@lenient
@apart_from_the_current_mesh()
def laplace(
    target: Any,
    key: Any,
    *,
    num_starts: int = 4,
    init: Any = None,
    optimizer: Any = None,
    max_steps: int = 5000,
) -> LaplaceApproximation:
    """Normal(m, H^-1) on unconstrained space, for the mode m there and the energy's Hessian H.

    In a hierarchical model that Gaussian is the effects' alone, given the shared unknowns. Those
    get a skewed fit to their marginal density, so their uncertainty reaches the effects.

    The options are those of `optimize`. The result is a distribution over the target's values.

    >>> fitted = jp.laplace({"x": jp.LogNormal(1, 0.5)}, jax.random.key(0))
    >>> print(f"{fitted.loc['x']:.2f} {fitted.scale['x']:.2f}")
    1.00 0.50
    """
    search = _Search.of(target, key, num_starts, init, optimizer, max_steps)
    search.analysis.target.require_continuous("jp.laplace")
    if hierarchy := search.hierarchy():
        return LaplaceApproximation._of_nested(hierarchy.posterior(), search.analysis)._announced()
    return search.climb(_fit_gaussian, jacobian=True)._announced()


class _Search(NamedTuple):
    """The target, and the checked options."""

    analysis: Analysis
    given: Sites
    key: Array
    num_starts: int
    max_steps: int
    optimizer: Optimizer | None

    @classmethod
    def of(
        cls, subject: Any, key: Any, num_starts: Any, init: Any, optimizer: Any, max_steps: Any
    ) -> "_Search":
        key, max_steps = as_key(key), as_count(max_steps, "max_steps")
        count = as_count(num_starts, "num_starts")
        check_optimizer(optimizer)
        analysis, given = analyse(with_automatic_axes(subject), init, key, count)
        return cls(analysis, given, key, count, max_steps, optimizer)

    def hierarchy(self) -> Hierarchy | None:
        """None if there are no latent effects, or nothing but those."""
        effects = latent_effects(self.analysis)
        is_nested = effects and self.analysis.target.packing.without(effects).size
        return Hierarchy(self.analysis, effects, *self[1:]) if is_nested else None

    def require_fixed_supports(self, jacobian: bool) -> None:
        if (names := self.analysis.target.moving_supports) and not jacobian:
            raise ValueError(
                f"The support of {listing(names)} depends on a discrete unknown, so the density is"
                " known only on unconstrained space. Pass jacobian=True."
            )

    def conclude(
        self, report: Callable[[Target, Minimum, Array], T], minimum: Minimum, account: Account
    ) -> T:
        target = self.analysis.target
        result = call_traced(report, target, minimum, self.key)._fitted_to(target)
        if isinstance(result, LaplaceApproximation):
            result = result._with(log_evidence=result.log_evidence - account.log_share)
        return result._with(_caveats=account.caveats)

    def climb(self, report: Callable[[Target, Minimum, Array], T], jacobian: bool) -> T:
        """To the joint mode."""
        self.require_fixed_supports(jacobian)
        target, key, count = self.analysis.target, self.key, self.num_starts

        def loss(target: Target, z: Sites) -> Array:
            return -target.total(z, jacobian)

        def begin(starts: Starts, key: Array) -> tuple[Array, Array]:
            target, unpack = starts.target, starts.target.packing.unpack
            # The first start is the best of many, one all but 0: with covariates of 1e4, any other
            # coefficient overflows. The others are left to chance, so as to find other modes.
            points = starts.draw(key, count)
            flat = points.reshape(-1, target.size)
            scores = jax.lax.map(lambda x: -loss(target, unpack(x)), flat)
            scores = jnp.where(jnp.isfinite(scores), scores, -jnp.inf).reshape(count, -1)
            chosen = points[jnp.arange(count), choose(scores)[0].at[0].set(scores[0].argmax())]
            return chosen, points[0]

        starts, others = Starts(target, self.given), OtherModes.search(self.analysis, key)
        if target.size == 0:
            tried, total = np.zeros((1, 0), target.dtype), call_traced(loss, target, {})
            minimum = Minimum({}, total, settled=np.True_, runaway={}, unsettled={})
        else:
            chosen, tried = call_traced(begin, starts, key)
            if not self.given:
                chosen = others.starts(chosen, by_mass=report is _fit_gaussian)
            chosen = target.packing.unpack(chosen)
            minimum = best_of(
                Landscape(loss, target, chosen), chosen, self.optimizer, self.max_steps
            )
        if not is_traced(minimum) and not minimum.loss < np.inf:
            raise no_start_error(target, jax.device_get(tried), bool(starts.given))
        return self.conclude(report, minimum, others.account_for_minimum(minimum.params))


def _report_mode(target: Target, minimum: Minimum, _key: Array) -> Mode:
    values = target.drawn_at(minimum.params, None).constrain(minimum.params)
    return Mode(values, -minimum.loss, minimum.converged, minimum)


def _fit_gaussian(target: Target, minimum: Minimum, key: Array) -> LaplaceApproximation:
    packing, mode = target.packing, target.packing.pack(minimum.params)
    hessian = curvature_of(lambda x: -target.log_density(x), mode).hessian
    is_known = jnp.isfinite(hessian).all(0) & (jnp.diag(hessian) > 0)
    scales = jnp.where(is_known, jnp.diag(hessian), 1) ** -0.5
    scaled = jnp.where(is_known & is_known[:, None], hessian * scales * scales[:, None], 0)
    values, vectors = jnp.linalg.eigh(scaled)
    is_flat = values < 10 * packing.size**0.5 * jnp.finfo(mode.dtype).eps
    root = scales[:, None] * vectors * jnp.where(is_flat, 1, values) ** -0.5
    gaussian = MultivariateNormal(mode, scale_tril=triangular.triangularize(root))
    share = (vectors**2 * is_flat).sum(-1)
    flat = jax.tree.map(jnp.any, packing.unpack((share > 0.1 * share.max()).astype(mode.dtype)))
    converged = minimum.converged & ~is_flat.any()
    log_evidence = -minimum.loss - gaussian.log_prob(mode)
    misfit = _measure_misfit(target, gaussian, log_evidence, jax.random.fold_in(key, _CHECKS))
    return LaplaceApproximation(
        gaussian, converged, target, Memory(), log_evidence, minimum, flat, misfit
    )


def _measure_misfit(
    target: Target, gaussian: MultivariateNormal, log_evidence: Array, key: Array
) -> _Misfit:
    x, own = gaussian.sample_and_log_prob(key, (_CHECKS,))
    log_weights = jax.lax.map(target.log_density, x) - own
    log_weights = jnp.where(jnp.isnan(log_weights), -jnp.inf, log_weights)
    # Truncated (Ionides, 2008), so that one draw in a heavy tail does not condemn a fair fit.
    log_weights = jnp.minimum(log_weights, log_mean_weight(log_weights) + math.log(_CHECKS) / 2)
    return _Misfit(
        evidence_error=log_mean_weight(log_weights) - log_evidence,
        effective=effective_share(log_weights),
        shifts={n: shift_of_mean(z, log_weights) for n, z in target.packing.unpack(x).items()},
    )

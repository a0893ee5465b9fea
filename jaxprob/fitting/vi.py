"""Variational inference."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import array_module, as_count, as_float, as_key, is_traced
from jaxprob._staging import call_traced
from jaxprob.fitting import guides
from jaxprob.fitting.annealing import Trail
from jaxprob.fitting.approximation import Approximation
from jaxprob.fitting.elbo import as_guide
from jaxprob.fitting.minibatches import Minibatches
from jaxprob.fitting.minimize import check_optimizer
from jaxprob.fitting.pareto import pareto_k
from jaxprob.fitting.results import flagged
from jaxprob.fitting.training import Trainer
from jaxprob.models import starts
from jaxprob.models.arguments import is_number_list
from jaxprob.models.batching import map_in_blocks
from jaxprob.models.blame import no_start_error
from jaxprob.models.init import Candidates, read_init
from jaxprob.models.model import Model
from jaxprob.models.potential import Potential
from jaxprob.models.trace import add_terms, kept_values

_CHECKS, _CHECKS_ON_BIG_DATA = 4000, 400  # draws by which the result is judged
_LARGEST_K = 0.7
_LARGEST_SHIFT = 0.15  # standard deviations


class VariationalApproximation(Approximation):
    """What `jp.vi` returns.

    Attributes:
        params: The fitted `guide_params`, if the guide is your own.
        elbo_history: The ELBO's estimate at each step. Under `jit` its length is fixed, and the
            final level fills the rest.
        num_steps: How many steps were taken.
    """

    params: Any
    elbo_history: Array
    num_steps: Array
    _log_weights: Array
    _shifts: dict[str, Array]  # how far importance weights move each site's mean

    @property
    def elbo(self) -> Any:
        """E[log p(x, data) - log q(x)] at the end, on all the data: at most log p(data)."""
        return self._weights().mean(-1)

    @property
    def log_evidence(self) -> Any:
        """log p(data) by importance sampling from the guide. Trust it if `pareto_k` is below 0.7."""
        weights, xp = self._weights(), array_module(self._weights())
        return weights.max(-1) + xp.log(xp.exp(weights - weights.max(-1, keepdims=True)).mean(-1))

    @property
    def pareto_k(self) -> Any:
        """How heavy the tail of p / q is. Above 0.7, the guide misses much of the posterior."""
        with np.errstate(all="ignore"):
            return pareto_k(self._weights())[()]

    def _weights(self) -> Any:
        return (
            self._log_weights
            if is_traced(self._log_weights)
            else np.asarray(self._log_weights, float)
        )

    def _evidence(self) -> Any:
        return self.converged, self.pareto_k, np.isfinite(self._weights()).mean(-1), self._shifts

    def _problems(self, evidence: Any) -> Iterator[str]:
        converged, k, finite, shifts = evidence
        worst, advice = (
            repr(max(shifts, key=lambda name: shifts[name])),
            "Try a richer guide, or jp.nuts.",
        )
        if finite < 1:
            yield (
                f"The density is 0 or NaN at {1 - finite:.1%} of the guide's draws of"
                f" {', '.join(map(repr, shifts))}. Declare each site's support, and keep the guide in it."
            )
        if not converged:
            yield f"The fit was still moving at the last step, perhaps in {worst}. Raise max_steps."
        if k > _LARGEST_K:
            yield (
                f"Pareto k is {k:.2f}, and should be below {_LARGEST_K}, so the approximation misses"
                f" part of the posterior and should not be trusted, least of all in {worst}. {advice}"
            )
        elif names := flagged({name: shift > _LARGEST_SHIFT for name, shift in shifts.items()}):
            yield (
                f"Importance weights move the mean of {names} by up to {max(shifts.values()):.2f}"
                f" standard deviations, so the approximation should not be trusted there. {advice}"
            )


def vi(
    target: Any,
    key: Any,
    *,
    guide: Any = "mean_field",
    guide_params: Any = None,
    rank: int | None = None,
    optimizer: Any = None,
    num_samples: int = 16,
    max_steps: int = 20_000,
    batch_size: int | None = None,
    subsample: Any = (),
    init: Any = None,
) -> VariationalApproximation:
    """Fit a guide q to the target by maximising the ELBO, E_q[log p(x, data) - log q(x)].

    The steps are halved whenever they stop going anywhere, and the fit ends after the sixth time.
    The result is a distribution over the target's values, and warns if it should not be trusted.

    Args:
        target: Anything that `jp.nuts` takes. With a guide of your own, unknowns may be discrete.
        key: A JAX random key.
        guide: "mean_field", "low_rank" or "full_rank", for a Gaussian on unconstrained space. Or a
            function, such as a `@jp.model`, from `guide_params` to a model of the unknowns.
        guide_params: The pytree of real arrays that is trained.
        rank: Of the low-rank guide. By default, the root of the number of unknowns.
        optimizer: From optax. By default, natural gradients and then Adam where it is needed.
        num_samples: Draws for each step.
        max_steps: The most steps that each of those two takes.
        batch_size: Rows of the data for each step.
        subsample: With `batch_size`, the names of the arguments and observations that have rows.
        init: Where a Gaussian guide starts, as for `jp.nuts`.

    >>> fitted = jp.vi({"x": jp.LogNormal(1, 0.5)}, jax.random.key(0))
    >>> print(f"{fitted.loc['x']:.2f} {fitted.scale['x']:.2f} {fitted.converged}")
    1.00 0.50 True
    """
    key, is_own = as_key(key), _is_own_guide(guide, guide_params)
    check_optimizer(optimizer)
    init = starts.values_of(init, key, 1)
    U = Potential.of(target, init, allow_discrete=is_own)
    batches = Minibatches.of(U.model, subsample, batch_size)
    settings = (
        batches,
        as_count(num_samples, "num_samples"),
        optimizer,
        as_count(max_steps, "max_steps"),
    )
    checks = _CHECKS_ON_BIG_DATA if batches.names else _CHECKS
    if is_own:
        params = jax.tree.map(
            lambda x: as_float(x, "guide_params"), guide_params, is_leaf=is_number_list
        )

        def fit_own(U: Potential, params: Any, key: Array) -> VariationalApproximation:
            fit_key, check_key = jax.random.split(key)
            params, trail = Trainer(U, *settings).fit_own(
                lambda p: as_guide(U.model, guide(p)), params, fit_key
            )
            fitted = as_guide(U.model, guide(params))
            return _conclude(U, fitted, params, [trail], _weigh_own(U, fitted, check_key, checks))

        return _trimmed(call_traced(fit_own, U, params, key))._announced()

    U._require_unknowns()
    rank, candidates = (
        rank if rank is None else as_count(rank, "rank"),
        Candidates(U, read_init(U, init, 1)),
    )

    def fit_gaussian(candidates: Candidates, key: Array) -> VariationalApproximation:
        U, (fit_key, check_key) = candidates.potential, jax.random.split(key)
        start = candidates(jnp.zeros((1, starts.COUNT, U._packing.size), U._packing.dtype))[0, 0]
        fitted, trails = Trainer(U, *settings).fit_gaussian(guide, rank, start, fit_key)
        return _conclude(U, fitted, None, trails, _weigh_gaussian(U, fitted, check_key, checks))

    result = call_traced(fit_gaussian, candidates, key)
    if not is_traced(result) and not np.isfinite(result._weights()).any():
        raise no_start_error(U, np.asarray(candidates.draw(key, 1)[0]), bool(candidates.given))
    return _trimmed(result)._announced()


def _is_own_guide(guide: Any, params: Any) -> bool:
    if callable(guide) and jax.tree.leaves(params):
        return True
    if isinstance(guide, str) and guide in guides.NAMES and params is None:
        return False
    raise ValueError(
        f"guide must be one of {guides.NAMES} without guide_params=, or a function of the"
        f" guide_params= that are to be trained, but is {guide!r:.80}."
    )


def _weigh_gaussian(U: Potential, guide: Any, key: Array, count: int) -> tuple[Array, Any]:
    """Log importance weights, and the draws of the unknowns."""

    def weigh(position: Array) -> tuple[Array, Any]:
        z = U._packing.unpack(position)
        values = kept_values(U._run(z))
        return add_terms(U._terms(z)), {name: values[name] for name in z}

    positions, own = guide.sample_and_log_prob(key, (count,))
    densities, values = map_in_blocks(weigh, positions, (count,))
    return densities - own, values


def _weigh_own(U: Potential, guide: Model, key: Array, count: int) -> tuple[Array, Any]:
    def weigh(key: Array) -> tuple[Array, Any]:
        drawn = guide._draw(key, {})
        values = {name: drawn[name] for name in guide.event_shape}
        return U.model._log_joint(values) - guide._log_joint(values), values

    return map_in_blocks(weigh, jax.random.split(key, count), (count,))


def _conclude(
    U: Potential, guide: Any, params: Any, trails: list[Trail], weighed: Any
) -> VariationalApproximation:
    log_weights, values = weighed
    shares = jax.nn.softmax(jnp.where(jnp.isnan(log_weights), -jnp.inf, log_weights))

    def shift(x: Array) -> Array:
        """In standard deviations, and beyond what the noise of the weights would explain."""
        x = x.reshape(len(x), -1).astype(shares.dtype)
        scores, excess = (x - x.mean(0)) / x.std(0), shares - 1 / len(x)
        noise = jnp.sqrt(excess**2 @ scores**2)
        return jnp.nan_to_num(jnp.abs(excess @ scores) - noise).max(initial=0)

    history, steps = trails[0].elbo, trails[0].steps
    for trail in trails[1:]:
        history = jnp.concatenate([history, jnp.full_like(trail.elbo, trail.elbo[-1])])
        history = jnp.where(jnp.arange(len(history)) < steps, history, trail.elbo[-1])
        history, steps = (
            jax.lax.dynamic_update_slice_in_dim(history, trail.elbo, steps, 0),
            steps + trail.steps,
        )
    converged = trails[-1].converged & jnp.isfinite(log_weights).all()
    shifts = jax.tree.map(shift, values)
    return VariationalApproximation(
        guide, converged, U, params, history, steps, log_weights, shifts
    )


def _trimmed(result: VariationalApproximation) -> VariationalApproximation:
    if is_traced(result):
        return result
    history = np.asarray(result.elbo_history)[: int(result.num_steps)]
    return result._with(elbo_history=jax.device_put(history))

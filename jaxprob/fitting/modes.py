"""The posterior's mode, and the Gaussian that matches its curvature there."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.core.arrays import is_traced
from jaxprob.core.inputs import as_count, as_key
from jaxprob.core.pytree import Pytree
from jaxprob.distributions.multivariate.multivariate_normal import MultivariateNormal
from jaxprob.fitting.approximation import Approximation
from jaxprob.fitting.lbfgs import gradient_and_hessian
from jaxprob.fitting.minimize import Minimum, best_of, check_optimizer
from jaxprob.fitting.results import Judged, flagged, problems_of
from jaxprob.models import starts
from jaxprob.models.blame import no_start_error
from jaxprob.models.init import Candidates, read_init
from jaxprob.models.potential import Potential
from jaxprob.models.trace import add_terms
from jaxprob.special import triangular
from jaxprob.tracing.staging import call_traced


class Mode(Judged, Pytree):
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

    def _evidence(self) -> Any:
        return self._minimum

    def _problems(self, evidence: Any) -> Iterator[str]:
        return problems_of(evidence, "density")

    def _as_init(self, key: Array, num_chains: int) -> Any:
        return self.values


class LaplaceApproximation(Approximation, guarded=False):
    """What `jp.laplace` returns. `log_evidence` is its estimate of log p(data)."""

    log_evidence: Array
    _minimum: Minimum
    _flat: dict[str, Array]  # the sites along which the density is not curved downwards

    def _evidence(self) -> Any:
        return self._minimum, self._flat

    def _problems(self, evidence: Any) -> Iterator[str]:
        yield from problems_of(evidence[0], "density")
        if names := flagged(evidence[1]):
            yield (
                f"The Hessian is not positive definite along {names}, so no Gaussian fits there,"
                " and the width of this one is arbitrary. Give those sites a firmer prior, remove"
                " what the data cannot tell apart, or use jp.nuts."
            )


def optimize(
    target: Any,
    key: Any,
    *,
    num_starts: int = 4,
    init: Any = None,
    jacobian: bool = False,
    optimizer: Any = None,
    max_steps: int = 5000,
) -> Mode:
    """The values that maximise the target's density: the best result from several random starts.

    Args:
        target: Anything that `jp.nuts` takes.
        key: A JAX random key, for the starts.
        num_starts: How many there are.
        init: Starting values, as for `jp.nuts`, with starts in place of chains.
        jacobian: Maximise the density on unconstrained space instead of the model's own.
        optimizer: From optax, for the unconstrained values. By default L-BFGS.
        max_steps: The most steps that it takes from each start.

    >>> print(f"{jp.optimize(jp.Gamma(3, 1), jax.random.key(0)).values:.2f}")
    2.00
    """

    def conclude(U: Potential, minimum: Minimum) -> Mode:
        return Mode(U._constrain(minimum.params), -minimum.loss, minimum.converged, minimum)

    options = num_starts, init, jacobian, optimizer, max_steps
    return _climb(conclude, target, key, *options)._announced()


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

    The options are those of `optimize`. The result is a distribution over the target's values.

    >>> fitted = jp.laplace({"x": jp.LogNormal(1, 0.5)}, jax.random.key(0))
    >>> print(f"{fitted.loc['x']:.2f} {fitted.scale['x']:.2f}")
    1.00 0.50
    """
    return _climb(
        _fit_gaussian, target, key, num_starts, init, True, optimizer, max_steps
    )._announced()


def _climb(
    conclude: Any,
    target: Any,
    key: Any,
    num_starts: int,
    init: Any,
    jacobian: bool,
    optimizer: Any,
    max_steps: int,
) -> Any:
    key, max_steps, count = (
        as_key(key),
        as_count(max_steps, "max_steps"),
        as_count(num_starts, "num_starts"),
    )
    check_optimizer(optimizer)
    init = starts.values_of(init, key, count)
    U = Potential.of(target, init)
    U._require_unknowns()
    packing, candidates = U._packing, Candidates(U, read_init(U, init, count))

    def run(candidates: Candidates, key: Array) -> tuple[Any, Array]:
        U = candidates.potential

        def loss(z: dict[str, Array]) -> Array:
            return -add_terms(U._terms(z, jacobian))

        # The first start is the best of many, one all but 0: with covariates of 1e4, any other
        # coefficient overflows. The others are left to chance, so as to find other modes.
        points = candidates.draw(key, count, with_zero=True)
        scores = jax.lax.map(lambda x: -loss(packing.unpack(x)), points.reshape(-1, packing.size))
        scores = jnp.where(jnp.isfinite(scores), scores, -jnp.inf).reshape(count, -1)
        chosen = points[jnp.arange(count), starts.choose(scores)[0].at[0].set(scores[0].argmax())]
        return conclude(U, best_of(loss, packing.unpack(chosen), optimizer, max_steps)), points[0]

    result, tried = call_traced(run, candidates, key)
    if not is_traced(result) and not float(result._minimum.loss) < jnp.inf:
        raise no_start_error(U, jax.device_get(tried), bool(candidates.given))
    return result


def _fit_gaussian(U: Potential, minimum: Minimum) -> LaplaceApproximation:
    packing, mode = U._packing, U._packing.pack(minimum.params)
    _, hessian = gradient_and_hessian(lambda x: -add_terms(U._terms(packing.unpack(x))), mode)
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
    return LaplaceApproximation(
        gaussian, converged, U, -minimum.loss - gaussian.log_prob(mode), minimum, flat
    )

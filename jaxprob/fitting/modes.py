"""The posterior's mode, and the Gaussian that matches its curvature there."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.core.arrays import is_traced
from jaxprob.core.inputs import as_count, as_key
from jaxprob.core.pytree import Pytree
from jaxprob.core.strictness import lenient
from jaxprob.diagnostics._verdicts import flagged
from jaxprob.distributions.multivariate.multivariate_normal import MultivariateNormal
from jaxprob.fitting.approximation import Approximation
from jaxprob.fitting.minimizing.lbfgs import gradient_and_hessian
from jaxprob.fitting.minimizing.minimize import Minimum, best_of, check_optimizer
from jaxprob.fitting.minimizing.verdict import Maximised, problems_of
from jaxprob.special import triangular
from jaxprob.targets.blame import no_start_error
from jaxprob.targets.starts import Starts, choose
from jaxprob.targets.target import Sites, Target
from jaxprob.tracing.staging import call_traced

T = TypeVar("T")


class Mode(Maximised, Pytree):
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

    _goal = "density"

    def _as_init(self, key: Array, num_chains: int) -> Any:
        return self.values


class LaplaceApproximation(Approximation, guarded=False):
    """What `jp.laplace` returns. `log_evidence` is its estimate of log p(data)."""

    log_evidence: Array
    _minimum: Minimum
    _flat: dict[str, Array]  # the sites along which the density is not curved downwards

    def _findings(self) -> tuple[Minimum, Sites]:
        return self._minimum, self._flat

    def _problems(self, findings: tuple[Minimum, Sites]) -> Iterator[str]:
        minimum, flat = findings
        yield from problems_of(minimum, "density")
        if names := flagged(flat):
            yield (
                f"The Hessian is not positive definite along {names}, so no Gaussian fits there,"
                " and the width of this one is arbitrary. Give those sites a firmer prior, remove"
                " what the data cannot tell apart, or use jp.nuts."
            )


@lenient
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
    search = _Search(num_starts, init, optimizer, max_steps)
    return search.climb(target, key, _report_mode, jacobian)._announced()


@lenient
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
    search = _Search(num_starts, init, optimizer, max_steps)
    return search.climb(target, key, _fit_gaussian, jacobian=True)._announced()


class _Search(NamedTuple):
    """The options, as the user gave them."""

    num_starts: int
    init: Any
    optimizer: Any
    max_steps: int

    def climb(
        self, subject: Any, key: Any, conclude: Callable[[Target, Minimum], T], jacobian: bool
    ) -> T:
        key, max_steps = as_key(key), as_count(self.max_steps, "max_steps")
        count = as_count(self.num_starts, "num_starts")
        check_optimizer(self.optimizer)

        def run(starts: Starts, key: Array) -> tuple[T, Array, Array]:
            target, unpack = starts.target, starts.target.packing.unpack

            def loss(z: Sites) -> Array:
                return -target.total(z, jacobian)

            # The first start is the best of many, one all but 0: with covariates of 1e4, any other
            # coefficient overflows. The others are left to chance, so as to find other modes.
            points = starts.draw(key, count)
            scores = jax.lax.map(lambda x: -loss(unpack(x)), points.reshape(-1, target.size))
            scores = jnp.where(jnp.isfinite(scores), scores, -jnp.inf).reshape(count, -1)
            chosen = points[jnp.arange(count), choose(scores)[0].at[0].set(scores[0].argmax())]
            minimum = best_of(loss, unpack(chosen), self.optimizer, max_steps)
            return conclude(target, minimum), minimum.loss, points[0]

        starts = Starts.prepare(subject, self.init, key, count)
        result, loss, tried = call_traced(run, starts, key)
        if not is_traced(result) and not float(loss) < jnp.inf:
            raise no_start_error(starts.target, jax.device_get(tried), bool(starts.given))
        return result


def _report_mode(target: Target, minimum: Minimum) -> Mode:
    return Mode(target.constrain(minimum.params), -minimum.loss, minimum.converged, minimum)


def _fit_gaussian(target: Target, minimum: Minimum) -> LaplaceApproximation:
    packing, mode = target.packing, target.packing.pack(minimum.params)
    _, hessian = gradient_and_hessian(lambda x: -target.log_density(x), mode)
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
    return LaplaceApproximation(gaussian, converged, target, log_evidence, minimum, flat)

"""Finding the rule for a pair of distributions."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.core.arrays import Shape, broadcast_shapes, is_traced
from jaxprob.core.parameters import sum_over_last
from jaxprob.core.strictness import lenient_inside
from jaxprob.distributions import edges
from jaxprob.distributions.combinators.independent import Independent
from jaxprob.distributions.combinators.masked import Masked
from jaxprob.distributions.combinators.transformed import Transformed
from jaxprob.distributions.discrete.delta import Delta
from jaxprob.distributions.distribution import Distribution, require_distribution
from jaxprob.distributions.divergence.alike import RULES
from jaxprob.distributions.divergence.by_moments import by_moments
from jaxprob.distributions.divergence.gaussian import between_gaussians, is_gaussian
from jaxprob.distributions.special_case import SpecialCase
from jaxprob.safe import exclude_unused


@lenient_inside
def kl_divergence(p: Distribution, q: Distribution) -> Array:
    """KL(p || q) = E_p[log p(X) - log q(X)], in nats, for each element of the broadcast batch.

    It is inf where p has mass that q lacks. A pair without a formula raises `NotImplementedError`.
    A family of your own adds one by defining `kl_to(q)` or `kl_from(p)`.

    >>> print(jp.kl_divergence(jp.Normal([0, 2], 1), jp.Normal(0, 1)))
    [0. 2.]
    """
    require_distribution(p, "p")
    require_distribution(q, "q")
    if p.event_shape != q.event_shape:
        raise ValueError(
            f"p and q must have one event shape, not {p.event_shape} and {q.event_shape}."
        )
    try:
        shape = broadcast_shapes(p.batch_shape, q.batch_shape)
    except ValueError:
        raise ValueError(
            f"The batch shapes of p and q must broadcast: {p.batch_shape} and {q.batch_shape}."
        ) from None
    if isinstance(p, Transformed) and isinstance(q, Transformed) and not is_traced(p, q):
        with jax.ensure_compile_time_eval():
            if not _are_equal(p.bijector, q.bijector):
                raise NotImplementedError(
                    "The KL divergence needs p and q to share their bijector."
                )
    return _guarded(shape, p, q)


@functools.partial(jax.jit, static_argnums=0, inline=True)
def _guarded(shape: Shape, p: Distribution, q: Distribution) -> Array:
    dtype = edges.precision(p, *jax.tree.leaves(q))
    result = jnp.broadcast_to(_by_rule(*edges.promote((p, q), dtype)), shape)
    result = jnp.where(result == jnp.inf, jnp.inf, result)  # with a gradient of 0
    return edges.nan_unless(p._is_valid() & q._is_valid(), result, dtype)


def _by_rule(p: Any, q: Any) -> Array:
    for rule in type(p).kl_to, lambda p, q: q.kl_from(p), _through_combinators, _by_table:
        if (result := rule(p, q)) is not NotImplemented:
            return result
    raise NotImplementedError(
        f"There is no formula for the KL divergence from {type(p).__name__} to {type(q).__name__}."
        " Estimate it as the mean of p.log_prob(x) - q.log_prob(x) over draws of p."
    )


def _by_table(p: Any, q: Any) -> Any:
    if is_gaussian(p) and is_gaussian(q):
        return between_gaussians(p, q)
    return RULES.get((type(p), type(q)), by_moments)(p, q)


def _through_combinators(p: Any, q: Any) -> Any:
    if isinstance(p, Delta):
        return p.log_density - q.log_prob(p.v)
    if isinstance(p, SpecialCase) or isinstance(q, SpecialCase):
        return kl_divergence(*(d._general if isinstance(d, SpecialCase) else d for d in (p, q)))
    if type(p) is not type(q):
        return NotImplemented
    if isinstance(p, Independent):
        (own, ndims), (other, other_ndims) = _unnested(p), _unnested(q)
        if ndims == other_ndims:
            return sum_over_last(kl_divergence(own, other), ndims)
    if isinstance(p, Masked):
        return exclude_unused(
            lambda: jnp.where(p.mask & q.mask, kl_divergence(p.base, q.base), 0)
        )()
    if isinstance(p, Transformed):
        return _through_a_bijector(p, q)
    return NotImplemented


def _unnested(d: Distribution) -> tuple[Distribution, int]:
    """What lies inside every `Independent`, and how many axes they take in all."""
    if not isinstance(d, Independent):
        return d, 0
    base, ndims = _unnested(d.base)
    return base, ndims + d.ndims


def _through_a_bijector(p: Transformed, q: Transformed) -> Any:
    """A shared bijector changes nothing. One whose parameters differ has no rule, and gives NaN."""
    if (same := _are_equal(p.bijector, q.bijector)) is False:
        return NotImplemented
    return kl_divergence(p._joint_base(), q._joint_base()) * jnp.where(same, 1, jnp.nan)


def _are_equal(*bijectors: Any) -> Any:
    (ours, structure), (theirs, other) = map(jax.tree.flatten, bijectors)
    pairs = zip(ours, theirs, strict=True)
    alike = len({structure, other}) == 1
    return alike and jnp.array([(a == b).all() for a, b in pairs], bool).all()

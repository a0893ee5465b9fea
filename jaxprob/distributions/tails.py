"""Tail probabilities and quantiles, derived from whichever tail a family defines."""

import functools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxprob.special.bisection import first_float_where
from jaxprob.special.logs import log, log1m, log1mexp

if TYPE_CHECKING:
    from jaxprob.distributions.distribution import Distribution


def log_tail(d: "Distribution", x: Array, tail: str, opposite: str) -> Array:
    """The logarithm of `tail`, which is "cdf" or "sf", for a family that does not define it."""
    if d._defines(f"log_{opposite}"):
        complement = log1mexp(getattr(d, f"log_{opposite}")(x))
    elif d._defines(opposite):
        complement = log1m(getattr(d, opposite)(x))
    elif d._defines(tail):
        return log(getattr(d, tail)(x))
    else:
        raise d._lacks("cdf")
    if not d._defines(tail):
        return complement
    probability = getattr(d, tail)(x)
    return jnp.where(probability < 0.5, log(probability), complement)


def log_prob_between(d: "Distribution", low: Array, high: Array) -> Array:
    """Subtract within the smaller tail, where neither term is close to 1."""
    below_high, above_low = d.log_cdf(high), d.log_sf(low)
    from_below = below_high < above_low
    outer = jnp.where(from_below, below_high, above_low)
    inner = jnp.where(from_below, d.log_cdf(low), d.log_sf(high))
    empty = (high <= low) | (inner >= outer)
    return jnp.where(empty, -jnp.inf, outer + log1mexp(jnp.where(empty, -1, inner - outer)))


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def quantile(d: "Distribution", q: Array, upper: bool) -> Array:
    """Invert the cdf, or the sf if `upper`, by bisection."""
    q = jnp.broadcast_to(q, np.broadcast_shapes(q.shape, d.batch_shape))
    use_sf, target = _smaller_tail(q, upper)
    if d.support.is_discrete:  # so that a step's own height maps back to that step
        use_sf, target = jnp.asarray(upper), q

    def reached(x: Array) -> Array:
        return jnp.where(use_sf, d.sf(x) <= target, d.cdf(x) >= target)

    x = first_float_where(reached, q)
    return jnp.round(x) + 0.0 if d.support.is_discrete else x


def _smaller_tail(q: Array, upper: bool) -> tuple[Array, Array]:
    return (q < 0.5) == upper, jnp.where(q < 0.5, q, 1 - q)


def _quantile_jvp(upper: bool, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """From cdf(x) = q, density * dx = dq - d(cdf)."""
    d, q = primals
    x = quantile(d, q, upper)
    if d.support.is_discrete:
        return x, jnp.zeros_like(x)
    leaves, structure = jax.tree.flatten((d, q))
    # Only what really varies is differentiated, since some cdfs lack some derivatives.
    varying = {i: t for i, t in enumerate(jax.tree.leaves(tangents)) if type(t) is not SymbolicZero}

    def excess(changed: dict[int, Array]) -> Array:
        d, q = jax.tree.unflatten(structure, [changed.get(i, old) for i, old in enumerate(leaves)])
        use_sf, target = _smaller_tail(q, upper)
        return jnp.where(use_sf, target - d.sf(x), d.cdf(x) - target)

    _, change = jax.jvp(excess, ({i: leaves[i] for i in varying},), (varying,))
    return x, -change * jnp.exp(-d.log_prob(x))


quantile.defjvp(_quantile_jvp, symbolic_zeros=True)

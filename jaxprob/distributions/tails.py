"""Tail probabilities and quantiles, derived from whichever tail a family defines."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxprob.core.arrays import broadcast_shapes
from jaxprob.core.derivatives import custom_jvp
from jaxprob.distributions import edges
from jaxprob.special.bisection import first_float_where
from jaxprob.special.logs import log, log1m, log1mexp, log_sub
from jaxprob.tracing.jaxprs import pick, replace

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
    ends = jnp.stack([_over_batch(d, low), _over_batch(d, high)])
    (below_low, below_high), (above_low, above_high) = d.log_cdf(ends), d.log_sf(ends)
    from_below = below_high < above_low
    outer = jnp.where(from_below, below_high, above_low)
    inner = jnp.where(from_below, below_low, above_high)
    return jnp.where(high <= low, -jnp.inf, log_sub(outer, inner))


def quantile(d: "Distribution", q: Array, upper: bool) -> Array:
    """Invert the cdf, or the sf if `upper`."""
    if not d.support.is_discrete:  # the smaller tail has the more digits
        return invert(d, jnp.log(jnp.where(q < 0.5, q, 1 - q)), (q < 0.5) == upper)
    d, q = jax.lax.stop_gradient((d, _over_batch(d, q)))
    # Not in logarithms, so that a step's own height maps back to that step.
    return _whole(first_float_where(lambda x: d.sf(x) <= q if upper else d.cdf(x) >= q, q))


def invert(d: "Distribution", log_q: Array, upper: Array) -> Array:
    """The x at which the upper or the lower tail is q, even if q itself would underflow."""
    log_q, upper = jnp.broadcast_arrays(_over_batch(d, log_q), upper)
    fixed, target = jax.lax.stop_gradient((d, log_q))
    x = fixed._solve_tail(target, upper)
    return _whole(x) if d.support.is_discrete else holding_the_tail(d, log_q, upper, x)


def bisect(d: "Distribution", log_q: Array, upper: Array) -> Array:
    way = jnp.where(upper, -1, 1)
    return first_float_where(lambda x: way * d._either_tail(x, upper) >= way * log_q, log_q)


def _over_batch(d: "Distribution", q: Array) -> Array:
    return jnp.broadcast_to(q, broadcast_shapes(q.shape, d.batch_shape))


def _whole(x: Array) -> Array:
    return jnp.round(x) + 0.0  # which turns -0 into 0


@custom_jvp
def holding_the_tail(d: "Distribution", log_q: Array, upper: Array, x: Array) -> Array:
    """x, which is where that tail of `d` is q, with the derivatives that keep it so."""
    return x


def _holding_the_tail_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (d, log_q, upper, _), x = primals, holding_the_tail(*primals)
    leaves, structure = jax.tree.flatten((d, log_q))
    # Only what really varies is differentiated, since a user's cdf may lack some derivatives.
    changes = jax.tree.leaves(tangents[:2])
    varies = [type(change) is not SymbolicZero for change in changes]

    def excess(*changed: Array) -> Array:
        d, log_q = jax.tree.unflatten(structure, replace(varies, leaves, changed))
        return d._either_tail(x, upper) - log_q

    miss, change = jax.jvp(excess, pick(varies, leaves), pick(varies, changes))
    log_tail = log_q + jnp.where(jnp.isfinite(miss), miss, 0)  # at x as it was rounded
    return x, jnp.where(upper, change, -change) * jnp.exp(log_tail - d.log_prob(x))


holding_the_tail.defjvp(_holding_the_tail_jvp, symbolic_zeros=True)


def reparameterize(d: "Distribution", x: Array) -> Array:
    """A draw that was made without derivatives, with those that hold its tail probability fixed."""
    fixed = jax.lax.stop_gradient(d)
    upper = x > fixed.mean()
    return holding_the_tail(d, fixed._either_tail(x, upper), upper, x)


class WithLogTail:
    """A mixin for a family that has one formula for both tails: `_log_tail(x, upper)`."""

    _log_tail: Callable[[Array, Any], Array]

    def log_cdf(self, x: Any) -> Array:
        return self._log_tail(x, False)

    def log_sf(self, x: Any) -> Array:
        return self._log_tail(x, True)

    def _either_tail(self: Any, x: Array, upper: Array) -> Array:
        ends = jnp.where(upper, 0, -jnp.inf), jnp.where(upper, -jnp.inf, 0)
        return edges.tail(lambda d, x: d._log_tail(x, upper), x.dtype, *ends, self, x)

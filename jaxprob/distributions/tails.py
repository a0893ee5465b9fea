"""Tail probabilities and quantiles, derived from whichever tail a family defines."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxprob.core.derivatives import custom_jvp
from jaxprob.distributions import atoms, edges
from jaxprob.distributions.edges import over_batch
from jaxprob.special.bisection import first_float_where
from jaxprob.special.logs import log, log1m, log1mexp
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


def quantile(d: "Distribution", q: Array, upper: bool) -> Array:
    """Invert the cdf, or the sf if `upper`."""
    q = over_batch(d, q)
    if d.support.is_discrete:
        return _discrete_quantile(*jax.lax.stop_gradient((d, q)), upper)
    # The smaller tail has the more digits.
    log_q, from_above = jnp.log(jnp.where(q < 0.5, q, 1 - q)), (q < 0.5) == upper
    if not d._is_piecewise:
        return invert(d, log_q, from_above)
    x = _piecewise_quantile(*jax.lax.stop_gradient((d, q, log_q)), from_above)
    return _with_slopes(d, log_q, from_above, x)


def _rounding_of(q: Array) -> Array:
    """How far a computed tail may be from q, where on paper it is exactly q."""
    smaller = jnp.minimum(q, 1 - q)
    return jnp.finfo(q.dtype).eps * smaller * (16 - 4 * jnp.log(smaller))


def _discrete_quantile(d: "Distribution", q: Array, upper: bool) -> Array:
    """A step that reaches q but for rounding counts, unless it is itself hardly more than that."""
    slack = _rounding_of(q)
    levels = jnp.stack([q, q + slack if upper else q - slack])
    # Not in logarithms, so that a step's own height maps back to that step.
    found = first_float_where(lambda x: d.sf(x) <= levels if upper else d.cdf(x) >= levels, levels)
    strict, loose = _whole(found)
    if not d._defines("log_prob"):
        return strict
    return jnp.where(d.log_prob(loose) > jnp.log(16 * slack), loose, strict)


def _piecewise_quantile(d: "Distribution", q: Array, log_q: Array, upper: Array) -> Array:
    """Likewise, q does not carry past an atom, or across a gap, by rounding alone."""
    slack = jnp.log1p((_rounding_of(q) + jnp.finfo(q.dtype).eps * q) / jnp.exp(log_q))
    strict, loose = bisect(d, jnp.stack([log_q, log_q + jnp.where(upper, slack, -slack)]), upper)
    is_step = atoms.is_atom(d, loose) | (d.log_prob(loose / 2 + strict / 2) == -jnp.inf)
    return jnp.where(is_step & jnp.isfinite(loose), loose, strict) + 0.0


def invert(d: "Distribution", log_q: Array, upper: Array) -> Array:
    """The x at which the upper or the lower tail is q, even if q itself would underflow."""
    log_q, upper = jnp.broadcast_arrays(over_batch(d, log_q), upper)
    fixed, target = jax.lax.stop_gradient((d, log_q))
    x = fixed._solve_tail(target, upper)
    return _whole(x) if d.support.is_discrete else _with_slopes(d, log_q, upper, x)


def _with_slopes(d: "Distribution", log_q: Array, upper: Array, x: Array) -> Array:
    return atoms.moving_with_atoms(d, holding_the_tail(d, log_q, upper, x))


def bisect(d: "Distribution", log_q: Array, upper: Array) -> Array:
    way = jnp.where(upper, -1, 1)
    return first_float_where(lambda x: way * d._either_tail(x, upper) >= way * log_q, log_q)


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

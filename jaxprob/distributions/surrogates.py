"""Draws, with the log probability of those choices in them that carry no gradient of their own.

Weighting a function of the draws by that probability, over its own fixed value, makes every
derivative of its mean unbiased (Foerster and others, 2018).
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxprob.core.arrays import PyTree
from jaxprob.core.derivatives import custom_jvp
from jaxprob.core.parameters import sum_over_last
from jaxprob.distributions.combinators.bounded import WithBounds
from jaxprob.distributions.combinators.gated import WithGate
from jaxprob.distributions.combinators.independent import Independent
from jaxprob.distributions.combinators.masked import Masked
from jaxprob.distributions.combinators.mixture import Mixture
from jaxprob.distributions.combinators.transformed import Transformed
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.edges import with_event_axes


def draw_batch(d: Distribution, key: Array, estimator: str) -> tuple[PyTree, Array]:
    """With that number for each batch element. `estimator` is "auto", "pathwise" or "score"."""
    if estimator != "score" and d.reparameterized:
        return d.sample(key), jnp.zeros(d.batch_shape)
    if estimator == "pathwise":
        raise ValueError(
            f'estimator="pathwise" would give a wrong gradient for {type(d).__name__}, whose draws'
            ' are not reparameterised. Use "auto".'
        )
    if estimator == "auto" and _edges_of(d):
        return _in_parts(d, key)
    x = jax.lax.stop_gradient(d.sample(key))
    return x, _unless_moved(d.log_prob(x), _edges_of(d))


def weighted_mean(values: Array, log_probs: Array) -> Array:
    """The mean over the first axis. Each draw's baseline is the mean of the others."""
    count, fixed = len(values), jax.lax.stop_gradient(values)
    baseline = (fixed.sum(0) - fixed) / max(count - 1, 1)
    change = jnp.expm1(log_probs - jax.lax.stop_gradient(log_probs))
    # The second term is 0, and is there for its derivatives.
    gap = jnp.where(jnp.isfinite(values - baseline), values - baseline, 0)
    change = with_event_axes(change, values.ndim - change.ndim)
    return (values + gap * change.astype(gap.dtype)).mean(0)


def _edges_of(d: object) -> list[Array]:
    """The arrays at which a density jumps. The score function cannot see them move."""
    if not isinstance(d, Distribution) or not d._is_over_arrays:
        return []
    if d.support.is_discrete:
        return []
    if isinstance(d, Mixture | WithGate | Independent | Masked):
        return [edge for part in d._parts() for edge in _edges_of(part)]
    if isinstance(d, Transformed):
        inner, whole = _edges_of(d.base), (-jnp.inf, jnp.inf)
        has_no_end = not inner and d.base.support._bounds() == whole
        return [] if has_no_end else inner + jax.tree.leaves(d.bijector)
    if isinstance(d, WithBounds):
        return _edges_of(d.base) + jax.tree.leaves((d.low, d.high))
    return jax.tree.leaves(d.support) + [edge for part in d._parts() for edge in _edges_of(part)]


def _in_parts(d: Distribution, key: Array) -> tuple[Array, Array]:
    """Score the discrete choices alone, and follow the path of what they choose among."""
    if not isinstance(d, Independent | Masked | Transformed | Mixture | WithGate):
        return draw_batch(d, key, "score")
    d = d.broadcast_to(d.batch_shape)

    def draw_part(part: Distribution, key: Array) -> tuple[Array, Array]:
        x, log_prob = draw_batch(part, key, "auto")
        return x, sum_over_last(log_prob, log_prob.ndim - len(d.batch_shape))

    if isinstance(d, Independent | Masked | Transformed):
        x, log_prob = draw_part(d.base, key)
        return d.bijector.forward(x) if isinstance(d, Transformed) else x, log_prob
    parts = [d.weights, *d._components()] if isinstance(d, Mixture) else [d._coin, d._rest()]
    keys = jax.random.split(key, len(parts))
    (choice, *options), log_probs = zip(*map(draw_part, parts, keys), strict=True)
    total = sum(log_probs[1:], log_probs[0])
    if isinstance(d, WithGate):
        return jnp.where(choice, 0, options[0]), total
    drawn = iter(options)
    return d._pick(d._stack(lambda _: next(drawn), len(d.event_shape)), choice), total


@custom_jvp
def _unless_moved(log_prob: Array, edges: list[Array]) -> Array:
    return log_prob


def _unless_moved_jvp(primals: PyTree, tangents: PyTree) -> tuple[Array, Array]:
    if any(type(tangent) is not SymbolicZero for tangent in tangents[1]):
        raise ValueError(
            "The score function would give a wrong gradient, since an end of the support moves with"
            ' the parameters. Use estimator="auto", and draws that are reparameterised.'
        )
    return _unless_moved(*primals), tangents[0]


_unless_moved.defjvp(_unless_moved_jvp, symbolic_zeros=True)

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
from jaxprob.distributions.combinators.bounded import WithBounds
from jaxprob.distributions.combinators.gated import WithGate
from jaxprob.distributions.combinators.independent import Independent
from jaxprob.distributions.combinators.masked import Masked
from jaxprob.distributions.combinators.mixture import Mixture
from jaxprob.distributions.combinators.transformed import Transformed
from jaxprob.distributions.distribution import Distribution
from jaxprob.models.model import Model, draw_with
from jaxprob.models.trace import add_terms


def draw(d: Distribution, key: Array, estimator: str) -> tuple[PyTree, Array]:
    """One draw of the whole batch. `estimator` is "auto", "pathwise" or "score"."""
    if isinstance(d, Model):
        return draw_with(d, key, lambda part, key: draw(part, key, estimator))
    if estimator != "score" and d.reparameterized:
        return d.sample(key), jnp.zeros(())
    if estimator == "pathwise":
        raise ValueError(
            f'estimator="pathwise" would give a wrong gradient for {type(d).__name__}, whose draws'
            ' are not reparameterised. Use "auto".'
        )
    if estimator == "auto" and _edges_of(d):
        return _in_parts(d, key)
    x = jax.lax.stop_gradient(d.sample(key))
    return x, _unless_moved(d.log_prob(x).sum(), _edges_of(d))


def weighted_mean(values: Array, log_probs: Array) -> Array:
    """The mean over the first axis. Each draw's baseline is the mean of the others."""
    count, fixed = len(values), jax.lax.stop_gradient(values)
    baseline = (fixed.sum(0) - fixed) / max(count - 1, 1)
    change = jnp.expm1(log_probs - jax.lax.stop_gradient(log_probs))
    # The second term is 0, and is there for its derivatives.
    gap = jnp.where(jnp.isfinite(values - baseline), values - baseline, 0)
    return (values + gap * change.reshape(-1, *[1] * (values.ndim - 1)).astype(gap.dtype)).mean(0)


def _edges_of(d: object) -> list[Array]:
    """The arrays at which a density jumps. The score function cannot see them move."""
    if not isinstance(d, Distribution) or not isinstance(d.event_shape, tuple):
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
    if isinstance(d, Independent | Masked):
        return draw(d.broadcast_to(d.batch_shape).base, key, "auto")
    if isinstance(d, Transformed):
        x, log_prob = draw(d.broadcast_to(d.batch_shape).base, key, "auto")
        return d.bijector.forward(x), log_prob
    if not isinstance(d, Mixture | WithGate):
        return draw(d, key, "score")
    d = d.broadcast_to(d.batch_shape)
    parts = [d.weights, *d._components()] if isinstance(d, Mixture) else [d._coin, d._rest()]
    keys = jax.random.split(key, len(parts))
    (choice, *options), log_probs = zip(*map(draw, parts, keys, ["auto"] * len(parts)), strict=True)
    if isinstance(d, WithGate):
        return jnp.where(choice, 0, options[0]), add_terms(log_probs)
    drawn = iter(options)
    stacked = d._stack(lambda _: next(drawn), len(d.event_shape))
    return d._pick(stacked, choice), add_terms(log_probs)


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

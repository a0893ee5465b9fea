"""Point masses in a distribution that is not discrete.

`Distribution._atoms` gives their places: an array that broadcasts to a draw, with a new last axis
for the several that an element may have. NaN fills a slot that is not used. At an atom
`log_prob` is a mass, and anywhere else a density. The two are never added: the mass prevails.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.core.arrays import broadcast_shapes
from jaxprob.core.derivatives import as_if
from jaxprob.core.parameters import sum_over_last

if TYPE_CHECKING:
    from jaxprob.distributions.distribution import Distribution


def join(groups: Iterable[Array | None]) -> Array | None:
    """All the atoms of several groups."""
    present = [group for group in groups if group is not None]
    if not present:
        return None
    shape = broadcast_shapes(*(group.shape[:-1] for group in present))
    return jnp.concatenate([jnp.broadcast_to(g, shape + g.shape[-1:]) for g in present], -1)


def is_atom(d: "Distribution", x: Array) -> Array:
    """Which elements of x lie on one."""
    if (places := d._atoms()) is None:
        return jnp.zeros(x.shape, bool)
    return (x[..., None] == places).any(-1)


def count_atoms(d: "Distribution", x: Array, observed: Array | bool = True) -> Array:
    """For each event, how many of its observed elements lie on one."""
    return sum_over_last((is_atom(d, x) & observed).astype(int), len(d.event_shape))


def prevailing(log_probs: Array, counts: Array) -> Array:
    """Of rivals on the last axis, -inf for each that has a density where another has a mass."""
    most = jnp.where(log_probs > -jnp.inf, counts, 0).max(-1, keepdims=True)
    return jnp.where(counts < most, -jnp.inf, log_probs)


def log_mass_at(d: "Distribution", x: Array) -> Array:
    """log P[X = x], for any scalar distribution."""
    if d.support.is_discrete:
        return d.log_prob(x)
    on_atom = is_atom(d, x)
    return jnp.where(on_atom, d.marginal_log_prob(x, on_atom), -jnp.inf)


def just_below(d: "Distribution", x: Array) -> Array:
    """The value for which P[X > value] is P[X >= x], for any scalar distribution."""
    if d.support.is_discrete:
        return jnp.ceil(x) - 1
    if not d._has_atoms:
        return x
    x = jnp.asarray(x, d._dtype) if isinstance(x, float) else x
    return jnp.where(is_atom(d, x), next_float(x, -1), x)


def next_float(x: Array, way: Array | int) -> Array:
    """The neighbour of x above it, or below it if `way` is -1, with the derivatives of x."""
    fixed, tiny = jax.lax.stop_gradient(x), jnp.finfo(x.dtype).tiny  # anything less is flushed to 0
    neighbour = jnp.nextafter(fixed, jnp.asarray(way * jnp.inf, x.dtype))
    neighbour = jnp.where(fixed == 0, way * tiny, neighbour)
    return as_if(jnp.broadcast_to(x, neighbour.shape), neighbour)


def moving_with_atoms(d: "Distribution", x: Array) -> Array:
    """Quantiles, of which those on an atom take their derivatives from its place."""
    if (places := d._atoms()) is None:
        return x
    hits = x[..., None] == places
    first = hits & (jnp.cumsum(hits, -1) == 1)
    return jnp.where(hits.any(-1), jnp.where(first, places, 0).sum(-1), x)

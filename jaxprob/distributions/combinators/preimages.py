"""Going back through a `Transformed`'s bijector, where its base has atoms or comes in pieces.

An inverse is exact only up to rounding, and an atom is a single float. So atoms are sent forward,
and values are compared with them there.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.core.derivatives import as_if
from jaxprob.core.parameters import all_over_last, any_over_last
from jaxprob.distributions import atoms
from jaxprob.distributions.edges import over_batch, with_event_axes
from jaxprob.distributions.intervals import Extremes

if TYPE_CHECKING:
    from jaxprob.distributions.combinators.transformed import Transformed


def move_atoms(d: "Transformed", places: Array) -> Array:
    """Where the bijector sends these atoms of the base."""
    places, (ndim_in, ndim_out) = _slots_first(d, places), d.bijector._event_ndims
    unused = with_event_axes(any_over_last(jnp.isnan(places), ndim_in), ndim_out)
    # An unused slot must not put its NaN into the bijector's gradient.
    member = jax.lax.stop_gradient(d.bijector).domain._some_member(places)
    moved = d.bijector.forward(jnp.where(jnp.isnan(places), member, places))
    return jnp.moveaxis(jnp.where(unused, jnp.nan, moved), 0, -1)


def _slots_first(d: "Transformed", places: Array) -> Array:
    shape = d.batch_shape + d._joint_base().event_shape + places.shape[-1:]
    return jnp.moveaxis(jnp.broadcast_to(places, shape), -1, 0)


def of_value(d: "Transformed", y: Array) -> tuple[Array, Array]:
    """The inverse and its log determinant. An atom comes back exactly, and is not stretched."""
    if (places := d.base._atoms()) is None:
        return d.bijector.inverse_and_log_det(y)
    images, (ndim_in, ndim_out) = move_atoms(d, places), d.bijector._event_ndims
    hits = all_over_last(jnp.moveaxis(y[..., None] == images, -1, 0), ndim_out)
    on_atom = hits.any(0)
    member = jax.lax.stop_gradient(d.support)._some_member(y)
    elsewhere = jnp.where(with_event_axes(on_atom, ndim_out), member, y)
    x, log_det = d.bijector.inverse_and_log_det(elsewhere)
    if ndim_in == 0:
        x = _on_the_right_side(d, x, places, jnp.sign(y[..., None] - images))
    slots = _slots_first(d, places)
    slots = jnp.expand_dims(slots, range(1, x.ndim + 2 - slots.ndim))
    exact = jnp.where(with_event_axes(hits, ndim_in), slots, -jnp.inf).max(0)
    x = jnp.where(with_event_axes(on_atom, ndim_in), exact, x)
    return x, jnp.where(on_atom, 0, log_det)


def _on_the_right_side(d: "Transformed", x: Array, places: Array, sides: Array) -> Array:
    """x, on the side of each atom that its image is on, wherever rounding has put it."""
    sides = jnp.where(d._falls()[..., None], -sides, sides)
    floor = jnp.where(sides > 0, atoms.next_float(places, 1), -jnp.inf).max(-1)
    ceiling = jnp.where(sides < 0, atoms.next_float(places, -1), jnp.inf).min(-1)
    return as_if(x, jnp.clip(x, floor, ceiling))


def of_threshold(d: "Transformed", y: Array) -> Array:
    """Where to read the base's tails. A falling map turns y's "at most" into "at least"."""
    if not d._has_atoms:
        return d.bijector.inverse(y)
    x, _ = of_value(d, y)
    return jnp.where(d._falls(), atoms.just_below(d.base, x), x)


def of_interval(d: "Transformed", low: Array, high: Array) -> tuple[Array, Array]:
    """The base's (start, stop] that lands on (low, high]."""
    least, most = d.support._bounds()
    ends = jnp.stack([over_batch(d, low), over_batch(d, high)])
    is_below = (ends < least) | (ends == -jnp.inf) if d.support._has_atoms else ends <= least
    return _in_order(d, of_threshold, ends, is_below, ends >= most)


def of_closed_interval(d: "Transformed", low: Array | float, high: Array | float) -> Extremes:
    """The base's [start, stop] that lands on [low, high]."""
    least, most = d.support._bounds()
    kept = Extremes(least, most).within(low, high)
    ends = jnp.stack([over_batch(d, end) for end in kept])
    never = jnp.zeros(ends.shape[1:], bool)
    is_below, is_above = jnp.stack([ends[0] <= least, never]), jnp.stack([never, ends[1] >= most])
    is_empty = kept.least > kept.most
    found = _in_order(d, lambda d, y: of_value(d, y)[0], ends, is_below | is_empty, is_above)
    return Extremes(*found).only_where(~is_empty)


def _in_order(
    d: "Transformed",
    back: "Callable[[Transformed, Array], Array]",
    ends: Array,
    is_below: Array,
    is_above: Array,
) -> tuple[Array, Array]:
    """Two ends, taken back. Those outside the support have no inverse, and become infinite."""
    falls, is_outside = d._falls(), is_below | is_above
    member = jax.lax.stop_gradient(d.support)._some_member(ends)
    inside = back(d, jnp.where(is_outside, member, ends))
    start, stop = jnp.where(is_outside, jnp.where(is_below != falls, -jnp.inf, jnp.inf), inside)
    return jnp.where(falls, stop, start), jnp.where(falls, start, stop)

"""A second start for a fit, on the scale of the data, wherever the first one is.

It knows no family. Again and again it sets the one parameter to the one statistic of the data that
raises the likelihood most.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.constraints import Constraint
from jaxprob.distributions.distribution import Distribution
from jaxprob.fitting.likelihood.parameters import map_free, to_unconstrained


def guess(
    start: Distribution,
    params: dict[str, Array],
    x: Array,
    used: Array,
    terms: Callable[[dict[str, Array]], Array],
) -> dict[str, Array]:
    """`terms` gives the weighted log densities for such `params`, and `used` flags x's elements."""
    if own := _ask_the_family(start, x, used):
        return {path: own[path] for path in params}
    statistics, sets = _statistics(x, used), {}

    def note(path: str, value: Array, constraint: Constraint) -> Array:
        if path in params and constraint.event_ndim == 0 and not jax.tree.leaves(constraint):
            sets[path] = constraint
        return value

    map_free(start, note)
    if not sets:
        return params
    targets = {path: own.bijector().inverse(statistics) for path, own in sets.items()}

    def moved(params: dict[str, Array], move: Array) -> dict[str, Array]:
        """A whole array shifts together, so that a mixture's components stay apart."""
        which, statistic = jnp.divmod(move, len(statistics))
        shifted = {
            path: params[path] - params[path].mean() + z[statistic] for path, z in targets.items()
        }
        return params | {
            path: jnp.where(
                (which == i) & jnp.isfinite(z), z.astype(params[path].dtype), params[path]
            )
            for i, (path, z) in enumerate(shifted.items())
        }

    def improve(_: int, params: dict[str, Array]) -> dict[str, Array]:
        def score(move: Array) -> tuple[Array, Array]:
            each = terms(moved(params, move))
            return jnp.isfinite(each).sum(), jnp.where(jnp.isfinite(each), each, 0).sum()

        # The last move changes nothing.
        finite, totals = jax.lax.map(score, jnp.arange(len(sets) * len(statistics) + 1))
        totals = jnp.maximum(totals, jnp.finfo(totals.dtype).min)
        return moved(params, jnp.where(finite == finite.max(), totals, -jnp.inf).argmax())

    return jax.lax.fori_loop(0, min(len(sets) + 1, 6), improve, params)


def _ask_the_family(d: Distribution, x: Array, used: Array) -> dict[str, Array]:
    rows = tuple(range(x.ndim - len(d._draw_shape(()))))
    mean, sd = x.mean(rows, where=used), x.std(rows, where=used)
    values = d._from_moments(mean, sd, (((x - mean) / sd) ** 3).mean(rows, where=used))
    for name, value in values.items():
        shared = tuple(axis for axis, size in enumerate(getattr(d, name).shape) if size == 1)
        values[name] = value.mean(shared, keepdims=True)
    return to_unconstrained(d._with(**values)) if values else {}


def _statistics(x: Array, used: Array) -> Array:
    """Centres, spreads and their inverses, of the data and of its logarithm."""

    def centre_and_spread(values: Array, used: Array) -> tuple[Array, Array]:
        centre = values.mean(where=used)
        return centre, jnp.abs(values - centre).mean(where=used)

    mean, spread = centre_and_spread(x, used)
    log_centre, log_spread = centre_and_spread(jnp.log(jnp.abs(x)), used & (x != 0))
    # Geometric means resist the outliers of a heavy tail.
    typical = jnp.exp(log_centre) * jnp.sign(jnp.sign(x).sum(where=used))
    near = jnp.exp(jnp.log(jnp.abs(x - typical)).mean(where=used & (x != typical)))
    plain = [mean, spread, typical, near, log_centre, log_spread]
    return jnp.stack(
        [*plain, 1 / mean, 1 / spread, 1 / log_spread, (mean / spread) ** 2, mean**3 / spread**2]
    )

"""The unknowns that fill the gaps of an observation.

While the model runs, `<site>.imputed` has the whole shape of the data, so that `site.scan` can
slice it like any other site. It is spread out before the run, and cut down to the gaps after it.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.distributions.continuous.flat import Flat
from jaxprob.distributions.distribution import Distribution
from jaxprob.models.observations import Imputed, Observation
from jaxprob.models.trace import Entry

SUFFIX = ".imputed"


def imputations(observed: Mapping[str, Observation]) -> dict[str, Imputed]:
    """The observations that have such an unknown, by that unknown's name."""
    return {name + SUFFIX: data for name, data in observed.items() if isinstance(data, Imputed)}


def free_values(name: str, d: Distribution, like: Array) -> Flat:
    """The unknown's own density is flat: the site scores the whole of the filled-in data."""
    support = d.support
    if support._has_atoms or support.event_ndim > 0:
        raise ValueError(
            f"The gaps of {name!r} cannot be imputed, since gradients cannot move them one by one"
            f" where a value must be {support}. Use jp.missing to leave them out."
        )
    return Flat((), support, np.zeros(like.shape, like.dtype))


def spread(data: Imputed, value: Array | None, z: Array | None) -> tuple[Any, Any]:
    """Whichever of the two is given, with something harmless wherever there is no gap."""

    def place(gaps: Array | None, filler: Array) -> Array | None:
        if gaps is None:
            return None
        filler = filler.astype(jnp.result_type(filler, gaps))
        return filler.ravel().at[data.positions].set(gaps).reshape(filler.shape)

    return place(value, data.values), place(z, jnp.zeros_like(data.values))


def cut(data: Imputed, entry: Entry) -> Entry:
    def at_gaps(leaf: Array) -> Array:
        return jnp.broadcast_to(leaf, data.values.shape).ravel()[data.positions]

    return jax.tree.map(at_gaps, entry)

"""The unknowns that fill the gaps of an observation.

While the model runs, `<site>.imputed` has the whole shape of the data, so that `site.scan` can
slice it like any other site. It is spread out before the run, and cut down to the gaps after it.
"""

from collections.abc import Mapping
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.distributions.continuous.flat import Flat
from jaxprob.distributions.distribution import Distribution
from jaxprob.models.observations import Imputed, Observation
from jaxprob.models.protocol import Declare, Given, Rule
from jaxprob.models.trace import Trace, Variable

SUFFIX = ".imputed"


def imputations(observed: Mapping[str, Observation]) -> dict[str, Rule]:
    return {name: Imputation() for name, data in observed.items() if isinstance(data, Imputed)}


class Imputation(Rule):
    """For a site whose observation is `Imputed`."""

    def before_run(self, name: str, given: dict[str, Given]) -> dict[str, Given]:
        data, gaps = cast(Imputed, given[name].observation), given.get(name + SUFFIX, Given())

        def spread(gaps: Array | None, filler: Array) -> Array | None:
            if gaps is None:
                return None
            if isinstance(gaps, tuple):  # a change of coordinates sends its own parts along
                return spread(gaps[0], filler), *gaps[1:]
            filler = filler.astype(jnp.result_type(filler, gaps))
            return filler.ravel().at[data.positions].set(gaps).reshape(filler.shape)

        changes = {name: Given(data._with(positions=None))}
        if name + SUFFIX in given:
            value, z = spread(gaps.value, data.values), spread(gaps.z, jnp.zeros_like(data.values))
            changes[name + SUFFIX] = Given(value=value, z=z)
        return changes

    def at_site(
        self, name: str, d: Distribution, value: Array, given: Given, declare: Declare
    ) -> Array:
        """The unknown's own density is flat: the site scores the whole of the filled-in data."""
        support = d.support
        if (support._has_atoms and not support.is_discrete) or support.event_ndim > 0:
            raise ValueError(
                f"The gaps of {name!r} cannot be imputed, since they cannot be filled one by one"
                f" where a value must be {support}. Use jp.missing to leave them out."
            )
        if (bounds := cast(Imputed, given.observation).bounds) is not None:
            support = bounds.around(d).support
        free = Flat((), support, np.zeros(value.shape, value.dtype))
        filled = jnp.where(jnp.isnan(value), declare(SUFFIX, free), value)
        return filled.astype(int) if support.is_discrete else filled

    def after_run(self, name: str, given: dict[str, Given], trace: Trace) -> Trace:
        data, unknown = cast(Imputed, given[name].observation), name + SUFFIX

        def at_gaps(leaf: Array) -> Array:
            return jnp.broadcast_to(leaf, data.values.shape).ravel()[data.positions]

        if unknown not in trace:
            return {}
        entry = jax.tree.map(at_gaps, trace[unknown])
        is_discrete = isinstance(entry, Variable) and entry.distribution.support.is_discrete
        return {unknown: entry._with(value=entry.value.astype(int)) if is_discrete else entry}

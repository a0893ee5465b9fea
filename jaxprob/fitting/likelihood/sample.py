"""The data of a fit to all rows at once, and its likelihood."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core import host
from jaxprob.core.arrays import AnyArray
from jaxprob.distributions import edges
from jaxprob.distributions.distribution import Distribution
from jaxprob.fitting.likelihood.parameters import from_unconstrained
from jaxprob.fitting.minimizing.landscape import Params
from jaxprob.models.observations import Between, Censoring, Observation


class Sample(NamedTuple):
    """The data, and the distribution that supplies whatever is not fitted."""

    start: Distribution
    data: Observation
    weights: Array

    @property
    def used(self) -> Array:
        """The elements that have weight, and are no gaps."""
        has_weight = edges.with_event_axes(self.weights > 0, len(self.start.event_shape))
        return has_weight & ~jnp.isnan(self.data.values)

    def log_probs(self, d: Distribution) -> Array:
        return jnp.where(self.weights > 0, self.data.log_prob(d, self.data.values), 0)

    def terms(self, params: Params) -> Array:
        return self.weights * self.log_probs(from_unconstrained(self.start, params))

    def loss(self, params: Params) -> Array:
        return -self.terms(params).sum() / self.weights.sum()

    def nudged(self) -> "Sample":
        """With the data moved by a few units of its last digit."""
        values = host.on_host(self.data.values)
        signs = host.array_module(values).arange(values.size).reshape(values.shape) % 3 - 1
        nudged = values * (1 + 5 * np.finfo(values.dtype).eps * signs.astype(values.dtype))
        return self._replace(data=self.data._with(values=nudged))

    def closed_in(self, fixed: tuple[str, ...]) -> tuple["Sample", list[str]]:
        """Put the parameters that are ends of the support on the data's extremes, and name them."""
        d, data, ends = self.start, self.data, {}
        if isinstance(data, Between):
            return self, []
        sides = (data.left, data.right) if isinstance(data, Censoring) else (None, None)
        for name, sign, censored, opposite in zip(
            d._fitted_ends, (1, -1), sides, sides[::-1], strict=True
        ):
            if name is not None and name not in fixed and censored is None:
                used, own = self.used, getattr(d, name).shape
                shape = (1,) * (used.ndim - len(own)) + own
                shared = tuple(axis for axis, size in enumerate(shape) if size == 1)
                counted = used if opposite is None else used & ~opposite
                values = jnp.where(counted, sign * data.values, jnp.inf)
                ends[name] = sign * values.min(shared).reshape(own)
        return self._replace(start=d._with(**ends)), list(ends)


def is_lost(loss: AnyArray, nudged: AnyArray) -> AnyArray:
    """Whether a mean loss is far higher on the nudged data.

    On constant or collinear data a fit narrows until it meets the rounding, and is at rest there.
    Data that leaves the support, as counts do, shows nothing.
    """
    return (nudged > loss + 0.5) & (nudged < np.inf)

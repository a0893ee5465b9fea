"""A site's value of which only a part is known."""

import jax.numpy as jnp
from jax import Array

from jaxprob.core.pytree import static
from jaxprob.distributions.conditionals import draw_like, draw_rest
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.edges import finish_values
from jaxprob.models.observations import Bounds
from jaxprob.models.protocol import Incomplete


class Partial(Incomplete):
    """Every leaf has the site's shape, so that `site.scan` can slice it."""

    values: Array
    known: Array
    bounds: Bounds | None  # of the elements that are not known
    is_sound: Array | None  # false if traced gaps lie where they cannot be drawn
    splits_events: bool
    purpose: str = static()  # for a message

    def completed(self, name: str, d: Distribution, key: Array) -> Array:
        if self.bounds is not None:
            d = self.bounds.around(d)
        try:
            if self.splits_events:
                value = draw_rest(d, key, self.values, self.known)
            else:
                drawn = draw_like(d, key, self.values)
                value = jnp.where(self.known, self.values.astype(drawn.dtype), drawn)
        except NotImplementedError as error:
            raise NotImplementedError(
                f"predict cannot draw {self.purpose} {name!r}: {error} Put the site in resample= to"
                " draw all of it afresh, or fit the model with those entries as unknowns."
            ) from None
        return value if self.is_sound is None else finish_values(value, self.is_sound, value.dtype)

"""What stays of a site in a prediction: a draw or data, placed in the site's new shape."""

from collections.abc import Collection, Mapping

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import AnyArray, Shape, gathered, is_traced
from jaxprob.core.host import array_module
from jaxprob.core.pytree import Pytree, static
from jaxprob.distributions.edges import find_partial_gaps
from jaxprob.models.observations import Bounds, Imputed, Observation
from jaxprob.models.outline import SiteInfo
from jaxprob.models.prediction.partial import Partial


class Carried(Pytree):
    data: Array | None = None
    gaps: Array | None = None  # the places in the flattened data that a draw fills
    sources: Mapping[int, AnyArray] | None = None  # by axis, where each new position comes from
    known: AnyArray = None  # in the new shape, unless all is
    bounds: Bounds | None = None
    is_sound: AnyArray = None
    splits_events: bool = False
    purpose: str = static(default="")

    @classmethod
    def of_data(cls, data: Observation, has_draws_of_gaps: bool) -> "Carried":
        if isinstance(data, Imputed) and has_draws_of_gaps:
            return cls(data.values, data.positions)
        if type(data) is Observation:
            return cls(data.values)
        exact = data.exact_values
        exact = exact if is_traced(exact) else np.asarray(gathered(exact))
        return cls(data.as_given, known=exact == exact, bounds=data.bounds, purpose="the gaps of")

    def moved(self, shape: Shape, sources: Mapping[int, np.ndarray], purpose: str) -> "Carried":
        """Into this shape. A source of -1 is a position of which nothing is known."""
        is_old = np.ones(shape, bool)
        for axis, index in sources.items():
            is_old &= np.expand_dims(index >= 0, tuple({*range(len(shape))} - {axis}))
        if is_old.all() and self.known is None:
            return self._with(sources=sources)
        known = is_old if self.known is None else is_old & _placed(self.known, sources)
        if (bounds := self.bounds) is not None:
            low, high, includes_low = (_placed(x, sources) for x in bounds)
            low, high = jnp.where(is_old, low, -jnp.inf), jnp.where(is_old, high, jnp.inf)
            bounds = Bounds(low, high, includes_low)
        return self._with(sources=sources, known=known, bounds=bounds, purpose=purpose)

    def checked(self, name: str, info: SiteInfo, is_recurrent: bool) -> "Carried":
        """Running forward draws each step of a scan given the earlier ones, and no later one."""
        if self.known is None:
            return self
        known = self.known
        is_sound: AnyArray = True
        if is_traced(known):
            splits_events = info.gap_ndim < info.event_ndim
        elif known.all():
            return self._with(known=None)
        else:
            splits_events = bool(find_partial_gaps(known, info.event_ndim).any())
        for axis in range(info.num_scans if is_recurrent else 0):
            is_sound &= (array_module(known).diff(known.astype(int), axis=axis) <= 0).all()
        if not is_traced(is_sound) and not is_sound:
            raise NotImplementedError(
                f"predict cannot draw {self.purpose} {name!r}: it is inside a site.scan, and later"
                " steps that are known depend on them. Fit the model with jp.impute, whose draws"
                " predict then uses."
            )
        is_sound = is_sound if is_traced(is_sound) else None
        return self._with(splits_events=splits_events, is_sound=is_sound)

    def given(self, draw: Array | None) -> Array | Partial:
        """What a run of the model is told of the site."""
        value = draw if self.data is None else self.data
        assert value is not None
        if self.gaps is not None:
            value = value.ravel().at[self.gaps].set(draw).reshape(value.shape)
        value = _placed(value, self.sources or {})
        if self.known is None:
            return value
        is_sound = None if self.is_sound is None else jnp.broadcast_to(self.is_sound, value.shape)
        return Partial(value, self.known, self.bounds, is_sound, self.splits_events, self.purpose)


def extension(name: str, old: Shape, new: Shape, others: Collection[int]) -> dict[int, np.ndarray]:
    """The sources along each axis that has grown since the fit, apart from the `others`."""
    sizes = {i: pair for i, pair in enumerate(zip(old, new, strict=False)) if i not in others}
    if len(old) != len(new) or any(before > now for before, now in sizes.values()):
        raise ValueError(
            f"extend names {name!r}, whose shape in this model, {new}, must not be shorter on any"
            f" axis than in the fit, {old}. Give the model the whole series: the fitted steps, and"
            " then the new ones."
        )
    return {
        axis: np.where(np.arange(now) < before, np.arange(now), -1)
        for axis, (before, now) in sizes.items()
        if now > before
    }


def _placed(x: AnyArray, sources: Mapping[int, AnyArray]) -> AnyArray:
    for axis, index in sources.items():
        x = array_module(x, index).take(x, index.clip(0), axis)
    return x

"""What a question is given of a fit: its draws, and whatever else it knows."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxprob.core.arrays import Shape
from jaxprob.core.inputs import as_data
from jaxprob.models.batching import leading_shape
from jaxprob.models.memory import Draws, Memory, digest_of, is_other
from jaxprob.models.model import Model
from jaxprob.models.observations import Imputed, Observation
from jaxprob.models.outline import Outline, require_mapping
from jaxprob.models.rewriting.imputation import SUFFIX


class Fitted(NamedTuple):
    draws: Mapping[str, Any]
    memory: Memory = Memory()
    model: Model | None = None  # if the fit has kept its target
    is_plain: bool = False  # whether it is a dict of the user's own

    @classmethod
    def of(cls, source: Any) -> "Fitted":
        """From a run, a mode, an approximation, or a dict of draws."""
        if hasattr(type(source), "_as_fitted"):
            fitted = source._as_fitted()
        elif isinstance(source, Draws):
            fitted = cls(source, source._memory)
        else:
            fitted = cls(source, is_plain=True)
        require_mapping(fitted.draws, "draws")
        return fitted

    @property
    def observed(self) -> Mapping[str, Observation]:
        return {name: x for name, x in self._data.items() if isinstance(x, Observation)}

    def is_other_data(self, site: str, data: Observation) -> bool:
        """Whether it is known to have been fitted to other data than this."""
        own = self._data.get(site, data)
        return own is not data and is_other(digest_of(own), digest_of(data))

    def draws_for(self, outline: Outline) -> dict[str, Any]:
        """Without those of gaps that this model does not have."""
        spare = {site + SUFFIX for site in outline.sites}.difference(outline.sites)
        return {name: x for name, x in self.draws.items() if name not in spare}

    def fills(self, site: str, data: Observation) -> bool:
        """Whether it has draws of the gaps in this data."""
        if not isinstance(data, Imputed) or site + SUFFIX not in self.draws:
            return False
        fits = np.shape(self.draws[site + SUFFIX])[-1:] == np.shape(data.positions)  # type: ignore[arg-type]
        return fits and not self.is_other_data(site, data)

    @property
    def _data(self) -> Mapping[str, Observation | str]:
        return self.memory.observed if self.model is None else self.model.observed


def as_arrays(draws: Mapping[str, Any]) -> dict[str, Array]:
    return {name: as_data(value, f"The draws of {name!r}") for name, value in draws.items()}


def common_leading_shape(draws: Mapping[str, Array], shapes: Mapping[str, Shape]) -> Shape:
    leading = {name: leading_shape(name, x, shapes[name]) for name, x in draws.items()}
    if len(set(leading.values())) > 1 or any(len(shape) > 2 for shape in leading.values()):
        raise ValueError(
            "Before its site's own shape, every array in draws must have the same (chain, draw) or"
            f" (draw,) axes, but they have {leading}."
        )
    return next(iter(leading.values()), ())

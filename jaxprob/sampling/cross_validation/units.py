"""The parts of one site's data that are left out in turn, and the score of each at some draws."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core import labels as labelling
from jaxprob.core.arrays import gathered, to_device
from jaxprob.core.labels import Labels
from jaxprob.models import scores
from jaxprob.models.data import alignment
from jaxprob.models.data.groups import Groups, groups
from jaxprob.models.data.tags import index_of
from jaxprob.models.enumeration.plan import Scoring
from jaxprob.models.flow import Source
from jaxprob.models.memory import Draws, Memory
from jaxprob.models.model import Model
from jaxprob.models.observations import Imputed, LeftOut, Missing, Observation
from jaxprob.models.outline import Outline
from jaxprob.models.prediction.effects import Effects
from jaxprob.models.prediction.units import Reach, Reaches
from jaxprob.models.trace import add_terms
from jaxprob.tracing.mapping import map_in_blocks
from jaxprob.tracing.staging import call_traced


class Units(NamedTuple):
    model: Model
    outline: Outline
    memory: Memory
    site: str
    of_score: np.ndarray  # in the shape of one draw's pointwise scores: the unit, or -1 at a gap
    labels: Labels | None  # of the groups, if the units are groups

    @classmethod
    def of(
        cls, model: Model, memory: Memory, site: str, by: Any, shape: tuple[int, ...]
    ) -> "Units":
        """`shape` is that of the site's pointwise scores."""
        data = model.observed[site]
        is_datum = ~np.isnan(np.asarray(gathered(data.as_given), float))
        is_datum = is_datum.any(tuple(range(len(shape), is_datum.ndim)))
        if by is None:
            of_score, labels = np.where(is_datum, is_datum.cumsum().reshape(shape) - 1, -1), None
        else:
            found = _groups_of(by, data, site, shape)
            codes = np.broadcast_to(
                np.asarray(found.codes).reshape(-1, *[1] * (len(shape) - 1)), shape
            )
            present = np.unique(codes[is_datum])
            of_score = np.where(is_datum, np.searchsorted(present, codes), -1)
            labels = tuple(found.labels[code] for code in present)
        return cls(model, model._outline(), memory, site, of_score, labels)

    @property
    def size(self) -> int:
        return int(self.of_score.max()) + 1

    def name_of(self, unit: int) -> str:
        return str(unit) if self.labels is None else labelling.text(self.labels[unit])

    def without(self, units: np.ndarray) -> Model | None:
        """The model with these left out. Any others give the same program. None if it cannot be."""
        data, is_kept = self.model.observed[self.site], self._flags_without(units)
        if isinstance(data, Imputed):
            return None
        flow = self.model._flow(self.outline)
        is_used = any(Source("observed", self.site) in flow.parents(x) for x in self.outline.sites)
        if type(data) in (Observation, Missing) and not is_used:  # which the shortcuts know
            masked: Observation = Missing(
                to_device(
                    np.where(is_kept, data.values, np.nan), jnp.result_type(float, data.values)
                )
            )
        else:
            masked = LeftOut.of(data, is_kept)
        return self.model._observing(
            self.model.observed | {self.site: masked._with(_tags=data._tags)}
        )

    def scores(self, draws: Mapping[str, Array], fold: np.ndarray | None = None) -> np.ndarray:
        """log p(unit | the other data, draw), as (draws, units).

        With a `fold` it is of just those units, each given none of the others among them.
        """
        units = np.arange(self.size) if fold is None else fold
        is_single = self.labels is None and (fold is None or len(fold) == 1)
        if not is_single and self._are_coupled:
            return self._by_differences(draws, units, np.zeros(0, int) if fold is None else fold)
        if self.labels is not None and (effects := self._effects_within_groups()):
            return self._with_effects_integrated(draws, effects)[:, units]
        return self.added_up(self.pointwise(self.model, self.memory, draws)[self.site])[:, units]

    @staticmethod
    def pointwise(model: Model, memory: Memory, draws: Mapping[str, Array]) -> dict[str, Array]:
        return scores.log_likelihood(model, Draws(draws, memory.for_its_own_data()))

    def added_up(self, pointwise: Array) -> np.ndarray:
        flat, units = (
            np.asarray(pointwise, float).reshape(-1, self.of_score.size),
            self.of_score.ravel(),
        )
        order = np.argsort(units, kind="stable")[np.sum(units < 0) :]
        return np.add.reduceat(
            flat[:, order], np.searchsorted(units[order], np.arange(self.size)), 1
        )

    @property
    def _are_coupled(self) -> bool:
        """Whether a score is given other data, so that several do not add up to their joint one."""
        info = self.outline.sites[self.site]
        is_by_element = self.of_score.ndim > len(info.shape) - info.event_ndim
        unknowns = self.outline.of_kind("unknown").values()
        return is_by_element or any(x.is_discrete and x.shape for x in unknowns)

    def _flags_without(self, units: np.ndarray) -> np.ndarray:
        """In the shape of the data."""
        shape, flags = self.outline.sites[self.site].shape, ~np.isin(self.of_score, units)
        return np.broadcast_to(flags.reshape(flags.shape + (1,) * (len(shape) - flags.ndim)), shape)

    def _by_differences(
        self, draws: Mapping[str, Array], units: np.ndarray, absent: np.ndarray
    ) -> np.ndarray:
        """Of the whole density, with each unit and without it."""
        data = self.model.observed[self.site]
        if isinstance(data, Imputed):
            raise NotImplementedError(
                f"loo cannot leave several data of {self.site!r} out together, since its gaps are"
                " imputed. Fit it with jp.missing."
            )
        summation = scores.summation_for_rows(self.model, self.outline, draws)
        names = set(self.outline.of_kind("unknown")).difference(
            summation.sites if summation else ()
        )
        toggled = (np.setxor1d(absent, [unit]) for unit in units)
        masks = np.stack([self._flags_without(each) for each in (absent, *toggled)])

        def score_all(model: Model, masks: Array, values: dict[str, Array]) -> Array:
            def total(values: dict[str, Array], is_kept: Array) -> Array:
                masked = model._with(
                    observed=model.observed
                    | {self.site: LeftOut.of(model.observed[self.site], is_kept)}
                )
                if summation is not None:
                    return add_terms(summation.terms(Scoring(scores.terms_of, masked, values)))
                return scores.scores_of(masked._run_at(values), [self.site])[self.site].sum()

            def score_one(values: dict[str, Array]) -> Array:
                return jax.lax.map(lambda is_kept: total(values, is_kept), masks)

            return map_in_blocks(
                score_one, values, _leading(draws), summation and summation.draws_at_once
            )

        totals = call_traced(score_all, self.model, masks, {name: draws[name] for name in names})
        totals = np.asarray(totals, float).reshape(-1, len(masks))
        return (totals[:, 1:] - totals[:, :1]) * (1 if len(absent) else -1)

    def _effects_within_groups(self) -> Effects | None:
        """Those that only one group's rows tell of, and that leaving it out would leave free."""
        reaches = Reaches(self.model, self.outline)
        wanted: dict[str, tuple[Reach, np.ndarray]] = {}
        of_row = self.of_score.reshape(len(self.of_score), -1).max(1)
        of_row = np.where(of_row < 0, self.size, of_row)  # the gaps, which score nothing
        for name, info in reversed(self.outline.of_kind("unknown").items()):
            for axis, size in enumerate(info.shape):
                reach = reaches.of(name, axis)
                if reach and reach.observed == {self.site} and len(reach.codes) == len(of_row):
                    # A gap goes with the other rows of its element, so that it splits none.
                    own = np.full(size, self.size)
                    np.minimum.at(own, reach.codes, of_row)
                    rows = np.where(of_row == self.size, own[reach.codes], of_row)
                    more = wanted | {name: (reach, own < self.size)}
                    if reaches.effects(more, rows) is not None:
                        wanted, of_row = more, rows
        return reaches.effects(wanted, of_row)

    def _with_effects_integrated(self, draws: Mapping[str, Array], effects: Effects) -> np.ndarray:
        def score_all(model: Model, effects: Effects, values: dict[str, Array]) -> Array:
            def score_one(values: dict[str, Array]) -> Array:
                return effects.by_unit(
                    model, values, lambda trace: scores.scores_of(trace, [self.site])
                )

            return map_in_blocks(score_one, values, _leading(draws))

        values = {name: draws[name] for name in self.outline.of_kind("unknown")}
        found = np.asarray(call_traced(score_all, self.model, effects, values), float)
        return found.reshape(-1, found.shape[-1])


def _leading(draws: Mapping[str, Array]) -> tuple[int, ...]:
    return next(iter(draws.values())).shape[:2]


def _groups_of(by: Any, data: Observation, site: str, shape: tuple[int, ...]) -> Groups:
    if isinstance(by, str):
        raise TypeError(f"by must have a label for each row, as jp.groups(df, {by!r}) has.")
    index = by._tags.index if isinstance(by, Groups) else index_of(by)
    alignment.require_same_order(
        [("by", index), (f"the observation of {site!r}", data._tags.index)]
    )
    found = by if isinstance(by, Groups) else groups({"by": by}, "by")
    if found.codes.shape != shape[:1]:
        raise ValueError(
            f"by has {len(found.codes)} labels, but must have one for each row of {site!r}, whose"
            f" scores have the shape {shape}."
        )
    return found

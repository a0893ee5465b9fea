"""The result of `jp.loo`."""

import functools
from typing import Any

import numpy as np

from jaxprob.core import optional
from jaxprob.core.arrays import AnyArray, Shape
from jaxprob.core.labels import Labels, text
from jaxprob.core.pytree import Pytree, static
from jaxprob.diagnostics._pareto import largest_good_k
from jaxprob.diagnostics._verdicts import Judged


class CrossValidation(Judged[None], Pytree):
    """What `jp.loo` returns. A unit is one datum, or with `by=` one group.

    Attributes:
        elpd: The sum over units of log p(unit | all the other data).
        error: Its standard error, from the spread of the units.
        pointwise: The term of each unit, in the order of the data without its gaps, or of the
            groups' `labels`.
        pareto_k: For each unit, how heavy the tail of its importance weights is. Where that was
            too high, its term comes from a refit.
        refits: How many times the model was sampled again.
    """

    elpd: AnyArray
    error: AnyArray
    pointwise: AnyArray
    pareto_k: AnyArray
    refits: int
    labels: Labels | None = static()
    _in_sample: AnyArray  # the same sum with nothing left out
    _is_refitted: AnyArray
    _num_draws: int
    _doubts: tuple[str, ...] = static()

    def to_arviz(self) -> Any:
        """As ArviZ's `ELPDData`, for `az.compare` and its plots. A refitted unit has k = 0."""
        arviz, xarray = (optional.require(x, "to_arviz", "arviz") for x in ("arviz", "xarray"))
        units = (
            np.arange(len(self.pointwise)) if self.labels is None else list(map(text, self.labels))
        )
        k, good_k = (
            np.where(self._is_refitted, 0, self.pareto_k.clip(-1)),
            largest_good_k(self._num_draws),
        )
        pointwise = xarray.DataArray(self.pointwise, {"unit": units}, name="loo_i")
        elpd, p = float(self.elpd), float(self._in_sample - self.elpd)
        counts = {
            "n_samples": self._num_draws,
            "n_data_points": len(units),
            "warning": bool((k > good_k).any()),
        }
        rest = {
            "pareto_k": pointwise.copy(data=k).rename("pareto_shape"),
            "scale": "log",
            "good_k": good_k,
        }
        if not arviz.__version__.startswith("0."):
            kind = getattr(arviz, "ELPDDataLOO", None) or functools.partial(
                arviz.ELPDData, kind="loo"
            )
            return kind(elpd=elpd, se=float(self.error), p=p, **counts, elpd_i=pointwise, **rest)
        fields = {
            "elpd_loo": elpd,
            "se": float(self.error),
            "p_loo": p,
            **counts,
            "loo_i": pointwise,
            **rest,
        }
        return arviz.ELPDData(data=list(fields.values()), index=list(fields))

    def _brief(self) -> str:
        about = f"{len(self.pointwise)} units, {self.refits} refits"
        return f"<cross-validation: elpd {self.elpd:.1f} with error {self.error:.1f}, {about}>"

    @property
    def _added_axes(self) -> Shape:
        return ()

    def _findings(self) -> None:
        return None

    def _problems(self, findings: None) -> tuple[str, ...]:
        return self._doubts

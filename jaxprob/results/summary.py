"""The table of posterior moments and diagnostics."""

import itertools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from jaxprob import diagnostics
from jaxprob.core import optional
from jaxprob.core.arrays import AnyArray, PyTree
from jaxprob.core.display import Table, Tabular
from jaxprob.core.inputs import as_names
from jaxprob.models.axis_labels import AxisLabels
from jaxprob.models.data.arguments import is_within
from jaxprob.results.rows import element_names
from jaxprob.targets.adapters import by_path

_MOST_PRINTED, _FIRST_PRINTED = 100, 8  # rows in all, and of each site if there are more
_NO_LEGEND = AxisLabels()
_FORMATS = {"ess_bulk": ".0f", "ess_tail": ".0f", "rhat": ".3f", "mcse": ".2g"}


class Summary(Tabular, dict[str, dict[str, float]]):
    """It prints as a table, and reads as `summary["theta[0]"]["mean"]`."""

    @classmethod
    def of(
        cls,
        draws: PyTree,
        angles: Collection[str] = (),
        most: int | None = None,
        legend: AxisLabels = _NO_LEGEND,
    ) -> "Summary":
        """`angles` names the sites that are. `most` limits the rows of each site."""
        rows = cls()
        for name, values in (draws if isinstance(draws, _Chosen) else by_path(draws)).items():
            if values.size == 0:
                continue
            flat = np.asarray(values).reshape(*values.shape[:2], -1)[..., :most]
            columns = _columns(
                _unwrapped(flat.astype(float)) if name in angles else flat.astype(float)
            )
            for i, label in enumerate(element_names(name, values.shape[2:], legend, most)):
                rows[label] = {title: float(column[i]) for title, column in columns.items()}
        return rows

    def to_pandas(self) -> Any:
        """A `pandas.DataFrame` with the same rows and columns."""
        pandas = optional.require("pandas", "to_pandas", "pandas")
        return pandas.DataFrame.from_dict(self, orient="index")

    def _table(self) -> Table:
        rows = [["", *next(iter(self.values()), {})]]
        shown = self._rows_to_print()
        for label, row in ((label, self[label]) for label in shown):
            spec = _format_for(row["sd"], row["mean"])
            rows.append(
                [label, *(format(x, _FORMATS.get(title, spec)) for title, x in row.items())]
            )
        note = (
            f"Shown: {len(shown)} of {len(self):,} rows, the first of each site and those with its"
            " worst rhat and ess_bulk. Index the summary, or use to_pandas(), for the rest."
        )
        return Table(rows, notes=[note] * (len(shown) < len(self)), is_numeric=True)

    def _rows_to_print(self) -> list[str]:
        if len(self) <= _MOST_PRINTED:
            return list(self)
        sites = [list(rows) for _, rows in itertools.groupby(self, lambda x: x.partition("[")[0])]
        if len(sites) > _MOST_PRINTED // 2:
            return self._telling(list(self), _MOST_PRINTED // 2)
        first = max(min(_MOST_PRINTED // len(sites) - 2, _FIRST_PRINTED), 0)
        return [label for labels in sites for label in self._telling(labels, first)]

    def _telling(self, labels: list[str], first: int) -> list[str]:
        rhat, ess = (np.array([self[x][title] for x in labels]) for title in ("rhat", "ess_bulk"))
        worst = np.nan_to_num(rhat).argmax(), np.nan_to_num(ess, nan=np.inf).argmin()
        return [labels[i] for i in sorted({*range(min(first, len(labels))), *worst})]


class _Chosen(dict[str, AnyArray]):
    """Draws by site, in an order that is to be kept."""


def chosen_sites(draws: PyTree, names: Sequence[Any]) -> PyTree:
    """Those of these names, or within these scopes. No names choose all."""
    sites, chosen = by_path(draws), _Chosen()
    for name in (name for given in names for name in as_names(given)):
        if not (found := {site: x for site, x in sites.items() if is_within(site, [name])}):
            raise ValueError(
                f"summary names {name!r}, which has no draws. It may name: {[*sites]}."
            )
        chosen.update(found)
    return chosen if names else draws


def _columns(values: np.ndarray) -> dict[str, np.ndarray]:
    with np.errstate(all="ignore"):
        quantiles = np.quantile(values, [0.05, 0.5, 0.95], axis=(0, 1))
        return {
            "mean": values.mean((0, 1)),
            "sd": values.std((0, 1), ddof=int(values.shape[1] > 1)),
            **dict(zip(["5%", "50%", "95%"], quantiles, strict=True)),
            "mcse": diagnostics.mcse(values),
            "ess_bulk": diagnostics.ess_bulk(values),
            "ess_tail": diagnostics.ess_tail(values),
            "rhat": diagnostics.rhat(values),
        }


def _unwrapped(angles: np.ndarray) -> np.ndarray:
    """Within pi of their circular mean, so that the seam is not taken for spread."""
    centre = np.angle(np.exp(1j * angles).sum((0, 1)))
    return centre + np.angle(np.exp(1j * (angles - centre)))


def _format_for(sd: float, mean: float) -> str:
    """Enough digits to show three of the standard deviation, however far the mean is from 0."""
    if not (0 < sd < np.inf):
        return ".4g"
    decimals = 2 - int(np.floor(np.log10(sd)))
    if -6 <= decimals <= 6:
        return f".{max(decimals, 0)}f"
    return f".{3 + int(np.log10(max(abs(mean) / sd, 1)))}g"

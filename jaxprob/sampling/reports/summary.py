"""The table of posterior moments and diagnostics."""

from collections.abc import Collection
from typing import Any

import numpy as np

from jaxprob import diagnostics
from jaxprob.core import optional
from jaxprob.core.arrays import PyTree
from jaxprob.core.display import Table, Tabular
from jaxprob.targets.adapters import by_path
from jaxprob.targets.centring.maps import wrap

_FORMATS = {"ess_bulk": ".0f", "ess_tail": ".0f", "rhat": ".3f", "mcse": ".2g"}


class Summary(Tabular, dict[str, dict[str, float]]):
    """It prints as a table, and reads as `summary["theta[0]"]["mean"]`."""

    @classmethod
    def of(cls, draws: PyTree, angles: Collection[str] = (), most: int | None = None) -> "Summary":
        """`angles` names the sites that are. `most` limits the rows of each site."""
        rows = cls()
        for name, values in by_path(draws).items():
            if values.size == 0:
                continue
            flat = np.asarray(values).reshape(*values.shape[:2], -1)[..., :most]
            columns = _columns(
                _unwrapped(flat.astype(float)) if name in angles else flat.astype(float)
            )
            for i, index in zip(range(flat.shape[2]), np.ndindex(values.shape[2:]), strict=False):
                label = f"{name}{list(index)}" if index else name
                rows[label] = {title: float(column[i]) for title, column in columns.items()}
        return rows

    def to_pandas(self) -> Any:
        """A `pandas.DataFrame` with the same rows and columns."""
        pandas = optional.require("pandas", "to_pandas", "pandas")
        return pandas.DataFrame.from_dict(self, orient="index")

    def _table(self) -> Table:
        rows = [["", *next(iter(self.values()), {})]]
        for label, row in self.items():
            spec = _format_for(row["sd"], row["mean"])
            rows.append(
                [label, *(format(x, _FORMATS.get(title, spec)) for title, x in row.items())]
            )
        return Table(rows, is_numeric=True)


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
    return centre + wrap(angles - centre)


def _format_for(sd: float, mean: float) -> str:
    """Enough digits to show three of the standard deviation, however far the mean is from 0."""
    if not (0 < sd < np.inf):
        return ".4g"
    decimals = 2 - int(np.floor(np.log10(sd)))
    if -6 <= decimals <= 6:
        return f".{max(decimals, 0)}f"
    return f".{3 + int(np.log10(max(abs(mean) / sd, 1)))}g"

"""The table of posterior moments and diagnostics."""

from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jaxprob import diagnostics
from jaxprob.models.arguments import path_name

_FORMATS = {"ess_bulk": ".0f", "ess_tail": ".0f", "rhat": ".3f", "mcse": ".2g"}


class Summary(Mapping[str, dict[str, float]]):
    """It prints as a table, and reads as `summary["theta[0]"]["mean"]`."""

    def __init__(self, rows: dict[str, dict[str, float]]) -> None:
        self._rows = rows

    @classmethod
    def of(cls, draws: Any) -> "Summary":
        rows = {}
        for path, values in jax.tree.leaves_with_path(draws):
            if values.size == 0:
                continue
            name, columns = path_name(path) or "x", _columns(np.asarray(values, float))
            for index in np.ndindex(values.shape[2:]):
                label = f"{name}{list(index)}" if index else name
                rows[label] = {title: float(column[index]) for title, column in columns.items()}
        return cls(rows)

    def __getitem__(self, label: str) -> dict[str, float]:
        return dict(self._rows[label])

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        table = [["", *next(iter(self._rows.values()), {})]]
        for label, row in self._rows.items():
            spec = _format_for(row["sd"], row["mean"])
            table.append(
                [label, *(format(x, _FORMATS.get(title, spec)) for title, x in row.items())]
            )
        first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
        return "\n".join(
            "  ".join([label.ljust(first), *map(str.rjust, cells, widths)])
            for label, *cells in table
        )


def _columns(values: np.ndarray) -> dict[str, Any]:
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


def _format_for(sd: float, mean: float) -> str:
    """Enough digits to show three of the standard deviation, however far the mean is from 0."""
    if not (0 < sd < np.inf):
        return ".4g"
    decimals = 2 - int(np.floor(np.log10(sd)))
    if -6 <= decimals <= 6:
        return f".{max(decimals, 0)}f"
    return f".{3 + int(np.log10(max(abs(mean) / sd, 1)))}g"

"""What a fit remembers of its data, as parts of a saved run: see docs/saved-runs.md."""

import numpy as np

from jaxprob.core.labels import from_json, to_json
from jaxprob.models.axis_labels import AxisLabels
from jaxprob.models.memory import Layout, Memory, digest_of
from jaxprob.sampling.files.archive import Arrays, Json


def encode(memory: Memory) -> tuple[dict[str, Json], Arrays]:
    """Of the rows themselves it keeps only digests."""
    parts = memory.labels._asdict() | memory.layout._asdict()
    manifest: dict[str, Json] = {
        part: {name: _to_json(x) for name, x in pairs} for part, pairs in parts.items()
    }
    statistics = memory.statistics or {}
    manifest["statistics"] = list(statistics)
    manifest["observed"] = {name: digest_of(data) for name, data in memory.observed.items()}
    values = enumerate(statistics.values())
    return manifest, {f"statistics.{i}": np.asarray(x) for i, x in values if x is not None}


def decode(manifest: dict[str, Json], arrays: Arrays) -> Memory:
    """A part that an earlier version lacks is empty."""

    def read(part: str) -> Json:
        return tuple((name, from_json(x)) for name, x in manifest.get(part, {}).items())

    labels, layout = AxisLabels(*map(read, AxisLabels._fields)), Layout(*map(read, Layout._fields))
    names = enumerate(manifest.get("statistics", ()))
    statistics = {name: arrays.get(f"statistics.{i}") for i, name in names}
    return Memory(labels, layout, statistics or None)._with(observed=manifest.get("observed", {}))


def _to_json(value: Json) -> Json:
    """An axis that has no name is null."""
    if isinstance(value, tuple) and None in value:
        return list(value)
    return to_json(value)

"""A run as ArviZ's data: an `InferenceData` up to ArviZ 0.23, and a `DataTree` from 1.0."""

import collections
import importlib.metadata
from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxprob.core import optional
from jaxprob.core.arrays import AnyArray, PyTree, gathered
from jaxprob.core.display import warn
from jaxprob.models import predict
from jaxprob.models.outline import SiteInfo, require_mapping
from jaxprob.targets.adapters import by_path
from jaxprob.targets.target import Target

_SAMPLE = ("chain", "draw")


class _Variable(NamedTuple):
    values: np.ndarray
    dims: tuple[str, ...]  # of its last axes. Any before them are the chain and the draw
    labels: Mapping[str, AnyArray] = {}  # its own, in place of the user's


def convert(
    draws: PyTree,
    stats: Mapping[str, AnyArray],
    target: Target | None,
    coords: Any,
    predictive: Any,
    with_log_likelihood: bool,
) -> Any:
    arviz, xarray = (optional.require(name, "to_arviz", "arviz") for name in ("arviz", "xarray"))
    coords, predictive = ({} if given is None else given for given in (coords, predictive))
    require_mapping(predictive, "predictive")
    sites, draws = {} if target is None else target.outline().sites, by_path(gathered(draws))
    groups: dict[str, dict[str, _Variable]] = collections.defaultdict(dict)
    groups["posterior"] = {name: _named(name, x, 2, sites.get(name)) for name, x in draws.items()}
    groups["sample_stats"] = {name: _Variable(np.asarray(x), ()) for name, x in stats.items()}

    for name, x in predictive.items():
        if np.shape(x)[:2] != (shape := stats["lp"].shape):
            raise ValueError(
                f"predictive's {name!r} has shape {np.shape(x)}, but must begin with the run's"
                f" chains and draws, {shape}. Pass the result of jp.predict for run.draws."
            )
        info = sites.get(name)
        if info and np.shape(x)[2:] != info.shape:  # for new inputs, so the labels do not apply
            groups["predictions"][name] = _named(name, x, 2, None)
        elif name not in draws:
            groups["posterior_predictive"][name] = _named(name, x, 2, info)

    if target is not None and target.model.observed:
        for name, data in target.model.observed.items():
            groups["observed_data"][name] = _named(name, gathered(data.values), 0, sites[name])
        pointwise = predict.log_likelihood(target.model, draws) if with_log_likelihood else {}
        for name, x in gathered(pointwise).items():
            dims = groups["observed_data"][name].dims[: x.ndim - 2]
            groups["log_likelihood"][name] = _Variable(np.asarray(x), dims)

    labels = _labels(groups, coords)
    for name in groups.get("observed_data", ()):
        _drop_gaps(groups, name, labels)
    datasets = {group: _dataset(xarray, found, labels) for group, found in groups.items()}
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**datasets)
    return xarray.DataTree.from_dict(datasets)


def _named(name: str, values: AnyArray, leading: int, info: SiteInfo | None) -> _Variable:
    array, dims = np.asarray(values), []
    for axis, dim in enumerate(
        info.dims if info and info.dims else [None] * (array.ndim - leading)
    ):
        dim = dim or f"{name}_dim_{axis}"
        while dim in dims:  # xarray has no two axes of one name
            dim += "_bis"
        dims.append(dim)
    is_foreign = jax.dtypes.issubdtype(array.dtype, np.floating) and array.itemsize < 4
    return _Variable(array.astype(np.float32) if is_foreign else array, tuple(dims))


def _labels(groups: Mapping[str, Mapping[str, _Variable]], coords: Any) -> dict[str, np.ndarray]:
    """For every dimension: the user's, or else numbers."""
    sizes: dict[str, tuple[int, str]] = {}
    named = [pair for group in groups if group != "predictions" for pair in groups[group].items()]
    for name, (values, dims, _) in named:
        for dim, size in zip((*_SAMPLE, *dims)[::-1], values.shape[::-1], strict=False):
            if sizes.setdefault(dim, (size, name))[0] != size:
                raise ValueError(
                    f"The dimension {dim!r} has size {size} in {name!r}, but {sizes[dim][0]} in"
                    f" {sizes[dim][1]!r}. Give them different dims."
                )
    if clashes := sorted(sizes.keys() & {name for name, _ in named}):
        raise ValueError(
            f"{clashes[0]!r} names both a site and a dimension. ArviZ needs two names."
        )
    if unused := [dim for dim in coords if dim not in sizes]:
        warn(f"coords names {unused}, but the dimensions are {list(sizes)}.")
    labels = {}
    for dim, (size, name) in sizes.items():
        given = next((coords[d] for d in (dim, dim.removesuffix("_bis")) if d in coords), None)
        labels[dim] = np.arange(size) if given is None else np.asarray(given)
        if labels[dim].shape != (size,):
            raise ValueError(
                f"coords[{dim!r}] has shape {labels[dim].shape}, but {name!r} needs {size} labels."
            )
    return labels


def _drop_gaps(
    groups: dict[str, dict[str, _Variable]], name: str, labels: dict[str, np.ndarray]
) -> None:
    """Cross-validation and predictive checks must count only what was observed."""
    data = groups["observed_data"][name]
    if (seen := ~np.isnan(data.values)).all():
        return
    others = {d for other, x in groups["observed_data"].items() if other != name for d in x.dims}
    for group in "observed_data", "posterior_predictive", "log_likelihood":
        if (variable := groups.get(group, {}).get(name)) and (dims := variable.dims):
            kept = seen.any(tuple(range(len(dims), seen.ndim)))  # an event counts if any of it does
            # Last axes that are missing only as a whole stay as they are.
            count = next(n for n in range(1, len(dims) + 1) if _is_whole_beyond(kept, n))
            kept = kept.any(tuple(range(count, kept.ndim)))
            dim = dims[0] if count == 1 and dims[0] not in others else f"{name}_observed_{count}d"
            found = [labels[d][index] for d, index in zip(dims, kept.nonzero(), strict=False)]
            own = [", ".join(map(str, at)) for at in zip(*found, strict=True)]
            index: tuple[AnyArray, ...] = ..., kept, *[slice(None)] * (len(dims) - count)
            values = variable.values[index]
            groups[group][name] = _Variable(
                values, (dim, *dims[count:]), {dim: own if count > 1 else found[0]}
            )


def _is_whole_beyond(flags: np.ndarray, ndim: int) -> bool:
    last = tuple(range(ndim, flags.ndim))
    return bool((flags.any(last) == flags.all(last)).all())


def _dataset(
    xarray: ModuleType, group: Mapping[str, _Variable], labels: Mapping[str, np.ndarray]
) -> Any:
    arrays = {}
    for name, (values, dims, own) in group.items():
        dims = (*_SAMPLE[: values.ndim - len(dims)], *dims)
        found = {dim: own.get(dim, labels.get(dim, ())) for dim in dims}
        coords = {
            dim: found[dim] if len(found[dim]) == size else np.arange(size)
            for dim, size in zip(dims, values.shape, strict=True)
        }
        coords = {_legal(dim): labels for dim, labels in coords.items()}
        arrays[_legal(name)] = xarray.DataArray(np.array(values), coords, list(coords))
    attrs = {"inference_library": "jaxprob", "inference_library_version": _version()}
    return xarray.Dataset(arrays, attrs=attrs)


def _legal(name: str) -> str:
    """To xarray a slash separates the parts of a path, so it becomes a division sign."""
    return name.replace("/", "\N{DIVISION SLASH}")


def _version() -> str:
    try:
        return importlib.metadata.version("jaxprob")
    except importlib.metadata.PackageNotFoundError:
        return "unknown"

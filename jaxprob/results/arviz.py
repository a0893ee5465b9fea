"""A fit as ArviZ's data: an `InferenceData` up to ArviZ 0.23, and a `DataTree` from 1.0."""

import collections
import importlib.metadata
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxprob.core import optional
from jaxprob.core.arrays import AnyArray, PyTree, Shape, gathered
from jaxprob.core.display import warn
from jaxprob.core.labels import Labels, kind_of, text
from jaxprob.models.memory import Draws, Memory
from jaxprob.models.observations import Bounds
from jaxprob.models.outline import require_mapping
from jaxprob.models.prediction.fitted import common_leading_shape
from jaxprob.models.scores import log_likelihood, log_prior
from jaxprob.targets.adapters import by_path
from jaxprob.targets.target import Target

_SAMPLE = ("chain", "draw")
_APART = "predictions", "prior", "prior_predictive"  # whose sizes need not be the posterior's


class _Variable(NamedTuple):
    values: np.ndarray
    dims: tuple[str, ...]  # of its last axes. Any before them are the chain and the draw
    labels: Mapping[str, AnyArray] = {}  # its own, in place of the user's


class Extras(NamedTuple):
    """The options of `to_arviz`, as the user gave them."""

    coords: Any
    predictive: Any
    prior: Any
    with_log_likelihood: bool


def convert(
    draws: PyTree,
    stats: Mapping[str, AnyArray],
    target: Target | None,
    memory: Memory,
    extras: Extras,
) -> Any:
    arviz, xarray = (optional.require(name, "to_arviz", "arviz") for name in ("arviz", "xarray"))
    given: list[Any] = [{} if option is None else option for option in extras[:3]]
    coords, predictive, prior = given
    require_mapping(predictive, "predictive")
    require_mapping(prior, "prior")
    sites = {} if target is None else target.outline().sites
    draws, legend = Draws(by_path(gathered(draws)), memory), memory.labels
    sample_shape = next(iter(draws.values())).shape[:2]
    shapes = {name: x.shape[2:] for name, x in draws.items()} | {
        n: x.shape for n, x in sites.items()
    }
    # A site may be named after its groups, but ArviZ needs two names.
    renamed = {dim: f"{dim}_label" if dim in shapes else dim for dim, _ in legend.coords}
    named = {site: [renamed.get(x or "", x) for x in dims] for site, dims in legend.dims}
    groups: dict[str, dict[str, _Variable]] = collections.defaultdict(dict)
    groups["posterior"] = {name: _named(name, x, 2, named.get(name)) for name, x in draws.items()}
    for name, x in stats.items():
        groups["sample_stats"][name] = _Variable(np.asarray(x), ())
    if sample_shape == (1, 1):  # what is predicted from a mode has no axes for draws
        predictive = _with_sample_axes(predictive, shapes)

    for name, x in predictive.items():
        if np.shape(x)[:2] != sample_shape:
            raise ValueError(
                f"predictive's {name!r} has shape {np.shape(x)}, but must begin with the fit's"
                f" chains and draws, {sample_shape}. Pass the result of jp.predict for this fit."
            )
        if name in shapes and np.shape(x)[2:] != shapes[name]:  # so the labels do not apply
            groups["predictions"][name] = _named(name, x, 2, None)
        elif name not in draws:
            dims = named.get(name) if name in shapes else None
            groups["posterior_predictive"][name] = _named(name, x, 2, dims)

    for name, x in _with_sample_axes(gathered(prior), shapes).items():
        dims = named.get(name) if name in shapes else None
        groups["prior" if name in draws else "prior_predictive"][name] = _named(name, x, 2, dims)

    if target is not None:
        model, scores = target.model, {}
        for name, data in model.observed.items():
            groups["observed_data"][name] = _named(
                name, gathered(data.as_given), 0, named.get(name)
            )
            if (bounds := data.bounds) is not None:
                groups["constant_data"] |= _censoring(name, gathered(bounds), named.get(name))
        if model.observed and extras.with_log_likelihood:
            scores["log_likelihood"] = log_likelihood(model, draws), "observed_data"
        if prior or scores:
            scores["log_prior"] = log_prior(model, draws), "posterior"
        for group, (pointwise, source) in scores.items():
            for name, x in gathered(pointwise).items():
                own = groups[source][name].dims[: x.ndim - 2]
                groups[group][name] = _Variable(np.asarray(x), own)

    labels = _labels(groups, coords, {renamed[dim]: _as_array(x) for dim, x in legend.coords})
    for name in groups.get("observed_data", ()):
        _drop_gaps(groups, name, labels)
    datasets = {group: _dataset(xarray, found, labels) for group, found in groups.items()}
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**datasets)
    return xarray.DataTree.from_dict(datasets)


def _censoring(
    name: str, bounds: Bounds, dims: Sequence[str | None] | None
) -> dict[str, _Variable]:
    """Under the site's own name, 1 for an exact value and 0 for a bound, as ArviZ reads it."""
    is_exact = np.isinf(bounds.low) & np.isinf(bounds.high)
    parts = {name: is_exact.astype(int), f"{name}_low": bounds.low, f"{name}_high": bounds.high}
    return {part: _named(name, values, 0, dims) for part, values in parts.items()}


def _with_sample_axes(prior: Mapping[str, Any], shapes: Mapping[str, Shape]) -> dict[str, AnyArray]:
    """Draws from the prior as (chain, draw, ...), whether they have two such axes or fewer."""
    arrays: dict[str, AnyArray] = {name: np.asarray(x) for name, x in prior.items()}
    if arrays and not arrays.keys() & shapes.keys():
        raise ValueError(f"prior has {list(arrays)}, but none is one of the sites, {list(shapes)}.")
    leading = common_leading_shape({n: x for n, x in arrays.items() if n in shapes}, shapes)
    return {name: x[(None,) * (2 - len(leading))] for name, x in arrays.items()}


def _as_array(labels: Labels) -> np.ndarray:
    """Numbers and dates stay what they are. All else is text, which any file format can hold."""
    kinds = set(map(kind_of, labels)) if not any(isinstance(x, tuple) for x in labels) else set()
    if kinds in ({"numbers"}, {"dates"}):
        return np.array(labels, "datetime64[us]" if kinds == {"dates"} else None)
    words = list(map(text, labels))
    return np.array(words if len(set(words)) == len(words) else list(map(repr, labels)))


def _named(
    name: str, values: AnyArray, leading: int, given: Sequence[str | None] | None
) -> _Variable:
    array, dims = np.asarray(values), []
    for axis, dim in enumerate(given or [None] * (array.ndim - leading)):
        dim = dim or f"{name}_dim_{axis}"
        while dim in dims:  # xarray has no two axes of one name
            dim += "_bis"
        dims.append(dim)
    is_foreign = jax.dtypes.issubdtype(array.dtype, np.floating) and array.itemsize < 4
    return _Variable(array.astype(np.float32) if is_foreign else array, tuple(dims))


def _labels(
    groups: Mapping[str, Mapping[str, _Variable]], coords: Any, own: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """For every dimension: the user's, or those of its groups, or else numbers."""
    sizes: dict[str, tuple[int, str]] = {}
    named = [pair for group in groups if group not in _APART for pair in groups[group].items()]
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
        known = {name: x for name, x in own.items() if len(x) == size} | dict(coords)
        given = next((known[d] for d in (dim, dim.removesuffix("_bis")) if d in known), None)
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
    for group in "observed_data", "posterior_predictive", "prior_predictive", "log_likelihood":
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

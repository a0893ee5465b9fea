"""Between a run, or the status of one, and the contents of its file."""

import dataclasses
import pathlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxprob.core.differences import Verdict
from jaxprob.mcmc import _archive
from jaxprob.mcmc._algorithm import Algorithm
from jaxprob.mcmc._chains import Chains, Health
from jaxprob.mcmc._driver import Draws, Status
from jaxprob.mcmc._fisher import Scatter
from jaxprob.mcmc._hmc import Hmc
from jaxprob.mcmc._integrator import Info, Point
from jaxprob.mcmc._metric import Metric, Stretch
from jaxprob.mcmc._nuts import Nuts
from jaxprob.mcmc._step_size import Tuner
from jaxprob.models.arguments import path_name
from jaxprob.models.packing import Packing
from jaxprob.models.targets import by_path

Arrays = Mapping[str, Any]


class Contents(NamedTuple):
    algorithm: Algorithm
    packing: Packing
    thin: int
    key: Any
    status: Status
    interrupted: Any
    draws: Any  # on the model's scale, or None in the checkpoint of an unfinished run
    origin: dict[str, Any] | None  # in a checkpoint, the data and options that it belongs to


def write(path: pathlib.Path, contents: Contents) -> None:
    algorithm, packing, thin, key, status, interrupted, draws, origin = contents
    state = {
        "chains": status.chains,
        "transitions": status.transitions,
        "unreported": status.unreported,
    }
    state |= {"key": jax.random.key_data(key), "interrupted": interrupted}
    state |= {"kept": jax.tree.map(np.asarray, status).all_draws() if status.kept else None}
    arrays = {path_name(p): np.asarray(x) for p, x in jax.tree.leaves_with_path(state)}
    leaves: list[Any] = []
    manifest = {
        "sampler": {"name": type(algorithm).__name__.lower(), **dataclasses.asdict(algorithm)},  # type: ignore[call-overload]
        "unknowns": [
            {"name": name, "shape": shape, "dtype": dtype.name}
            for name, shape, dtype in zip(*packing, strict=True)
        ],
        "thin": thin,
        "generator": str(jax.random.key_impl(key)),
        "stages": status.stages,
        "draws": _describe(draws, leaves),
        "origin": origin,
    }
    _archive.write(path, manifest, arrays | {f"draws.{i}": x for i, x in enumerate(leaves)})


def read(path: pathlib.Path) -> Contents:
    manifest, arrays = _archive.read(path)
    try:
        return _interpret(manifest, arrays)
    except _archive.DAMAGE as error:
        raise _archive.damaged(path, error) from error


def _interpret(manifest: dict[str, Any], arrays: Arrays) -> Contents:
    def record(cls: Any, prefix: str, **parts: Any) -> Any:
        """A named tuple from the arrays of its fields, or None if the file has none of them."""
        if not any(name.startswith(f"{prefix}.") for name in arrays):
            return None
        return cls(**{f: arrays[f"{prefix}.{f}"] for f in cls._fields if f not in parts}, **parts)

    chains = record(
        Chains,
        "chains",
        point=record(Point, "chains.point"),
        tuner=record(Tuner, "chains.tuner"),
        metric=record(Metric, "chains.metric", stretch=record(Stretch, "chains.metric.stretch")),
        health=record(Health, "chains.health", gradient=record(Verdict, "chains.health.gradient")),
        scatter=record(Scatter, "chains.scatter"),
    )
    kept = record(Draws, "kept", info=record(Info, "kept.info"))
    options, unknowns = dict(manifest["sampler"]), manifest["unknowns"]
    columns = ((x["name"], tuple(x["shape"]), jnp.dtype(x["dtype"])) for x in unknowns)
    progress = manifest["stages"], arrays["transitions"], arrays["unreported"]
    return Contents(
        {"nuts": Nuts, "hmc": Hmc}[options.pop("name")](**options),
        Packing(*zip(*columns, strict=True)),
        manifest["thin"],
        jax.random.wrap_key_data(arrays["key"], impl=manifest["generator"]),
        Status(chains, *progress, () if kept is None else (kept,)),
        arrays["interrupted"],
        _rebuild(manifest["draws"], arrays),
        manifest["origin"],
    )


def _describe(node: Any, leaves: list[Any]) -> Any:
    """A pytree in JSON. A class of the user's own is code, so it becomes a dict of its leaves."""
    if node is None:
        return None
    if type(node) in (list, tuple):
        return {type(node).__name__: [_describe(item, leaves) for item in node]}
    if type(node) is dict and all(isinstance(name, str | int | float) for name in node):
        return {"dict": [[name, _describe(item, leaves)] for name, item in node.items()]}
    if isinstance(node, jax.Array | np.ndarray):
        leaves.append(node)
        return len(leaves) - 1
    return _describe(by_path(node), leaves)


def _rebuild(node: Any, arrays: Arrays) -> Any:
    if not isinstance(node, dict):
        return None if node is None else arrays[f"draws.{node}"]
    ((kind, items),) = node.items()
    if kind == "dict":
        return {name: _rebuild(item, arrays) for name, item in items}
    return {"list": list, "tuple": tuple}[kind](_rebuild(item, arrays) for item in items)

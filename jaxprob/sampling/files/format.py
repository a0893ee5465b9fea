"""Between a run and the manifest and arrays that hold it: see docs/saved-runs.md."""

import pathlib
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxprob.core.arrays import AnyArray, PyTree
from jaxprob.core.differences import GradientCheck
from jaxprob.mcmc._hmc import Hmc
from jaxprob.mcmc._integrator import Info, Point
from jaxprob.mcmc._metric import LowRank, Metric
from jaxprob.mcmc._nuts import Nuts
from jaxprob.models.memory import Memory
from jaxprob.sampling.adaptation.fisher import Scatter
from jaxprob.sampling.adaptation.step_size import StepSizeState
from jaxprob.sampling.files import archive, memory
from jaxprob.sampling.files.archive import Arrays, Json
from jaxprob.sampling.files.identity import Landmarks
from jaxprob.sampling.plan import Plan
from jaxprob.sampling.schedule import Window, WindowKind
from jaxprob.sampling.state import ChainStates, Draws, Health, RunState
from jaxprob.targets.adapters import by_path
from jaxprob.targets.coordinates import LATENT, GaussianSurrogate, Reference
from jaxprob.targets.packing import Packing


def _named(prefix: str, names: str) -> list[AnyArray]:
    return [f"{prefix}.{name}" for name in names.split()]


# The records of a run, with the name of each array in its place. These names never change.
_CHAINS = ChainStates(
    Point(*_named("chains.point", "position log_density gradient")),
    StepSizeState(*_named("chains.tuner", "log_step crossings last_error")),
    Metric(
        "chains.metric.root", LowRank(*_named("chains.metric.stretch", "directions gains rank"))
    ),
    Health(
        "chains.health.started",
        "chains.health.stopped",
        GradientCheck(*_named("chains.health.gradient", "claimed measured wrong conclusive")),
    ),
    "chains.num_gradients",
    Scatter(*_named("chains.scatter", "draws gradients count")),
    offset="chains.offset",
)
_NUTS_OPTIONS = "adaptive_steps", "rescues"
_OPTIONAL = "coupling", "anchor", "chains.offset"
_LANDMARKS = Landmarks("landmarks.position", "landmarks.log_density")
_INFO = "acceptance_rate diverging energy max_energy_error n_steps tree_depth"
_KEPT = Draws(
    "kept.position", "kept.log_density", "kept.step_size", Info(*_named("kept.info", _INFO))
)


def _evidence_names(number: int, name: str) -> GaussianSurrogate | Reference:
    if name == LATENT:
        return Reference(*_named("chains.latent", "effects pulls weights anchors reaches"))
    return GaussianSurrogate(
        *_named(f"chains.evidence.{number}", "centre slope precision coupling anchor")
    )


class SavedRun(NamedTuple):
    plan: Plan
    packing: Packing
    angles: tuple[str, ...]  # the unknowns that are
    state: RunState
    draws: PyTree = None  # on the model's scale, unless this is an unfinished checkpoint
    origin: dict[str, Json] | None = None  # in a checkpoint, the data and options it belongs to
    windows: tuple[Window, ...] | None = None  # in a checkpoint, those of its warm-up
    landmarks: Landmarks | None = None  # in a checkpoint, once warm-up is over
    memory: Memory = Memory()


def write(path: pathlib.Path, saved: SavedRun) -> None:
    archive.write(path, *encode(saved))


def read(path: pathlib.Path) -> SavedRun:
    manifest, arrays = archive.read(path)
    try:
        return decode(manifest, arrays)
    except archive.DAMAGE as error:
        raise archive.damaged(path, error) from error


def encode(saved: SavedRun) -> tuple[dict[str, Json], Arrays]:
    plan, state = saved.plan, jax.tree.map(np.asarray, saved.state)
    options, leaves = plan.kernel.options, list[AnyArray]()
    evidence = state.chains.evidence or {}
    steps = {name: x for name, x in vars(plan.kernel).items() if name in _NUTS_OPTIONS}
    manifest = {
        "sampler": {"name": options["sampler"], "limit": plan.kernel.max_length, **steps},
        "unknowns": [
            {"name": name, "shape": shape, "dtype": dtype.name}
            for name, shape, dtype in zip(*saved.packing, strict=True)
        ],
        "angles": saved.angles,
        "centred": list(evidence),
        "thin": plan.thin,
        "generator": plan.generator,
        "stages": state.windows_done,
        "windows": saved.windows,
        "draws": _describe(saved.draws, leaves),
        "origin": saved.origin,
    }
    remembered, arrays = memory.encode(saved.memory)
    manifest |= remembered
    arrays |= _arrays_of(_CHAINS, state.chains) | _arrays_of(_LANDMARKS, saved.landmarks)
    for number, (name, own) in enumerate(evidence.items()):
        arrays |= _arrays_of(_evidence_names(number, name), own)
    arrays |= {f"draws.{i}": x for i, x in enumerate(leaves)}
    arrays |= _arrays_of(_KEPT, state.all_draws() if state.kept else None)
    arrays |= {"key": plan.key_words, "interrupted": state.interrupted}
    return manifest, arrays | {"transitions": state.transitions, "unreported": state.unreported}


def decode(manifest: dict[str, Json], arrays: Arrays) -> SavedRun:
    kept, centred = _record_of(_KEPT, arrays), enumerate(manifest.get("centred", ()))
    evidence = {name: _record_of(_evidence_names(number, name), arrays) for number, name in centred}
    state = RunState(
        chains=_record_of(_CHAINS, arrays)._replace(evidence=evidence or None),
        unreported=arrays["unreported"],
        windows_done=manifest["stages"],
        transitions=arrays["transitions"],
        kept=() if kept is None else (kept,),
        interrupted=arrays["interrupted"],
    )
    options = dict(manifest["sampler"])
    kernel = {"nuts": Nuts, "hmc": Hmc}[options.pop("name")](options.pop("limit"), **options)
    plan = Plan(kernel, arrays["key"], manifest["generator"], manifest["thin"], state.num_draws)
    columns = ((x["name"], tuple(x["shape"]), jnp.dtype(x["dtype"])) for x in manifest["unknowns"])
    packing, draws = Packing(*zip(*columns, strict=True)), _rebuild(manifest["draws"], arrays)
    windows = tuple(
        Window(WindowKind(kind), *rest) for kind, *rest in manifest.get("windows") or ()
    )
    saved = SavedRun(
        plan, packing, tuple(manifest.get("angles", ())), state, draws, manifest["origin"]
    )
    return saved._replace(
        windows=windows or None,
        landmarks=_record_of(_LANDMARKS, arrays),
        memory=memory.decode(manifest, arrays),
    )


def _arrays_of(names: PyTree, record: PyTree) -> Arrays:
    if record is None or names is None:
        return {}
    if isinstance(names, str):
        return {names: record}
    parts = (_arrays_of(*pair) for pair in zip(names, record, strict=True))
    return {name: x for part in parts for name, x in part.items()}


def _record_of(names: PyTree, arrays: Arrays) -> PyTree:
    """None if the file has none of its arrays."""
    if names is None:
        return None
    if isinstance(names, str):
        return arrays.get(names) if names.endswith(_OPTIONAL) else arrays[names]
    is_held = any(name in arrays for name in jax.tree.leaves(names))
    return type(names)(*(_record_of(part, arrays) for part in names)) if is_held else None


def _describe(node: PyTree, leaves: list[AnyArray]) -> Json:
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


def _rebuild(node: Json, arrays: Arrays) -> PyTree:
    if not isinstance(node, dict):
        return None if node is None else arrays[f"draws.{node}"]
    ((kind, items),) = node.items()
    if kind == "dict":
        return {name: _rebuild(item, arrays) for name, item in items}
    return {"list": list, "tuple": tuple}[kind](_rebuild(item, arrays) for item in items)

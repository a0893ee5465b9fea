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
from jaxprob.multimodal.regions import Regions
from jaxprob.multimodal.symmetry import Labelling, Symmetry
from jaxprob.sampling.adaptation.fisher import Scatter
from jaxprob.sampling.adaptation.step_size import StepSizeState
from jaxprob.sampling.atlas import Atlas, Ladder, Shares
from jaxprob.sampling.files import archive, memory
from jaxprob.sampling.files.archive import Arrays, Json
from jaxprob.sampling.files.identity import Landmarks
from jaxprob.sampling.plan import Effort, Plan, Remedy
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
_OPTIONAL = "coupling", "anchor", ".offset"
_MIXTURE = "centres scales directions gains log_weights owners"
_REGIONS = Regions(*_named("regions", _MIXTURE))
_SHARES = Shares(*_named("shares", "weights errors"))
_LADDER = Ladder(*_named("ladder", "powers centre scales is_rising round_trips"))._replace(
    leg=Regions(*_named("ladder.leg", _MIXTURE))
)
_LANDMARKS = Landmarks("landmarks.position", "landmarks.log_density")
_INFO = "acceptance_rate diverging energy max_energy_error n_steps tree_depth"
_KEPT = Draws(
    "kept.position", "kept.log_density", "kept.step_size", Info(*_named("kept.info", _INFO))
)


def _evidence_names(number: int, name: str, group: str) -> GaussianSurrogate | Reference:
    if name == LATENT:
        return Reference(*_named(f"{group}.latent", "effects pulls weights anchors reaches"))
    return GaussianSurrogate(
        *_named(f"{group}.evidence.{number}", "centre slope precision coupling anchor")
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
        "effort": plan.effort._asdict(),
        "symmetries": state.atlas and [vars(x.symmetry) for x in state.atlas.labellings],
    }
    remembered, arrays = memory.encode(saved.memory)
    manifest |= remembered
    arrays |= _arrays_of_chains("chains", state.chains) | {"num_starts": state.num_starts}
    arrays |= _arrays_of_chains("ensemble", state.ensemble) | _arrays_of(_LADDER, state.ladder)
    arrays |= _arrays_of(_LANDMARKS, saved.landmarks) | _arrays_of_atlas(state.atlas or Atlas(()))
    arrays |= {f"draws.{i}": x for i, x in enumerate(leaves)}
    arrays |= _arrays_of(_KEPT, state.all_draws() if state.kept else None)
    arrays |= {"key": plan.key_words, "interrupted": state.interrupted}
    return manifest, arrays | {"transitions": state.transitions, "unreported": state.unreported}


def decode(manifest: dict[str, Json], arrays: Arrays) -> SavedRun:
    kept = _record_of(_KEPT, arrays)
    state = RunState(
        chains=_read_chains("chains", manifest, arrays),
        unreported=arrays["unreported"],
        windows_done=manifest["stages"],
        transitions=arrays["transitions"],
        kept=() if kept is None else (kept,),
        interrupted=arrays["interrupted"],
        num_starts=arrays.get("num_starts", np.zeros_like(arrays["transitions"])),
        atlas=_read_atlas(manifest.get("symmetries"), arrays),
        ensemble=_read_chains("ensemble", manifest, arrays),
        ladder=_record_of(_LADDER, arrays),
    )
    options = dict(manifest["sampler"])
    kernel = {"nuts": Nuts, "hmc": Hmc}[options.pop("name")](options.pop("limit"), **options)
    plan = Plan(kernel, arrays["key"], manifest["generator"], manifest["thin"], state.num_draws)
    plan = plan.replace(effort=_read_effort(manifest, state.num_chains))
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


def _chain_names(group: str) -> ChainStates:
    return jax.tree.map(lambda name: group + name.removeprefix("chains"), _CHAINS)


def _arrays_of_chains(group: str, chains: ChainStates | None) -> Arrays:
    arrays = _arrays_of(_chain_names(group), chains)
    for number, (name, own) in enumerate(
        chains.evidence.items() if chains and chains.evidence else ()
    ):
        arrays |= _arrays_of(_evidence_names(number, name, group), own)
    return arrays


def _read_chains(group: str, manifest: dict[str, Json], arrays: Arrays) -> PyTree:
    chains, centred = (
        _record_of(_chain_names(group), arrays),
        enumerate(manifest.get("centred", ())),
    )
    evidence = {name: _record_of(_evidence_names(i, name, group), arrays) for i, name in centred}
    return chains and chains._replace(evidence=evidence or None)


def _arrays_of_atlas(atlas: Atlas) -> Arrays:
    arrays = _arrays_of(_REGIONS, atlas.regions) | _arrays_of(_SHARES, atlas.shares)
    for number, (_, pivot, spread) in enumerate(atlas.labellings):
        arrays |= {f"labellings.{number}.pivot": pivot, f"labellings.{number}.spread": spread}
    return arrays


def _read_atlas(symmetries: Json, arrays: Arrays) -> Atlas | None:
    if symmetries is None:
        return None
    labellings = tuple(
        Labelling(
            Symmetry(tuple(map(tuple, x["axes"])), tuple(x["mirrored"]), tuple(x["classes"])),
            *(arrays[name] for name in _named(f"labellings.{number}", "pivot spread")),
        )
        for number, x in enumerate(symmetries)
    )
    return Atlas(labellings, _record_of(_REGIONS, arrays), _record_of(_SHARES, arrays))


def _read_effort(manifest: dict[str, Json], num_chains: int) -> Effort:
    if "effort" not in manifest:
        return released_effort(num_chains)
    effort = Effort(**manifest["effort"])
    return effort._replace(remedies=tuple(map(Remedy, effort.remedies)))


def released_effort(num_chains: int) -> Effort:
    """Runs in formats 1 and 2 were judged by an ESS of 100 for each chain."""
    return Effort(min_ess=min(100 * num_chains, 400))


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

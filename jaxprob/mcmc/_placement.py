"""Where the chains run: in threads on a CPU, as one batch on an accelerator, or over a mesh."""

import functools
import math
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxprob.core.arrays import is_sharded, is_traced
from jaxprob.mcmc._algorithm import Algorithm
from jaxprob.mcmc._chains import take_chains
from jaxprob.mcmc._density import Density
from jaxprob.mcmc._noise import Noise
from jaxprob.mcmc._segment import Chain, Segment, Task
from jaxprob.mcmc._stage import Job
from jaxprob.tracing.staging import usable_cores

_MOST_GROUPS = 16  # on CPU, more chains than this share calls, to spare Python the work

# LLVM's heavier passes add a third to the compile time, and make these loops no faster.
_CPU_OPTIONS: dict[str, Any] = {"xla_backend_optimization_level": 1}
if jax.__version_info__ < (0, 11):  # whose YNNPACK kernels round a long sum by the number of cores
    _CPU_OPTIONS["xla_cpu_experimental_ynn_fusion_type"] = ""
# Once the chains fill the cores, sharing out each loop over the data as well only slows it down.
_UNSHARED_LOOPS = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}

# From a task and every chain to the rows of their histories.
Advance = Callable[[Task, Chain], Any]


def _on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def _advance_group(
    how: tuple[Algorithm, bool, bool, Any], data: Any, task: Task, group: Chain
) -> Any:
    """An accelerator needs all chains in one batch. A CPU core is faster with one at a time."""
    algorithm, on_cpu, may_be_batched, structure = how
    evaluate = structure.unflatten(data).prepare()

    def advance(chain: Chain) -> Any:
        segment = Segment(algorithm, evaluate, task, chain)
        return segment.run_alone() if on_cpu and not may_be_batched else segment.run_in_batch()

    return jax.lax.map(advance, group) if on_cpu else jax.vmap(advance)(group)


def _advance_on_mesh(
    how: Any, shared_out: NamedSharding, in_batch: bool, data: Any, task: Task, chains: Chain
) -> Any:
    """Each part of the mesh takes some chains. XLA divides the work on any sharded data."""
    mesh, spec, whole = shared_out.mesh, shared_out.spec, PartitionSpec()
    advance = functools.partial(_advance_group, how)
    if (axes := _axes_in(shared_out)) and in_batch:
        # A trace on a mesh cannot be replayed on a part of it, so XLA divides a batch of chains.
        advance = functools.partial(_advance_group, (how[0], False, how[2], how[3]))
    elif axes:
        advance = jax.shard_map(
            advance,
            mesh=mesh,
            in_specs=(whole, whole, spec),
            out_specs=spec,
            axis_names=axes,
            check_vma=False,
        )
    return advance(data, task, chains)


def _knows_a_mesh(data: Any) -> bool:
    meshes = jax.sharding.get_abstract_mesh(), *(jax.typeof(x).sharding.mesh for x in data)
    return not all(mesh.empty for mesh in meshes)


def _bundle(task: Task, chains: Chain) -> tuple[Any, list[np.ndarray]]:
    """The small arrays side by side, a row for each chain. Each argument of a call costs time."""
    count = len(chains.limit)
    leaves, structure = jax.tree.flatten((task, chains._replace(noise=None)))  # type: ignore[arg-type]
    columns = [x.reshape(count, -1) if x.ndim else np.full((count, 1), x) for x in leaves]
    layout = structure, tuple((x.shape[1:], x.dtype) for x in leaves)
    floats, whole = (
        [x for x in columns if (x.dtype.kind == "f") == kind] for kind in (True, False)
    )
    return layout, [np.concatenate(floats, 1), np.concatenate(whole, 1), *chains.noise]


def _advance_bundled(how: Any, layout: Any, data: Any, bundles: list[Any]) -> Any:
    (structure, kinds), (floats, whole, *noise), leaves = layout, bundles, []
    rest = {True: floats, False: whole}
    for shape, dtype in kinds:
        kind, width = dtype.kind == "f", math.prod(shape)
        leaves.append(rest[kind][:, :width].reshape(-1, *shape).astype(dtype))
        rest[kind] = rest[kind][:, width:]
    task, chains = structure.unflatten(leaves)
    return _advance_group(how, data, take_chains(task, 0), chains._replace(noise=Noise(*noise)))


@functools.cache
def _jitted(on_cpu: bool, cores_are_full: bool) -> Any:
    options = (_CPU_OPTIONS | (_UNSHARED_LOOPS if cores_are_full else {})) if on_cpu else None
    return jax.jit(_advance_bundled, static_argnums=(0, 1), compiler_options=options)


def in_trace(job: Job) -> Advance:
    data, structure = jax.tree.flatten(job.density)
    how = job.algorithm, _on_cpu(), True, structure
    if job.mesh is None:
        return functools.partial(_advance_group, how, data)
    return functools.partial(
        _advance_on_mesh, how, _share_out(job.mesh, data), _knows_a_mesh(data), data
    )


def from_host(job: Job, threads: Executor) -> Advance:
    """It takes and returns NumPy arrays. The caller only waits, so it always hears Ctrl-C."""
    data, structure = jax.tree.flatten(job.density)
    how = job.algorithm, _on_cpu(), False, structure
    if (mesh := job.mesh or mesh_of(job.density)) is not None:
        return _over_mesh(how, _share_out(mesh, data), data)
    data, x64, executable = jax.device_put(data), jnp.result_type(float) == np.float64, None

    def advance(task: Task, chains: Chain) -> Any:
        nonlocal executable
        # The groups depend on the number of chains alone, so the cores never change the draws.
        count = len(chains.limit)
        largest = max(count // _MOST_GROUPS, 1) if _on_cpu() else count
        size = max(size for size in range(1, largest + 1) if count % size == 0)
        layout, bundles = _bundle(task, chains)
        groups = [[x[i : i + size] for x in bundles] for i in range(0, count, size)]
        if executable is None:  # here, because JAX's options are local to the calling thread
            program = _jitted(_on_cpu(), len(groups) >= usable_cores())
            executable = program.lower(how, layout, data, groups[0]).compile()

        def run(group: list[np.ndarray]) -> Any:
            with jax.enable_x64(x64):  # as the caller has it, or NumPy's float64 would be cut short
                return np.asarray(executable(data, group))[:, task.start : task.stop]

        return np.concatenate(list(threads.map(run, groups)))

    return advance


def _over_mesh(how: Any, shared_out: NamedSharding, data: list[Any]) -> Advance:
    """Every process gets all the results, and so makes the same choices in warm-up."""
    everywhere = shared_out.update(spec=PartitionSpec())
    in_batch = _knows_a_mesh(data)
    data = [x if is_sharded(x) else _place(x, everywhere) for x in data]
    program = jax.jit(_advance_on_mesh, static_argnums=(0, 1, 2), out_shardings=everywhere)

    def advance(task: Task, chains: Chain) -> Any:
        rows = program(
            how, shared_out, in_batch, data, _place(task, everywhere), _place(chains, shared_out)
        )
        return np.asarray(rows)[:, task.start : task.stop]

    return advance


def _place(tree: Any, sharding: NamedSharding) -> Any:
    def place(x: Any) -> Any:
        if jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
            return jax.random.wrap_key_data(
                place(jax.random.key_data(x)), impl=jax.random.key_impl(x)
            )
        return jax.make_array_from_callback(x.shape, sharding, np.asarray(x).__getitem__)

    return jax.tree.map(place, tree)


def mesh_of(density: Density) -> Mesh | None:
    """That over which the data is spread, if it is."""
    meshes = (getattr(x.sharding, "mesh", None) for x in jax.tree.leaves(density) if is_sharded(x))
    return next(meshes, None)


def _axes_in(sharding: Any) -> set[str]:
    return set(jax.tree.leaves(tuple(getattr(sharding, "spec", ()))))


def _share_out(mesh: Mesh, data: list[Any]) -> NamedSharding:
    """The chains take the axes that the data leaves free."""
    shardings = (
        jax.typeof(x).sharding if is_traced(x) else getattr(x, "sharding", None) for x in data
    )
    taken = set().union(*map(_axes_in, shardings))
    return NamedSharding(
        mesh, PartitionSpec(tuple(a for a in mesh.axis_names if a not in taken) or None)
    )


def check_mesh(mesh: Any, density: Density, num_chains: int) -> None:
    if not (mesh is None or isinstance(mesh, Mesh)):
        raise TypeError(f"mesh must be a jax.sharding.Mesh, but is {mesh!r:.80}.")
    own = mesh_of(density)
    if mesh is not None and own is not None and own != mesh:
        raise ValueError(f"mesh must be the one on which the data lies, {own}, but is {mesh}.")
    if (mesh := mesh or own) is not None:
        axes = _axes_in(_share_out(mesh, jax.tree.leaves(density)))
        if num_chains % (parts := math.prod(mesh.shape[axis] for axis in axes)):
            raise ValueError(
                f"num_chains must be a multiple of {parts}, the size of the mesh along"
                f" {sorted(axes)}, but is {num_chains}."
            )

"""Where the chains run: in threads on a CPU, as one batch on an accelerator, or over a mesh."""

import functools
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxprob.core.arrays import AnyArray, is_sharded
from jaxprob.core.packed import Packed
from jaxprob.core.precision import default_platform
from jaxprob.core.strictness import LenientThreads
from jaxprob.mcmc._algorithm import Kernel
from jaxprob.mcmc._noise import Noise
from jaxprob.sampling.engine import meshes
from jaxprob.sampling.engine.block import Block, BlockSpec, ChainInput, take_chains
from jaxprob.targets.staged import Evaluate, Gradient, Jump
from jaxprob.tracing.staging import jitted, usable_cores

_MOST_GROUPS = 16  # on CPU, more chains than this share calls, to spare Python the work

# LLVM's heavier passes add a third to the compile time, and make these loops no faster.
_CPU_OPTIONS: dict[str, int | str] = {"xla_backend_optimization_level": 1}
if jax.__version_info__ < (0, 11):  # whose YNNPACK kernels round a long sum by the number of cores
    _CPU_OPTIONS["xla_cpu_experimental_ynn_fusion_type"] = ""
elif jax.__version_info__ < (0, 13):  # whose YNNPACK products with a tall matrix are far slower
    _CPU_OPTIONS["xla_cpu_experimental_ynn_fusion_type"] = "LIBRARY_FUSION_TYPE_REDUCE"
# Once the chains fill the cores, sharing out each loop over the data as well only slows it down.
_UNSHARED_LOOPS = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}

# From a spec and every chain to the rows of their histories.
Advance = Callable[[BlockSpec, ChainInput], AnyArray]


class Differentiable(Protocol):
    """A pytree of data, such as a `Gradient`."""

    def given(self, parameters: Any, /) -> Evaluate:
        """For a chain with these parameters of its coordinates."""

    def jump(self, parameters: Any, /) -> Jump | None:
        """The move that it has besides the gradient's, if any."""


def _on_cpu() -> bool:
    return default_platform() == "cpu"


class Execution(NamedTuple):
    """All that the compiled program depends on, but for the shapes of its arrays."""

    kernel: Kernel
    structure: jax.tree_util.PyTreeDef  # of the `Gradient`, whose leaves are the `Data`
    one_chain_at_a_time: bool  # which is faster on a CPU core. An accelerator needs one batch
    may_be_batched: bool  # by a `vmap` of the user's


Data = list[Array]


def _advance_group(execution: Execution, data: Data, spec: BlockSpec, group: ChainInput) -> Array:
    gradient = execution.structure.unflatten(data)
    is_alone = execution.one_chain_at_a_time and not execution.may_be_batched
    # In a large batch some chain would always be splitting a step, and all would wait for it.
    kernel = execution.kernel if is_alone else execution.kernel.rescuing(False)

    def advance(chain: ChainInput) -> Array:
        block = Block(kernel, gradient.given(chain.evidence), spec, chain)
        return block.run_alone(gradient.jump(chain.evidence)) if is_alone else block.run_in_batch()

    return (
        jax.lax.map(advance, group) if execution.one_chain_at_a_time else jax.vmap(advance)(group)
    )


def _advance_on_mesh(
    execution: Execution,
    shared_out: NamedSharding,
    in_batch: bool,
    data: Data,
    spec: BlockSpec,
    chains: ChainInput,
) -> Array:
    """Each part of the mesh takes some chains. XLA divides the work on any sharded data."""
    if not (axes := meshes.axes_in(shared_out)):
        return _advance_group(execution, data, spec, chains)
    if in_batch:
        # A trace on a mesh cannot be replayed on a part of it, so XLA divides a batch of chains.
        return _advance_group(execution._replace(one_chain_at_a_time=False), data, spec, chains)
    return jax.shard_map(
        functools.partial(_advance_group, execution),
        mesh=shared_out.mesh,
        in_specs=(PartitionSpec(), PartitionSpec(), shared_out.spec),
        out_specs=shared_out.spec,
        axis_names=axes,
        check_vma=False,
    )(data, spec, chains)


class _Bundle(NamedTuple):
    """A row for each chain, with the small arrays packed: each argument of a call costs time."""

    small: Packed
    noise: Noise

    @classmethod
    def of(cls, spec: BlockSpec, chains: ChainInput) -> Self:
        specs = jax.tree.map(lambda x: np.full(len(chains.limit), x), spec)
        small = specs, chains._replace(noise=None)  # type: ignore[arg-type]
        return cls(Packed.of(small, leading=1), chains.noise)


def _advance_bundled(execution: Execution, data: Data, bundle: _Bundle) -> Array:
    specs, chains = bundle.small.open()
    group = chains._replace(noise=bundle.noise)
    return _advance_group(execution, data, take_chains(specs, 0), group)


def _compiler_options(num_groups: int) -> dict[str, int | str]:
    if not _on_cpu():
        return {}
    return _CPU_OPTIONS | (_UNSHARED_LOOPS if num_groups >= usable_cores() else {})


def in_trace(gradient: Gradient, kernel: Kernel, mesh: Mesh | None) -> Advance:
    data, structure = jax.tree.flatten(gradient)
    execution = Execution(kernel, structure, _on_cpu(), may_be_batched=True)
    if mesh is None:
        return functools.partial(_advance_group, execution, data)
    shared_out, in_batch = meshes.share_out(mesh, data), meshes.knows_a_mesh(data)
    return functools.partial(_advance_on_mesh, execution, shared_out, in_batch, data)


def group_size(num_chains: int) -> int:
    """Chains in one call. It depends on their number alone, so the cores never change the draws."""
    largest = max(num_chains // _MOST_GROUPS, 1) if _on_cpu() else num_chains
    return max(size for size in range(1, largest + 1) if num_chains % size == 0)


def from_host(
    gradient: Differentiable,
    kernel: Kernel,
    mesh: Mesh | None,
    threads: Executor,
    size: int,
    meanwhile: Callable[[], object] = lambda: None,
) -> Advance:
    """For any multiple of `size` chains, in NumPy. The caller only waits, so it hears Ctrl-C.

    The first call compiles, and calls `meanwhile` as it does so.
    """
    data, structure = jax.tree.flatten(gradient)
    execution = Execution(kernel, structure, _on_cpu(), may_be_batched=False)
    if mesh is not None:
        return _over_mesh(execution, meshes.share_out(mesh, data), data)
    return InThreads(execution, jax.device_put(data), threads, size, meanwhile)


class InThreads:
    """An `Advance` that gives each group of chains to a thread."""

    def __init__(
        self,
        execution: Execution,
        data: Data,
        threads: Executor,
        size: int,
        meanwhile: Callable[[], object],
    ) -> None:
        self._execution, self._data, self._threads, self._size = execution, data, threads, size
        self._meanwhile, self._x64 = meanwhile, jnp.result_type(float) == np.float64
        self._executable: jax.stages.Compiled | None = None

    def __call__(self, spec: BlockSpec, chains: ChainInput) -> np.ndarray:
        groups = self._groups(spec, chains)
        return np.concatenate(list(self._threads.map(functools.partial(self._run, spec), groups)))

    def repeated(self, spec: BlockSpec, group: ChainInput) -> Callable[[Noise], np.ndarray]:
        """For many brief calls on one group that differ in their noise alone, in this thread."""
        small = self._groups(spec, group)[0].small
        return lambda noise: self._run(spec, _Bundle(small, noise))

    def _groups(self, spec: BlockSpec, chains: ChainInput) -> list[_Bundle]:
        bundle, starts = _Bundle.of(spec, chains), range(0, len(chains.limit), self._size)
        groups = [take_chains(bundle, slice(i, i + self._size)) for i in starts]
        if self._executable is None:  # lowered here, because JAX's options are local to a thread
            program = jitted(_advance_bundled, self._execution, **_compiler_options(len(groups)))
            with LenientThreads(1) as compiler:
                compiling = compiler.submit(program.lower(self._data, groups[0]).compile)
                self._meanwhile()
                self._executable = compiling.result()
        return groups

    def _run(self, spec: BlockSpec, group: _Bundle) -> np.ndarray:
        assert self._executable is not None
        with jax.enable_x64(self._x64):  # as the caller has it, or NumPy's float64 is cut short
            return np.asarray(self._executable(self._data, group))[:, spec.start : spec.stop]


def _over_mesh(execution: Execution, shared_out: NamedSharding, data: Data) -> Advance:
    """Every process gets all the results, and so makes the same choices in warm-up."""
    everywhere, in_batch = shared_out.update(spec=PartitionSpec()), meshes.knows_a_mesh(data)
    data = [x if is_sharded(x) else meshes.place(x, everywhere) for x in data]
    program = jax.jit(_advance_on_mesh, static_argnums=(0, 1, 2), out_shardings=everywhere)

    def advance(spec: BlockSpec, chains: ChainInput) -> np.ndarray:
        placed = meshes.place(spec, everywhere), meshes.place(chains, shared_out)
        rows = program(execution, shared_out, in_batch, data, *placed)
        return np.asarray(rows)[:, spec.start : spec.stop]

    return advance

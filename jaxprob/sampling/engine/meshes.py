"""Which axes of a mesh the chains take."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding

from jaxprob.core.arrays import AnyArray, PyTree, is_sharded, is_traced
from jaxprob.core.sharding import automatic


def checked_mesh(mesh: Any, data: list[Array], num_chains: int) -> Mesh | None:
    """The user's, or else that over which the data is spread, if it is."""
    if not (mesh is None or isinstance(mesh, Mesh)):
        raise TypeError(f"mesh must be a jax.sharding.Mesh, but is {mesh!r:.80}.")
    own = next((getattr(x.sharding, "mesh", None) for x in data if is_sharded(x)), None)
    if (mesh := own if mesh is None else automatic(mesh)) is None:
        return None
    if own not in (None, mesh):
        raise ValueError(f"mesh must be the one on which the data lies, {own}, but is {mesh}.")
    axes = axes_in(share_out(mesh, data))
    if num_chains % (parts := math.prod(mesh.shape[axis] for axis in axes)):
        raise ValueError(
            f"num_chains must be a multiple of {parts}, the size of the mesh along"
            f" {sorted(axes)}, but is {num_chains}."
        )
    return mesh


def share_out(mesh: Mesh, data: list[Array]) -> NamedSharding:
    """The chains take the axes that the data leaves free."""
    shardings = (getattr(jax.typeof(x) if is_traced(x) else x, "sharding", None) for x in data)
    taken = set().union(*map(axes_in, shardings))
    free = tuple(axis for axis in mesh.axis_names if axis not in taken)
    return NamedSharding(mesh, PartitionSpec(free or None))


def axes_in(sharding: Sharding | None) -> set[str]:
    return set(jax.tree.leaves(tuple(getattr(sharding, "spec", ()))))


def knows_a_mesh(data: list[Array]) -> bool:
    meshes = jax.sharding.get_abstract_mesh(), *(jax.typeof(x).sharding.mesh for x in data)
    return not all(mesh.empty for mesh in meshes)


def place(tree: PyTree, sharding: NamedSharding) -> PyTree:
    def on_devices(x: AnyArray) -> Array:
        if jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
            words = on_devices(jax.random.key_data(x))
            return jax.random.wrap_key_data(words, impl=jax.random.key_impl(x))
        return jax.make_array_from_callback(x.shape, sharding, np.asarray(x).__getitem__)

    return jax.tree.map(on_devices, tree)

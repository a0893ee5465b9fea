"""Data that the user has spread over devices.

jaxprob leaves it to XLA to divide the work. So explicit mesh axes, for which every operation
would have to be told its sharding, are read as automatic ones. No data moves.
"""

import contextlib
from collections.abc import Iterator
from typing import TypeVar

import jax
from jax.sharding import AxisType, Mesh

from jaxprob.core.arrays import AnyArray, is_inside_trace, is_sharded

T = TypeVar("T")


def automatic(mesh: Mesh) -> Mesh:
    return Mesh(mesh.devices, mesh.axis_names, (AxisType.Auto,) * len(mesh.axis_names))


def with_automatic_axes(tree: T) -> T:
    def convert(x: AnyArray) -> AnyArray:
        if not (is_sharded(x) and jax.typeof(x).sharding.mesh.explicit_axes):
            return x
        sharding = x.sharding.update(mesh=automatic(x.sharding.mesh))
        parts = [shard.data for shard in x.addressable_shards]
        return jax.make_array_from_single_device_arrays(x.shape, sharding, parts)

    # A tree that is rebuilt loses what is no part of it, such as a column's categories.
    return jax.tree.map(convert, tree) if any(map(is_sharded, jax.tree.leaves(tree))) else tree


@contextlib.contextmanager
def apart_from_the_current_mesh() -> Iterator[None]:
    """Under `jax.set_mesh`, every small array would be spread over the mesh too."""
    is_set = not jax.sharding.get_abstract_mesh().empty and not is_inside_trace()
    with jax.set_mesh(None) if is_set else contextlib.nullcontext():
        yield

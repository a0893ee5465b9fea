"""Starting values that the user gives, for some sites or for all."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxprob.models import starts
from jaxprob.models.outline import require_mapping
from jaxprob.models.potential import Potential, checked_values
from jaxprob.random import variates
from jaxprob.tracing.mapping import map_in_blocks
from jaxprob.tracing.staging import call_traced


def read_init(U: Potential, init: Any, num_chains: int) -> dict[str, Array]:
    """The constrained values by site, each for all chains or with a leading axis of chains."""
    if init is None:
        return {}
    outline, values = U.model._outline(), U._naming.to_sites(init)
    require_mapping(values, "init")
    outline.check_names(values, "init", "unknown", "record")
    shapes = outline.shapes("unknown")
    given = checked_values(
        outline, {n: x for n, x in values.items() if n in shapes}, "init's value"
    )
    for name, value in given.items():
        if value.shape not in (shapes[name], (num_chains, *shapes[name])):
            raise ValueError(
                f"init's value of {name!r} has shape {value.shape}, but must have the site's shape,"
                f" {shapes[name]}, or one for each chain, {(num_chains, *shapes[name])}."
            )
    return given


class Candidates(NamedTuple):
    """From normal noise of shape (chain, rows, size) to points at which the given values hold."""

    potential: Potential
    given: dict[str, Array]

    def __call__(self, normals: Any) -> Any:
        points = starts.spread(normals[:, : starts.COUNT])
        return call_traced(_impose, *self, points) if self.given else points

    def draw(self, key: Array, count: int, with_zero: bool = False) -> Array:
        packing = self.potential._packing
        noise = variates.normal(key, (count, starts.COUNT, packing.size), packing.dtype)
        return self(noise.at[0, -1].multiply(1e-12) if with_zero else noise)


def _impose(U: Potential, given: dict[str, Array], points: Array) -> Array:
    def on_one(inputs: tuple[dict[str, Array], Array]) -> Array:
        return U._packing.pack(U._unconstrain(inputs[0], U._packing.unpack(inputs[1])))

    chains, count, _ = points.shape
    shapes = U.model._outline().shapes("unknown")
    values = {
        name: jnp.broadcast_to(x, (count, chains, *shapes[name])).swapaxes(0, 1)
        for name, x in given.items()
    }
    return map_in_blocks(on_one, (values, points), (chains, count))

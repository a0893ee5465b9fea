"""Carry the sites of one step out of a `lax.scan`, so that they look like sites of many steps."""

from typing import Any

import jax

from jaxprob.core.arrays import is_traced, to_device
from jaxprob.models.trace import Entry, Factor, Variable
from jaxprob.tracing.jaxprs import pick, replace


class Stacker:
    """One entry of a step. `outputs` go through the scan, and `stacked` takes them back."""

    def __init__(self, entry: Entry) -> None:
        if not isinstance(entry, Factor):
            entry = entry._with(dims=(None, *entry.dims))
        if isinstance(entry, Variable):
            entry = entry._with(num_scans=entry.num_scans + 1)
        flags = jax.tree.map(lambda _: True, entry)
        if isinstance(entry, Variable):
            d = entry.distribution
            repeats = entry.value.ndim - len(d._draw_shape(()))
            entry = entry._with(distribution=_with_leading_axes(d, repeats))
            # A concrete parameter stays outside, where it can still be checked against the data.
            flags = flags._with(distribution=jax.tree.map(is_traced, d))
        leaves, self._structure = jax.tree.flatten(entry)
        self._varies = jax.tree.leaves(flags)
        self.outputs = pick(self._varies, leaves)
        self._shared = _with_leading_axes(replace(self._varies, leaves, [None] * len(leaves)), 1)

    def stacked(self, outputs: list[Any]) -> Entry:
        return jax.tree.unflatten(self._structure, replace(self._varies, self._shared, outputs))


def _with_leading_axes(tree: Any, count: int) -> Any:
    return jax.tree.map(lambda leaf: to_device(leaf, ndim=leaf.ndim + count), tree)


def scan_length(xs: Any, length: int | None) -> int:
    shapes = [leaf.shape for leaf in jax.tree.leaves(xs)]
    sizes = {shape[:1] for shape in shapes} | (set() if length is None else {(length,)})
    if len(sizes) != 1 or sizes == {()}:
        raise ValueError(
            "site.scan needs length=, or arrays in xs, and all must agree on the number of steps."
            f" Here length is {length}, and xs has the shapes {shapes}."
        )
    return sizes.pop()[0]

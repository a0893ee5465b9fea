"""All of a model's unconstrained unknowns as one flat vector."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import AnyArray, DType, Shape, working_dtype
from jaxprob.core.host import array_module
from jaxprob.models.outline import Outline


class Packing(NamedTuple):
    names: tuple[str, ...]
    shapes: tuple[Shape, ...]
    dtypes: tuple[DType, ...]

    @classmethod
    def of(cls, outline: Outline, order: tuple[str, ...]) -> "Packing":
        """The continuous unknowns, in the given order, or else sorted as JAX flattens a dict."""
        sites = {name: outline.sites[name] for name in order or sorted(outline.of_kind("unknown"))}
        free = {
            n: x.unconstrained_shape for n, x in sites.items() if x.unconstrained_shape is not None
        }
        dtypes = (working_dtype(sites[name].dtype) for name in free)
        return cls(tuple(free), tuple(free.values()), tuple(dtypes))

    def __str__(self) -> str:
        return ", ".join(
            f"{name!r} {dtype}{list(shape)}" for name, shape, dtype in zip(*self, strict=True)
        )

    @property
    def shapes_by_site(self) -> dict[str, Shape]:
        return dict(zip(self.names, self.shapes, strict=True))

    @property
    def sizes(self) -> list[int]:
        return [math.prod(shape) for shape in self.shapes]

    @property
    def size(self) -> int:
        return sum(self.sizes)

    @property
    def dtype(self) -> DType:
        return jnp.result_type(float, *self.dtypes)

    def without(self, names: Collection[str]) -> "Packing":
        kept = [n for n, name in enumerate(self.names) if name not in names]
        return Packing(*(tuple(column[n] for n in kept) for column in self))  # type: ignore[arg-type]

    def places(self) -> dict[str, np.ndarray]:
        """Of each site's elements in the vector."""
        integers = self._replace(dtypes=(np.dtype(int),) * len(self.names))
        return integers.unpack(np.arange(self.size))

    def pack(self, sites: Mapping[str, Array]) -> Array:
        parts = [sites[name].ravel() for name in self.names]
        return jnp.concatenate(parts or [jnp.zeros(0)], dtype=self.dtype)

    def unpack(self, vectors: AnyArray) -> dict[str, AnyArray]:
        """Split the last axis of a NumPy or JAX array."""
        if not self.names:
            return {}
        # The gradient of a split is one step, where that of each slice is as long as the vector.
        parts = array_module(vectors).split(vectors, np.cumsum(self.sizes[:-1], dtype=int), -1)
        return {
            name: part.reshape(vectors.shape[:-1] + shape).astype(dtype)
            for name, shape, dtype, part in zip(*self, parts, strict=True)
        }

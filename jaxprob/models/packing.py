"""All of a model's unconstrained unknowns as one flat vector."""

import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxprob.core.arrays import DType, Shape, working_dtype
from jaxprob.models.outline import Outline


class Packing(NamedTuple):
    names: tuple[str, ...]
    shapes: tuple[Shape, ...]
    dtypes: tuple[DType, ...]

    @classmethod
    def of(cls, outline: Outline, order: tuple[str, ...]) -> "Packing":
        """Sites go in the given order, or else sorted, as JAX flattens a dict."""
        unknowns = {
            name: outline.sites[name] for name in order or sorted(outline.of_kind("unknown"))
        }
        shapes = []
        for name, info in unknowns.items():
            if info.unconstrained_shape is None:
                raise ValueError(
                    f"Site {name!r} is a discrete unknown ({info.family}), which gradients cannot"
                    " move. Observe it with jp.condition, or sum it out, as jp.Mixture and"
                    " jp.HiddenMarkov do."
                )
            shapes.append(info.unconstrained_shape)
        dtypes = tuple(working_dtype(info.dtype) for info in unknowns.values())
        return cls(tuple(unknowns), tuple(shapes), dtypes)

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

    def pack(self, sites: Mapping[str, Array]) -> Array:
        return jnp.concatenate([sites[name].ravel() for name in self.names], dtype=self.dtype)

    def unpack(self, vectors: Any) -> dict[str, Any]:
        """Split the last axis of a NumPy or JAX array."""
        spans = itertools.pairwise([0, *itertools.accumulate(self.sizes)])
        return {
            name: vectors[..., start:stop].reshape(vectors.shape[:-1] + shape).astype(dtype)
            for name, shape, dtype, (start, stop) in zip(*self, spans, strict=True)
        }

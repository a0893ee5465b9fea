"""A pytree of many small arrays as one vector for each dtype.

Every array that enters or leaves a compiled loop costs time to compile, and again to call.
"""

import collections
import functools
import math
from typing import Self

import jax
import numpy as np

from jaxprob.core.arrays import AnyArray, PyTree, Shape
from jaxprob.core.host import array_module
from jaxprob.core.pytree import Pytree, static

_name_of = functools.cache(str)  # NumPy works a dtype's name out each time, in Python


class Packed(Pytree):
    """The vectors may gain and lose leading axes, which every leaf then has."""

    vectors: dict[str, AnyArray]
    structure: jax.tree_util.PyTreeDef = static()
    leaves: tuple[tuple[str, Shape], ...] = static()  # the dtype and shape of each

    @classmethod
    def of(cls, tree: PyTree, leading: int = 0) -> Self:
        """So many leading axes are kept."""
        leaves, structure = jax.tree.flatten(tree)
        xp, parts = array_module(leaves), collections.defaultdict(list)
        layout = tuple((_name_of(x.dtype), x.shape[leading:]) for x in leaves)
        for x, (dtype, shape) in zip(leaves, layout, strict=True):
            parts[dtype].append(x.reshape(*x.shape[:leading], math.prod(shape)))
        vectors = {dtype: xp.concatenate(rows, -1) for dtype, rows in parts.items()}
        return cls(vectors, structure, layout)

    def open(self) -> PyTree:
        parts = {}
        for dtype, vector in self.vectors.items():
            sizes = [math.prod(shape) for own, shape in self.leaves if own == dtype]
            parts[dtype] = iter(array_module(vector).split(vector, np.cumsum(sizes)[:-1], -1))
        leaves = ((next(parts[dtype]), shape) for dtype, shape in self.leaves)
        return self.structure.unflatten(x.reshape(x.shape[:-1] + shape) for x, shape in leaves)

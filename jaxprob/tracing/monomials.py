"""Products of a graph's scalars, each under one number, so that equal coefficients are shared."""

from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import DType
from jaxprob.tracing.graph import Node

UNIT = 0  # the number of the empty product


class _Atoms(NamedTuple):
    """The elements of a node, or their reciprocals."""

    node: Node
    is_inverted: bool


class _Products(NamedTuple):
    first: np.ndarray
    second: np.ndarray


class _Inverses(NamedTuple):
    of: np.ndarray


class Monomials:
    def __init__(self) -> None:
        self.count = 1
        self._stages: list[_Atoms | _Products | _Inverses] = []
        self._starts: dict[_Atoms, int] = {}
        self._products: dict[int, int] = {}

    @property
    def nodes(self) -> list[Node]:
        """Those whose values `evaluate` needs."""
        return [*dict.fromkeys(atoms.node for atoms in self._starts)]

    def of(self, node: Node, is_inverted: bool) -> np.ndarray:
        """One for each element."""
        if (atoms := _Atoms(node, is_inverted)) not in self._starts:
            self._starts[atoms] = self._add(atoms, node.size)
        return self._starts[atoms] + np.arange(node.size).reshape(node.shape)

    def multiply(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        low, high = np.minimum(a, b), np.maximum(a, b)
        if not (is_product := low != UNIT).any():
            return high
        keys, places = np.unique(low[is_product] << 32 | high[is_product], return_inverse=True)
        if new := [key for key in keys.tolist() if key not in self._products]:
            start = self._add(_Products(*np.divmod(new, 2**32)), len(new))
            self._products.update(zip(new, range(start, self.count), strict=True))
        high[is_product] = np.array([self._products[key] for key in keys.tolist()])[places]
        return high

    def invert(self, monomials: np.ndarray) -> np.ndarray:
        own, places = np.unique(monomials, return_inverse=True)
        numbers = self._add(_Inverses(own), len(own)) + np.arange(len(own))
        return np.where(own == UNIT, UNIT, numbers)[places]

    def evaluate(self, values: Mapping[Node, Array], dtype: DType) -> Array:
        """All of them, in the order of their numbers."""
        parts = [jnp.ones(1, dtype)]
        for stage in self._stages:
            if isinstance(stage, _Atoms):
                atoms = jnp.ravel(values[stage.node]).astype(dtype)
                parts.append(1 / atoms if stage.is_inverted else atoms)
            elif isinstance(stage, _Inverses):
                parts.append(1 / jnp.concatenate(parts)[stage.of])
            else:
                known = jnp.concatenate(parts)
                parts.append(known[stage.first] * known[stage.second])
        return jnp.concatenate(parts)

    def _add(self, stage: _Atoms | _Products | _Inverses, count: int) -> int:
        self._stages.append(stage)
        self.count += count
        return self.count - count

"""Any call, as a function of its float arguments alone."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import is_float, is_traced
from jaxprob.tracing.jaxprs import pick, replace

Leaves = list[Array]


class FloatCall:
    """`leaves` are the float leaves of `args`. The other leaves are held as they are."""

    def __init__(self, f: Callable[..., Any], args: Any, caller: str) -> None:
        if is_traced(args):
            raise TypeError(f"{caller} needs concrete args: call it outside jit, vmap and grad.")
        located, self._structure = jax.tree.flatten_with_path(args)
        self._f, self._all = f, [leaf for _, leaf in located]
        self._floats = [_is_float_leaf(leaf) for leaf in self._all]
        self.names = [
            f"args{jax.tree_util.keystr(path)}" for path, _ in pick(self._floats, located)
        ]
        self.leaves = [jnp.asarray(leaf) for leaf in pick(self._floats, self._all)]

    def outputs(self, leaves: Leaves) -> Leaves:
        """The float leaves of the result."""
        args = jax.tree.unflatten(self._structure, replace(self._floats, self._all, leaves))
        return [jnp.asarray(y) for y in jax.tree.leaves(self._f(*args)) if _is_float_leaf(y)]

    def total(self, leaves: Leaves) -> Array:
        return weighted_sum(self.outputs(leaves))


def _is_float_leaf(leaf: Any) -> bool:
    return isinstance(leaf, float) or (hasattr(leaf, "dtype") and is_float(leaf))


def weighted_sum(outputs: Leaves) -> Array:
    return sum((jnp.sum(y * abs(weights(y, i))) for i, y in enumerate(outputs)), jnp.asarray(0.0))


def weights(like: Any, seed: int) -> np.ndarray:
    """Irregular numbers, so that errors cannot cancel. A scalar gets 1."""
    if like.size == 1:
        return np.ones(like.shape, like.dtype)
    random = np.random.default_rng(seed)
    signs = random.choice([-1, 1], like.shape)
    return (signs * random.uniform(0.5, 1, like.shape)).astype(like.dtype)

"""Between a distribution and the unconstrained numbers that an optimiser can move."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.constraints import Constraint, real
from jaxprob.constraints._vectors import log_weights, weights
from jaxprob.core.arrays import PyTree, is_float
from jaxprob.core.holding import Held
from jaxprob.core.inputs import as_float, as_names
from jaxprob.core.parameters import Parametrised
from jaxprob.core.strictness import lenient
from jaxprob.distributions.trees import Layout
from jaxprob.models.data.arguments import is_within, path_name

T = TypeVar("T")

# From a parameter's path, its value and its set, to its new value.
Change = Callable[[str, Array, Constraint], Array]

_FAR = 15.0  # stands in for a parameter that starts on the edge of its set, such as probs=0


@lenient
def to_unconstrained(distribution: Any, *, fixed: Any = ()) -> dict[str, Array]:
    """The parameters of a distribution, or a pytree of them, as real arrays by dotted path.

    Counts, masks, the bounds of `Truncated` and `Censored`, and whatever `fixed` names are left
    out. A path such as `"base"` fixes everything below it. A float array that is not declared with
    `jp.parameter` may take any real value, unless its name starts with an underscore.

    >>> print(jp.to_unconstrained(jp.Truncated(jp.Normal(2, 1), low=0), fixed="base.loc"))
    {'base.scale': Array(0., dtype=float32...)}
    """
    found: dict[str, Array] = {}

    def collect(path: str, value: Array, constraint: Constraint) -> Array:
        found[path] = unconstrain(value, constraint)
        return value

    map_free(distribution, collect)
    fixed = as_names(fixed)
    every = [path_name(path) for path, _ in jax.tree.leaves_with_path(distribution)]
    for name in fixed:
        if not any(is_within(path, [name]) for path in every):
            raise ValueError(f"fixed names {name!r}, which is no parameter. It may name: {every}.")
    return {path: x for path, x in found.items() if not is_within(path, fixed)}


@lenient
def from_unconstrained(distribution: T, params: Mapping[str, Any]) -> T:
    """`distribution`, with the parameters in `params` mapped back from `to_unconstrained`.

    >>> print(jp.from_unconstrained(jp.Gamma(2, 5), {"rate": 0.0}).mean())
    2.0
    """
    free = []

    def restore(path: str, value: Array, constraint: Constraint) -> Array:
        free.append(path)
        if path not in params:
            return value
        return constraint.bijector().forward(as_float(params[path], f"params[{path!r}]"))

    result = map_free(distribution, restore)
    if unknown := [path for path in params if path not in free]:
        raise ValueError(f"params names {unknown}, but the parameters that can move are {free}.")
    return result


def unconstrain(value: Array, constraint: Constraint) -> Array:
    if constraint is log_weights:  # whose bijector covers those that sum to 0
        value = jnp.where(value == -jnp.inf, value.max(-1, keepdims=True) - _FAR, value)
        value -= value.mean(-1, keepdims=True)
    elif constraint is weights:
        value = jnp.maximum(value, math.exp(-_FAR) * (value == 0) * value.max(-1, keepdims=True))
    z = constraint.bijector().inverse(value)
    return jnp.where(jnp.isinf(z), _FAR * jnp.sign(z), z)


def map_free(tree: T, change: Change) -> T:
    """Change each parameter that can be fitted, in order: its set may depend on earlier ones."""
    Layout.of(tree)
    return _map_parts(tree, change, "")


def _map_parts(tree: T, change: Change, prefix: str) -> T:
    def visit(path: jax.tree_util.KeyPath, node: PyTree) -> PyTree:
        if isinstance(node, Held):
            pairs = zip(node.skeleton.paths, node.leaves, strict=True)
            leaves = [
                x
                if own in node.skeleton.untrained
                else visit((*path, jax.tree_util.GetAttrKey(own)), x)
                for own, x in pairs
            ]
            return Held(leaves, node.skeleton)
        if not isinstance(node, Parametrised):
            is_free = _is_float_array(node) and not path_name(path).startswith("_")
            return change(prefix + path_name(path), node, real) if is_free else node
        return _map_own(node, change, f"{prefix}{path_name(path)}." if path else prefix)

    return jax.tree.map_with_path(visit, tree, is_leaf=lambda x: isinstance(x, Parametrised | Held))


def _is_float_array(leaf: PyTree) -> bool:
    """Such as a weight in a user's bijector, which need not be declared as a parameter."""
    return isinstance(leaf, float) or (isinstance(leaf, jax.Array | np.ndarray) and is_float(leaf))


def _map_own(node: Parametrised, change: Change, prefix: str) -> Parametrised:
    node = node._with(**_map_parts(node._other_fields(), change, prefix))
    for name, value in node._parameters().items():
        declared = node._declared[name].constraint
        constraint = declared(node) if callable(declared) else declared
        if not (constraint is None or constraint.is_discrete or name in node._never_fitted):
            node = node._with(**{name: change(prefix + name, value, constraint)})
    return node

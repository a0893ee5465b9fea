"""Any pytree in a field, such as a network: its float arrays are leaves, and the rest is static."""

import dataclasses
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxprob.core.arrays import AnyArray, PyTree, float_dtype, is_float, to_device
from jaxprob.core.display import brief


@dataclasses.dataclass(frozen=True)
class _Constant:
    """A static leaf. It compares by `identity`, so that 1 is not True, and an array by value."""

    position: int
    identity: tuple[type, Hashable]
    value: Any = dataclasses.field(compare=False)


class _Ties(NamedTuple):
    """Of a network that uses one variable in several places, as one of Flax NNX may."""

    structure: jax.tree_util.PyTreeDef  # with its variables as leaves
    firsts: tuple[int, ...]  # for each leaf, the first place of that very object

    @classmethod
    def of(cls, value: PyTree) -> "_Ties | None":
        leaves, structure = jax.tree.flatten(value, _is_variable)
        places: dict[int, int] = {}
        firsts = tuple(
            places.setdefault(id(x), i) if _is_variable(x) else i for i, x in enumerate(leaves)
        )
        return cls(structure, firsts) if len(set(firsts)) < len(firsts) else None

    def without_repeats(self, value: PyTree) -> PyTree:
        leaves = enumerate(self.structure.flatten_up_to(value))
        return self.structure.unflatten(x if self.firsts[i] == i else None for i, x in leaves)

    def with_repeats(self, value: PyTree) -> PyTree:
        leaves = self.structure.flatten_up_to(value)
        return self.structure.unflatten(leaves[first] for first in self.firsts)


class _Skeleton(NamedTuple):
    structure: jax.tree_util.PyTreeDef
    constants: tuple[_Constant, ...]
    paths: tuple[str, ...]  # of the other leaves
    ties: _Ties | None = None
    untrained: frozenset[str] = frozenset()  # the paths of state that is no parameter


@jax.tree_util.register_pytree_with_keys_class
class Held:
    """A pytree taken apart. Each reader gets a new copy, so a mutable network cannot be changed."""

    def __init__(self, leaves: Sequence[PyTree], skeleton: _Skeleton) -> None:
        self.leaves, self.skeleton = tuple(leaves), skeleton

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, PyTree]], _Skeleton]:
        keys = map(jax.tree_util.GetAttrKey, self.skeleton.paths)
        return list(zip(keys, self.leaves, strict=True)), self.skeleton

    @classmethod
    def tree_unflatten(cls, skeleton: _Skeleton, leaves: Sequence[PyTree]) -> "Held":
        return cls(leaves, skeleton)

    def _brief(self) -> str:
        value = release(self)
        return f"<{type(value).__name__}>" if callable(value) and self.leaves else brief(value)


def hold(value: PyTree, name: str, is_part: Callable[[object], bool] = lambda _: False) -> PyTree:
    """`value` as a pytree that `jit` accepts. Containers of arrays and parts are that already.

    Outside a network, which is anything callable, integer arrays and Python floats are data too.
    """
    if isinstance(value, Held):
        return value
    has_network = any(map(callable, jax.tree.leaves(value, lambda x: is_part(x) or callable(x))))
    if ties := _Ties.of(value):
        value = ties.without_repeats(value)
    located, structure = jax.tree.flatten_with_path(value, is_part)

    def is_data(leaf: object) -> bool:
        if _is_array(leaf):
            return not has_network or isinstance(leaf, jax.core.Tracer) or is_float(leaf)
        return is_part(leaf) or (isinstance(leaf, float | complex) and not has_network)

    if not (has_network or ties) and all(is_data(leaf) for _, leaf in located):
        return value
    leaves, paths, constants = [], [], []
    for position, (path, leaf) in enumerate(located):
        where = jax.tree_util.keystr(path, simple=True, separator=".")
        if not is_data(leaf):
            constants.append(_constant(position, leaf, f"{name}.{where}".rstrip(".")))
            continue
        is_on_host = isinstance(leaf, np.ndarray) and is_float(leaf)
        leaves.append(to_device(leaf, float_dtype(leaf)) if is_on_host else leaf)
        paths.append(where)
    state = _paths_of_state(value)
    untrained = frozenset(path for path in paths if f"{path}.".startswith(state))
    return Held(leaves, _Skeleton(structure, tuple(constants), tuple(paths), ties, untrained))


def release(stored: PyTree) -> PyTree:
    """The inverse of `hold`."""
    if not isinstance(stored, Held):
        return stored
    leaves = list(stored.leaves)
    for constant in stored.skeleton.constants:
        leaves.insert(constant.position, constant.value)
    value, ties = stored.skeleton.structure.unflatten(leaves), stored.skeleton.ties
    return ties.with_repeats(value) if ties else value


class Released:
    """The attribute behind a field that may be held."""

    def __init__(self, name: str, default: object) -> None:
        self.name, self.default = name, default

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is not None and self.name in vars(instance):
            return release(vars(instance)[self.name])
        if self.default is dataclasses.MISSING:
            raise AttributeError(self.name)
        return self.default

    def __set__(self, instance: object, value: Any) -> None:
        vars(instance)[self.name] = value


def _is_variable(node: object) -> bool:
    """Flax is never imported here: whoever has one of its variables has imported it."""
    return "flax.nnx" in sys.modules and isinstance(node, sys.modules["flax.nnx"].Variable)


def _paths_of_state(value: PyTree) -> tuple[str, ...]:
    """Of the variables of Flax NNX that are no parameters, such as a batch's statistics."""
    variables = (x for x in jax.tree.leaves_with_path(value, _is_variable) if _is_variable(x[1]))
    paths = (path for path, x in variables if not isinstance(x, sys.modules["flax.nnx"].Param))
    return tuple(jax.tree_util.keystr(path, simple=True, separator=".") + "." for path in paths)


def _is_array(leaf: object) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray | np.generic)


def _constant(position: int, leaf: Any, name: str) -> _Constant:
    if isinstance(leaf, np.ndarray):
        leaf = leaf.copy()
    identity = _contents(leaf) if _is_array(leaf) else leaf
    try:
        hash(identity)
    except TypeError:
        raise TypeError(
            f"{name} must be an array, a pytree or a hashable value, but is a"
            f" {type(leaf).__name__}. Register that class as a pytree, or make it frozen."
        ) from None
    return _Constant(position, (type(leaf), identity), leaf)


def _contents(array: AnyArray) -> Hashable:
    with jax.ensure_compile_time_eval():
        is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
        numbers = np.asarray(jax.random.key_data(array) if is_key else array)
    return str(array.dtype), array.shape, numbers.tobytes()

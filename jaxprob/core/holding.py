"""Any pytree in a field, such as a network: its float arrays are leaves, and the rest is static."""

import dataclasses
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


class _Skeleton(NamedTuple):
    structure: jax.tree_util.PyTreeDef
    constants: tuple[_Constant, ...]
    paths: tuple[str, ...]  # of the other leaves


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
    located, structure = jax.tree.flatten_with_path(value, is_part)

    def is_data(leaf: object) -> bool:
        if _is_array(leaf):
            return not has_network or isinstance(leaf, jax.core.Tracer) or is_float(leaf)
        return is_part(leaf) or (isinstance(leaf, float | complex) and not has_network)

    if not has_network and all(is_data(leaf) for _, leaf in located):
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
    return Held(leaves, _Skeleton(structure, tuple(constants), tuple(paths)))


def release(stored: PyTree) -> PyTree:
    """The inverse of `hold`."""
    if not isinstance(stored, Held):
        return stored
    leaves = list(stored.leaves)
    for constant in stored.skeleton.constants:
        leaves.insert(constant.position, constant.value)
    return stored.skeleton.structure.unflatten(leaves)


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

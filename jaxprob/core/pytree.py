"""The immutable pytree that every jaxprob object is."""

import dataclasses
import functools
from typing import Any, ClassVar, Self, dataclass_transform

import jax

from jaxprob.core.display import brief

# Fields of these types decide shapes and branches, so they cannot be traced.
_STATIC_TYPES = (int, bool, str, "int", "bool", "str")


def static(*, default: Any = dataclasses.MISSING, kw_only: bool = False) -> Any:
    """Declare a hashable field that belongs to the pytree's structure, not to its leaves."""
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"static": True})


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(static,))
class Pytree:
    """Subclasses become frozen dataclasses and register themselves with JAX.

    JAX rebuilds objects around tracers, `None` and placeholders, so unflattening bypasses
    `__init__`: conversion and validation run once, when the user builds the object.
    """

    _child_names: ClassVar[tuple[str, ...]] = ()
    _static_names: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, frozen=True, eq=False, repr=False, match_args=False)
        fields = cls._fields()
        cls._static_names = tuple(field.name for field in fields if _is_static(field))
        cls._child_names = tuple(field.name for field in fields if not _is_static(field))
        jax.tree_util.register_pytree_with_keys(
            cls, _flatten_with_keys, functools.partial(_unflatten, cls), _flatten
        )

    def __post_init__(self) -> None:
        """Convert and check the fields that `__init__` has just stored."""

    def replace(self, **changes: Any) -> Self:
        """A copy with some arguments changed, checked like a new object."""
        current = {field.name: vars(self)[field.name] for field in self._fields() if field.init}
        return type(self)(**current | changes)

    def __repr__(self) -> str:
        return self._brief()

    def _brief(self) -> str:
        """How it shows as a part of something else."""
        shown = (
            f"{field.name}={brief(vars(self)[field.name])}"
            for field in self._fields()
            if not field.name.startswith("_") and vars(self)[field.name] is not None
        )
        return f"{type(self).__name__}({', '.join(shown)})"

    @classmethod
    def _fields(cls) -> tuple[dataclasses.Field[Any], ...]:
        return dataclasses.fields(cls)  # type: ignore[arg-type]

    @classmethod
    def _unchecked(cls, **fields: Any) -> Self:
        """An instance from all of its fields, which must be converted and valid already."""
        self = object.__new__(cls)
        vars(self).update(fields)
        return self

    def _with(self, **changes: Any) -> Self:
        """`replace`, without conversion or checks."""
        return self._unchecked(**vars(self) | changes)


def _is_static(field: dataclasses.Field[Any]) -> bool:
    return field.metadata.get("static", not field.metadata and field.type in _STATIC_TYPES)


def _flatten(node: Pytree) -> tuple[list[Any], tuple[Any, ...]]:
    stored = vars(node)
    children = [stored[name] for name in node._child_names]
    return children, tuple(stored[name] for name in node._static_names)


def _flatten_with_keys(node: Pytree) -> tuple[list[Any], tuple[Any, ...]]:
    children, statics = _flatten(node)
    keys = map(jax.tree_util.GetAttrKey, node._child_names)
    return list(zip(keys, children, strict=True)), statics


def _unflatten(cls: type[Pytree], statics: tuple[Any, ...], children: Any) -> Pytree:
    names = cls._static_names + cls._child_names
    return cls._unchecked(**dict(zip(names, (*statics, *children), strict=True)))

"""Array parameters, shared by distributions, bijectors and constraints.

An object's batch shape is never stored. It is read from the leaves, whose leading axes are batch
axes, so it stays right whatever `vmap`, `scan` or `tree.map` does to them.
"""

import dataclasses
import inspect
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import Shape, broadcast_shapes, is_split, is_traced, to_device
from jaxprob.core.holding import Released, hold
from jaxprob.core.inputs import as_exact_count, as_floats, describe_first
from jaxprob.core.pytree import Pytree, static
from jaxprob.core.strictness import lenient

if TYPE_CHECKING:

    class Parameter:
        """Tells type checkers that a field accepts anything array-like, and reads as an array."""

        def __get__(self, instance: object, owner: type | None = None) -> Array: ...
        def __set__(self, instance: object, value: Any) -> None: ...

else:
    Parameter = Array


class Declaration(NamedTuple):
    constraint: Any
    event_ndim: int
    derive: Callable[..., Array] | None = None  # for one of several alternatives


def parameter(
    constraint: Any,
    *,
    event_ndim: int | None = None,
    default: Any = dataclasses.MISSING,
    kw_only: bool = False,
) -> Any:
    """Declare a float array field of a distribution or a bijector.

    Args:
        constraint: The set of valid values, or a function from the object to that set when it
            depends on other parameters.
        event_ndim: How many trailing axes make up one value, such as 1 for a vector. The axes
            before them are batch axes. By default, as many as the constraint has.
        default: The value when the argument is left out. With `None`, the field may be `None`.
        kw_only: Whether the argument must be given by name.

    >>> class Rayleigh(jp.Distribution):
    ...     scale: jax.Array = jp.parameter(jp.constraints.positive, default=1.0)
    >>> Rayleigh([1, 2]).batch_shape
    (2,)
    """
    ndim = getattr(constraint, "event_ndim", 0) if event_ndim is None else event_ndim
    metadata = {"parameter": Declaration(constraint, ndim)}
    return dataclasses.field(default=default, kw_only=kw_only, metadata=metadata)


def alternative(
    constraint: Any, derive: Callable[..., Array], *, default: None = None, kw_only: bool = True
) -> Any:
    """Declare one of several keyword arguments of which exactly one is given, such as `probs`.

    Only the given one is stored. Reading any of them calls `derive(given_name=given_value)`.
    """
    metadata = {"parameter": Declaration(constraint, constraint.event_ndim, derive)}
    return dataclasses.field(default=default, kw_only=kw_only, metadata=metadata)


def held() -> Any:
    """Declare a field that takes any pytree, as each undeclared field of a user's class does."""
    return dataclasses.field(metadata={"held": True})


class _Derived:
    """The attribute behind an `alternative`. It is computed on each access and never kept."""

    def __init__(self, name: str, derive: Callable[..., Array]) -> None:
        self.name, self.derive = name, lenient(derive)

    def __get__(self, instance: "Parametrised | None", owner: type | None = None) -> Any:
        return self if instance is None else self.derive(**instance._given())

    def __set__(self, instance: "Parametrised", value: Any) -> None:
        vars(instance)[self.name] = value


@dataclass_transform(
    eq_default=False, frozen_default=True, field_specifiers=(parameter, alternative, held, static)
)
class Parametrised(Pytree):
    """A pytree whose `parameter` fields are converted, aligned and validated when it is built.

    Fields may also hold other such objects, its parts, alone or in a tuple. A `held` field
    is stored as `holding.Held` if it has to be, and reads as it was given.
    """

    _declared: ClassVar[dict[str, Declaration]] = {}
    _alternatives: ClassVar[tuple[str, ...]] = ()
    _optional: ClassVar[tuple[str, ...]] = ()
    _held: ClassVar[tuple[str, ...]] = ()
    _may_be_scalar: ClassVar[tuple[str, ...]] = ()  # vector parameters that accept one number
    _never_fitted: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        fields = [field for field in cls._fields() if "parameter" in field.metadata]
        cls._optional = tuple(field.name for field in fields if field.default is None)
        cls._declared = {field.name: field.metadata["parameter"] for field in fields}
        derived = {name: d.derive for name, d in cls._declared.items() if d.derive is not None}
        cls._alternatives = tuple(derived)
        for name, derive in derived.items():
            setattr(cls, name, _Derived(name, derive))
        is_ours, own = cls.__module__.startswith("jaxprob."), inspect.get_annotations(cls)
        for field in cls._fields():
            is_free = field.name in cls._child_names and field.name not in cls._declared
            if is_free and field.name in own and ("held" in field.metadata or not is_ours):
                setattr(cls, field.name, Released(field.name, field.default))
        kinds = {name: inspect.getattr_static(cls, name, None) for name in cls._child_names}
        cls._held = tuple(name for name, kind in kinds.items() if isinstance(kind, Released))

    @lenient
    def __post_init__(self) -> None:
        owner = type(self).__name__
        if self._alternatives and len(self._given()) != 1:
            choices = ", ".join(f"{name}=" for name in self._alternatives)
            found = " and ".join(self._given()) or "none"
            raise ValueError(f"{owner} needs exactly one of {choices}, but was given {found}.")
        for name in self._held:
            vars(self)[name] = hold(vars(self)[name], f"{owner}'s {name}", _is_part)
        given = self._parameters()
        for name, array in as_floats(given, f"{owner}'s ").items():
            is_rounded = array.dtype.itemsize < 4 and self._is_count(name)
            vars(self)[name] = as_exact_count(given[name], name) if is_rounded else array
        self._check_structure()
        # With equal ranks, an axis that `vmap` adds to every leaf is the same axis for all.
        rank = len(self.batch_shape)
        self._check_values()
        aligned = self._map_parameters(lambda array, ndim: to_device(array, ndim=rank + ndim))
        vars(self).update(vars(aligned))

    @property
    def batch_shape(self) -> Shape:
        """The shape to which the parameters broadcast, without their event axes."""
        shapes = [array.shape[: max(array.ndim - ndim, 0)] for array, ndim in self._all_arrays()]
        try:
            return broadcast_shapes(*shapes)
        except ValueError:
            leaves = jax.tree.leaves_with_path(self)
            found = (f"{jax.tree_util.keystr(path)[1:]} {np.shape(x)}" for path, x in leaves)
            raise ValueError(
                f"{type(self).__name__}'s parameters must broadcast together, but their shapes"
                f" are: {', '.join(found)}."
            ) from None

    def replace(self, **changes: Any) -> Self:
        """A copy with some arguments changed, checked like a new object.

        >>> print(jp.Bernoulli(logits=2.0).replace(probs=0.25).mean())
        0.25
        """
        if changes.keys() & set(self._alternatives):
            changes = dict.fromkeys(self._alternatives) | changes
        return super().replace(**changes)

    def _is_count(self, name: str) -> bool:
        return name == "total_count" or getattr(
            self._declared[name].constraint, "is_discrete", False
        )

    def _event_ndim_of(self, name: str) -> int:
        return self._declared[name].event_ndim

    def _absorbed_axes(self) -> tuple[int, ...]:
        """For each part, how many of its last batch axes are not batch axes of this object."""
        return (0,) * len(self._parts())

    def _check_structure(self) -> None:
        """Refuse arguments that are wrong in type or shape, whatever their values."""
        for name, array in self._parameters().items():
            ndim = self._event_ndim_of(name)
            if array.ndim < ndim and name not in self._may_be_scalar:
                kind = {1: "a vector", 2: "a matrix"}.get(ndim, f"an array of {ndim} axes")
                raise ValueError(
                    f"{type(self).__name__}'s {name} must be {kind}, or a batch of them, but has"
                    f" shape {array.shape}."
                )

    def _check_values(self) -> None:
        """Refuse invalid parameters, as far as they are concrete."""
        for name, array, constraint in self._constrained():
            require_member(f"{type(self).__name__}'s {name}", array, constraint)

    @lenient
    def _is_valid(self) -> Array:
        """Which batch elements have valid parameters: what `_check_values` is for tracers."""
        fixed, valid = jax.lax.stop_gradient(self), jnp.asarray(True)
        for name, array, constraint in fixed._constrained():
            remaining = self._event_ndim_of(name) - constraint.event_ndim
            valid &= all_over_last(constraint.contains(array), remaining)
        for part, absorbed in zip(fixed._parts(), self._absorbed_axes(), strict=True):
            valid &= all_over_last(part._is_valid(), absorbed)
        return valid

    def _given(self) -> dict[str, Array]:
        """The alternative that was given, as it is stored."""
        stored = {name: vars(self)[name] for name in self._alternatives}
        return {name: value for name, value in stored.items() if value is not None}

    def _parameters(self) -> dict[str, Array]:
        names = (name for name in self._declared if name not in self._alternatives)
        stored = {name: vars(self)[name] for name in names}
        absent = {name for name in self._optional if stored.get(name) is None}
        return {name: x for name, x in stored.items() if name not in absent} | self._given()

    def _constrained(self) -> Iterator[tuple[str, Array, Any]]:
        for name, array in self._parameters().items():
            constraint = self._declared[name].constraint
            if constraint is not None:
                yield name, array, constraint(self) if callable(constraint) else constraint

    def _other_fields(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in self._child_names if name not in self._declared}

    def _parts(self) -> list["Parametrised"]:
        nodes = jax.tree.leaves(list(self._other_fields().values()), is_leaf=_is_part)
        return [node for node in nodes if _is_part(node)]

    def _map_parameters(self, f: Callable[[Array, int], Array], absorbed: int = 0) -> Self:
        """Apply `f(array, number of its axes that are not batch axes)`, in the parts too."""
        changes: dict[str, Any] = {
            name: f(array, self._event_ndim_of(name) + absorbed)
            for name, array in self._parameters().items()
        }
        absorbed_by_part = iter(self._absorbed_axes())

        def map_part(node: Any) -> Any:
            if not _is_part(node):
                return node
            return node._map_parameters(f, absorbed + next(absorbed_by_part))

        for name, value in self._other_fields().items():
            changes[name] = jax.tree.map(map_part, value, is_leaf=_is_part)
        return self._with(**changes)

    def _all_arrays(self, absorbed: int = 0) -> Iterator[tuple[Array, int]]:
        """The pairs that `_map_parameters` visits."""
        for name, array in self._parameters().items():
            yield array, self._event_ndim_of(name) + absorbed
        for part, more in zip(self._parts(), self._absorbed_axes(), strict=True):
            yield from part._all_arrays(absorbed + more)


def require_member(
    what: str, array: Any, constraint: Any, why: str = "", allow_gaps: bool = False
) -> None:
    """Refuse an array that is not in the set, if both are concrete."""
    if is_traced(array, constraint):
        return
    xp = jnp if any(map(is_split, jax.tree.leaves((array, constraint)))) else np
    with jax.ensure_compile_time_eval():
        array, constraint = jax.tree.map(xp.asarray, (array, constraint))
        outside = ~xp.asarray(constraint.contains(array))
        if allow_gaps:
            outside &= all_over_last(~xp.isnan(array), constraint.event_ndim)
        if outside.any():
            found = describe_first(array, outside, constraint.event_ndim)
            raise ValueError(f"{what} must be {constraint}{why}, but is {found}.")


def _is_part(node: Any) -> bool:
    return isinstance(node, Parametrised)


def all_over_last(flags: Any, ndim: int) -> Any:
    """Reduce by `all` over the last `ndim` axes, or over as many as there are."""
    ndim = min(ndim, flags.ndim)
    return flags.all(axis=tuple(range(-ndim, 0))) if ndim > 0 else flags


def any_over_last(flags: Any, ndim: int) -> Any:
    return ~all_over_last(~flags, ndim)


def sum_over_last(terms: Array, ndim: int) -> Array:
    return terms.sum(axis=tuple(range(-ndim, 0))) if ndim > 0 else terms

"""Bijectors made of other bijectors."""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.bijectors._bijector import Bijector
from jaxprob.constraints import Constraint
from jaxprob.constraints._image import image
from jaxprob.core.arrays import Shape
from jaxprob.core.parameters import sum_over_last


def require_bijector(value: Any, name: str) -> None:
    if not isinstance(value, Bijector):
        raise TypeError(f"{name} must be a bijector, such as jp.bijectors.Exp(), but is {value!r}.")


class Inverse(Bijector):
    """A bijector run backwards.

    >>> print(jp.bijectors.Inverse(jp.bijectors.Exp()).forward(1.0))
    0.0
    """

    bijector: Bijector

    @property
    def domain(self) -> Constraint:
        return self.bijector.codomain

    @property
    def codomain(self) -> Constraint:
        return self.bijector.domain

    @property
    def event_ndim(self) -> int:
        return self._event_ndims[0]

    def forward_and_log_det(self, x: Any) -> tuple[Array, Array]:
        return self.bijector.inverse_and_log_det(x)

    def inverse_and_log_det(self, y: Any) -> tuple[Array, Array]:
        return self.bijector.forward_and_log_det(y)

    @property
    def _event_ndims(self) -> tuple[int, int]:
        before, after = self.bijector._event_ndims
        return after, before

    @property
    def _is_affine(self) -> bool:
        return self.bijector._is_affine

    def _forward_shape(self, shape: Shape) -> Shape:
        return self.bijector._inverse_shape(shape)

    def _inverse_shape(self, shape: Shape) -> Shape:
        return self.bijector._forward_shape(shape)

    def _check_structure(self) -> None:
        require_bijector(self.bijector, "Inverse's bijector")


class Chain(Bijector):
    """Bijectors applied one after another, from the first to the last.

    >>> print(jp.bijectors.Chain([jp.bijectors.Exp(), jp.bijectors.Affine(2, 3)]).forward(0.0))
    5.0
    """

    bijectors: Sequence[Bijector]

    def __post_init__(self) -> None:
        if not isinstance(self.bijectors, Sequence):
            raise TypeError(f"Chain's bijectors must be a list, but is {self.bijectors!r}.")
        vars(self)["bijectors"] = tuple(self.bijectors)
        super().__post_init__()

    @property
    def domain(self) -> Constraint:
        return self._reversed().codomain

    @property
    def codomain(self) -> Constraint:
        return functools.reduce(image, self.bijectors, constraints.real)

    @property
    def event_ndim(self) -> int:
        needed, gained = 0, 0
        for before, after in (step._event_ndims for step in self.bijectors):
            needed, gained = max(needed, before - gained), gained + after - before
        return needed

    def forward_and_log_det(self, x: Any) -> tuple[Array, Array]:
        total = jnp.zeros_like(x, shape=x.shape[: x.ndim - self.event_ndim])
        for step, absorbed in zip(self.bijectors, self._absorbed_axes(), strict=True):
            x, log_det = step.forward_and_log_det(x)
            total += sum_over_last(log_det, absorbed)
        return x, total

    def inverse_and_log_det(self, y: Any) -> tuple[Array, Array]:
        return self._reversed().forward_and_log_det(y)

    def _reversed(self) -> "Chain":
        steps = (Inverse._unchecked(bijector=step) for step in reversed(self.bijectors))
        return Chain._unchecked(bijectors=tuple(steps))

    @property
    def _event_ndims(self) -> tuple[int, int]:
        gained = sum(after - before for before, after in (b._event_ndims for b in self.bijectors))
        return self.event_ndim, self.event_ndim + gained

    @property
    def _is_affine(self) -> bool:
        return all(step._is_affine for step in self.bijectors)

    def _absorbed_axes(self) -> tuple[int, ...]:
        ndim, absorbed = self.event_ndim, []
        for before, after in (step._event_ndims for step in self.bijectors):
            absorbed.append(ndim - before)
            ndim += after - before
        return tuple(absorbed)

    def _forward_shape(self, shape: Shape) -> Shape:
        for step in self.bijectors:
            shape = step._forward_shape(shape)
        return shape

    def _inverse_shape(self, shape: Shape) -> Shape:
        return self._reversed()._forward_shape(shape)

    def _check_structure(self) -> None:
        for step in self.bijectors:
            require_bijector(step, "Each of Chain's bijectors")

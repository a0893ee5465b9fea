"""The base class of bijectors."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.constraints import Constraint
from jaxprob.core.arrays import Shape
from jaxprob.core.inputs import as_float
from jaxprob.core.parameters import Parametrised
from jaxprob.core.strictness import lenient_inside


class Bijector(Parametrised):
    """A smooth one-to-one map y = f(x) from `domain` onto `codomain`.

    A log determinant is log |det df/dx|, one value for each event: it has the argument's shape,
    broadcast with the bijector's parameters, without the domain's `event_ndim` last axes.

    A bijector of your own defines `forward_and_log_det` and `inverse`, and its domain and codomain
    unless they are the real numbers. One that acts on vectors or matrices sets `event_ndim`.

    >>> class Sinh(jp.bijectors.Bijector):
    ...     def forward_and_log_det(self, x):
    ...         return jnp.sinh(x), jnp.log(jnp.cosh(x))
    ...     def inverse(self, y):
    ...         return jnp.arcsinh(y)
    >>> print(f"{jp.Transformed(jp.Normal(0, 1), Sinh()).log_prob(0.0):.4f}")
    -0.9189
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name in "forward", "inverse", "forward_and_log_det", "inverse_and_log_det":
            if name in vars(cls):
                setattr(cls, name, _guard(vars(cls)[name], forward=name.startswith("forward")))

    @property
    def domain(self) -> Constraint:
        return constraints.real

    @property
    def codomain(self) -> Constraint:
        return constraints.real

    @property
    def event_ndim(self) -> int:
        """How many trailing axes of x the map acts on jointly."""
        return self.domain.event_ndim

    def forward(self, x: Any) -> Array:
        """f(x)."""
        return self.forward_and_log_det(x)[0]

    def inverse(self, y: Any) -> Array:
        """The x with f(x) = y."""
        if type(self).inverse_and_log_det is Bijector.inverse_and_log_det:
            raise NotImplementedError(f"{type(self).__name__} defines no inverse(y).")
        return self.inverse_and_log_det(y)[0]

    def forward_and_log_det(self, x: Any) -> tuple[Array, Array]:
        """f(x), and log |det df/dx|."""
        raise NotImplementedError(f"{type(self).__name__} defines no forward_and_log_det(x).")

    def inverse_and_log_det(self, y: Any) -> tuple[Array, Array]:
        """The x with f(x) = y, and log |det dx/dy|."""
        x = self.inverse(y)
        return x, -self.forward_and_log_det(x)[1]

    @property
    def _event_ndims(self) -> tuple[int, int]:
        """How many axes make up one x, and one y."""
        before = self.event_ndim
        return before, self.codomain.event_ndim or before

    @property
    def _is_affine(self) -> bool:
        """Whether each element of y is one element of x, scaled and shifted."""
        return False

    def _forward_shape(self, shape: Shape) -> Shape:
        """The shape of f(x), leaving aside any broadcasting with parameters."""
        return shape

    def _inverse_shape(self, shape: Shape) -> Shape:
        return shape


def _guard(formula: Callable[[Any, Array], Any], forward: bool) -> Callable[[Any, Any], Any]:
    """Convert the argument, and repeat a log determinant that is constant for every event."""

    @functools.wraps(formula)
    @lenient_inside
    def method(self: Bijector, x: Any) -> Any:
        name = type(self).__name__
        result = formula(self, as_float(x, f"{name}'s argument"))
        if not isinstance(result, tuple):
            return result
        y, log_det = result
        shape = y.shape[: y.ndim - self._event_ndims[forward]]
        if jnp.ndim(log_det) > len(shape):
            raise ValueError(
                f"{name}'s log determinant must have one value for each event, of shape {shape},"
                f" but has shape {jnp.shape(log_det)}. Is its event_ndim right?"
            )
        return y, jnp.broadcast_to(jnp.asarray(log_det, y.dtype), shape)

    return method

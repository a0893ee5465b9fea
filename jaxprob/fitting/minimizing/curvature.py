"""The Hessian of a loss that need have no more than a reverse-mode gradient."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.core.arrays import AnyArray
from jaxprob.core.host import array_module

Loss = Callable[[Array], Array]

_REFINEMENTS = 3  # of the steps of finite differences


class Curvature(NamedTuple):
    gradient: AnyArray
    hessian: AnyArray

    def finite(self) -> "Curvature":
        xp = array_module(self)
        return Curvature(*(xp.where(xp.isfinite(part), part, 0) for part in self))

    @property
    def scales(self) -> AnyArray:
        """For each coordinate, a step that changes the loss by about 1."""
        xp = array_module(self)
        diagonal = xp.diag(self.hessian)
        # Where the loss is straight, as beside a kink, its slope gives the scale.
        size = xp.where(diagonal == 0, xp.abs(self.gradient), xp.abs(diagonal) ** 0.5)
        return 1 / xp.where(size > 0, size, 1)


def curvature_of(loss: Loss, x: Array) -> Curvature:
    try:  # under `jit`, so that a failure leaves nothing behind in the trace
        return jax.jit(lambda x: _by_autodiff(loss, x))(x)
    except Exception:
        # An ODE's adjoint or a callback has no second derivative, and each says so in its own way.
        # If there is no gradient either, the error comes again.
        return _by_differences(loss, x)


def _by_autodiff(loss: Loss, x: Array) -> Curvature:
    """In reverse mode twice, which a `custom_vjp` allows, and one row at a time."""
    gradient, times_hessian = jax.vjp(jax.grad(loss), x)
    (hessian,) = jax.lax.map(times_hessian, jnp.eye(x.size, dtype=x.dtype))
    return Curvature(gradient, (hessian + hessian.T) / 2)


def _by_differences(loss: Loss, x: Array) -> Curvature:
    """Central differences of the gradient, whose steps shrink to suit the curvature they find."""
    eps, size = float(jnp.finfo(x.dtype).eps), x.size
    longest, shortest = eps**0.25 * (1 + jnp.abs(x)), 64 * eps * jnp.abs(x)

    def differ(steps: Array, _: None) -> tuple[Array, Curvature]:
        moves = jnp.diag((x + steps) - x)  # as they are after rounding
        points = x + jnp.concatenate([moves, -moves, jnp.zeros_like(moves[:1])])
        gradients = jax.lax.map(jax.grad(loss), points)
        hessian = (gradients[:size] - gradients[size:-1]) / (2 * jnp.diag(moves)[:, None])
        suited = eps**0.25 * jnp.abs(jnp.diag(hessian)) ** -0.5
        suited = jnp.where(jnp.isfinite(jnp.diag(hessian)), suited, steps / 100)
        found = Curvature(gradients[-1], (hessian + hessian.T) / 2)
        return jnp.clip(suited, shortest, longest), found

    _, every = jax.lax.scan(differ, longest, length=_REFINEMENTS)
    return Curvature(every.gradient[-1], every.hessian[-1])

"""The logistic function, with derivatives that keep their relative accuracy in both tails.

JAX differentiates sigmoid(x) as s * (1 - s), which is exactly 0 once s rounds to 1.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


@jax.custom_jvp
def sigmoid(x: Array) -> Array:
    return jax.nn.sigmoid(x)


@sigmoid.defjvp
def _sigmoid_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    result = sigmoid(x)
    return result, result * sigmoid(-x) * dx


@jax.custom_jvp
def log_sigmoid(x: Array) -> Array:
    return jnp.minimum(x, 0) - jnp.log1p(jnp.exp(-jnp.abs(x)))


@log_sigmoid.defjvp
def _log_sigmoid_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    return log_sigmoid(x), sigmoid(-x) * dx


def log_sigmoid_slope(x: Array) -> Array:
    """log sigmoid'(x)."""
    return log_sigmoid(x) + log_sigmoid(-x)

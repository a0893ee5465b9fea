"""How a sampler reaches the sphere, onto which no smooth map is one-to-one."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob.bijectors._bijector import Bijector
from jaxprob.constraints._vectors import sphere
from jaxprob.special.logs import LOG_SQRT_2PI

_SPREAD = 0.25  # of the log length: wide enough for long steps, and clear of the origin


class OntoSphere(Bijector):
    """x / |x|. The length is a spare, log-normal unknown, whose density joins the log determinant.

    So a density on the sphere becomes one on the whole space, with the same integral and no seam.
    """

    event_ndim = 1
    codomain = sphere

    def forward_and_log_det(self, x: Any) -> tuple[Array, Array]:
        # The origin is a usual start, and has no direction of its own.
        is_origin = (x == 0).all(-1, keepdims=True)
        x = jnp.where(is_origin, x + x.shape[-1] ** -0.5, x)
        length = jnp.linalg.norm(x, axis=-1, keepdims=True)
        log_length = jnp.log(length[..., 0])
        log_density = -((log_length / _SPREAD) ** 2) / 2 - math.log(_SPREAD) - LOG_SQRT_2PI
        return x / length, log_density - x.shape[-1] * log_length

    def inverse(self, y: Any) -> Array:
        return y

    def inverse_and_log_det(self, y: Any) -> tuple[Array, Array]:
        raise NotImplementedError(
            "Many vectors have one direction, so a density over them gives none on the sphere by a"
            " change of variables. Use jp.ProjectedNormal."
        )

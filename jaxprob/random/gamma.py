"""Gamma variates of rate 1, with implicit gradients, in a form that never underflows."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.core.arrays import Shape
from jaxprob.core.derivatives import custom_jvp
from jaxprob.random.bits import Source
from jaxprob.random.rejection import first_accepted
from jaxprob.special.gamma_slope import log_quantile_slope
from jaxprob.special.quotients import log1p_remainder
from jaxprob.special.sums import shift_to_zero, sum_last

_BOOST_SLOT = 3  # the proposals take those before it


class Gammas(NamedTuple):
    """The variates body * exp(shrink). The body keeps the digits, and the exponent the range."""

    body: Array
    shrink: Array

    def log(self) -> Array:
        return jnp.log(self.body) + self.shrink

    def over(self, rate: Any) -> Array:
        """The variates divided by a rate, which may bring an underflowed one back."""
        tiny = self.shrink < -40
        factor = jnp.exp(jnp.where(tiny, self.shrink - jnp.log(rate), self.shrink))
        return self.body * factor / jnp.where(tiny, 1, rate)

    def to_the_power(self, power: float, unit: Any) -> Array:
        """(variate / unit)^power."""
        return jnp.exp(power * (jnp.log(self.body / unit) + self.shrink))

    def shares(self) -> tuple[Array, Array]:
        """Each as a share of the sum over the last axis, and its logarithm."""
        shrink = shift_to_zero(self.shrink)
        weights = self.body * jnp.exp(shrink)
        total = sum_last(weights)[..., None]
        return weights / total, jnp.log(self.body / total) + shrink


def gamma(key: Array, concentration: Array, shape: Shape) -> Gammas:
    """Below a = 1, it is a Gamma(a + 1) variate times U^(1 / a)."""
    a = jax.lax.stop_gradient(concentration)
    body = first_accepted(_propose, key, shape, a.dtype, a)

    def boosts() -> Array:
        u = Source.of(key, shape, a).uniform(_BOOST_SLOT, a.dtype)
        return jnp.maximum(jnp.log(u) / a, jnp.finfo(a.dtype).min / 4) * (a < 1)

    shrink = jax.lax.cond((a < 1).any(), boosts, lambda: jnp.zeros_like(body))
    return Gammas(_reparameterize(concentration, body, shrink), shrink)


def beta_logit(key: Array, a: Array, b: Array, shape: Shape) -> Array:
    """log(X / (1 - X)) for a Beta(a, b) variate X."""
    a, b = (jnp.array(x, ndmin=len(shape)) for x in jnp.broadcast_arrays(a, b))
    body, shrink = gamma(key, jnp.stack([a, b], -1), (*shape, 2))
    return jnp.log(body[..., 0] / body[..., 1]) + (shrink[..., 0] - shrink[..., 1])


def _propose(source: Source, a: Array) -> tuple[Array, Array]:
    """Marsaglia and Tsang's (2000) cube of a normal, which is accepted at least 95% of the time."""
    d = jnp.where(a < 1, a + 1, a) - 1 / 3
    t = source.normal(0, a.dtype) * (jax.lax.rsqrt(d) / 3)
    # Their bound, without the terms that cancel.
    rejected = (t <= -1) | (jnp.log(source.uniform(2, a.dtype)) > d * (3 * log1p_remainder(t, 3)))
    return jnp.where(t < -0.5, d * (1 + t) ** 3, d + d * (t * (3 + t * (3 + t)))), rejected


@custom_jvp
def _reparameterize(a: Array, body: Array, shrink: Array) -> Array:
    """The body, with the slope that holds the variate's cdf fixed as `a` changes."""
    return body


@functools.partial(_reparameterize.defjvp, symbolic_zeros=True)
def _reparameterize_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    body = _reparameterize(*primals)
    a, variate = primals[0], Gammas(body, primals[2])
    return body, body * log_quantile_slope(a, variate.over(1), variate.log()) * tangents[0]

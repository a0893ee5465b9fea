"""Variates on top of `jax.random`, in log space wherever a draw could underflow."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob._arrays import DType, Shape
from jaxprob.special.double_logs import log_inverse_cloglog


def log_gamma(key: Array, concentration: Array, shape: Shape) -> Array:
    """The logarithm of a Gamma(concentration, 1) variate.

    Gamma(a) = Gamma(a + 1) * U^(1/a), in which neither factor's logarithm nor its derivative
    underflows however small a is.
    """
    gamma_key, boost_key = jax.random.split(key)
    boosted = jax.random.gamma(gamma_key, concentration + 1, shape, concentration.dtype)
    return (
        jnp.log(boosted) - jax.random.exponential(boost_key, shape, boosted.dtype) / concentration
    )


def log_gamma_pair(key: Array, a: Array, b: Array, shape: Shape) -> Array:
    """Two of them on a last axis. Their difference is the logit of a Beta(a, b) variate."""
    return log_gamma(key, jnp.stack(jnp.broadcast_arrays(a, b), -1), (*shape, 2))


def bernoulli(key: Array, heads: Array, tails: Array, shape: Shape) -> Array:
    """True with probability `heads`. It draws the rarer outcome, whose probability is accurate."""
    rare = jax.random.bernoulli(key, jnp.minimum(heads, tails), shape, mode="high")
    return rare == (heads < tails)


def categorical(key: Array, logits: Array, shape: Shape) -> Array:
    return jax.random.categorical(key, logits, shape=shape, mode="high")


def binomial(key: Array, count: Array, heads: Array, tails: Array, shape: Shape) -> Array:
    """It counts the rarer outcome, whose probability is accurate."""
    count, heads, tails = jax.lax.stop_gradient((count, heads, tails))
    rare = jax.random.binomial(key, count, jnp.minimum(heads, tails), shape, count.dtype)
    return jnp.where(heads < tails, rare.astype(int), count.astype(int) - rare.astype(int))


def multinomial(key: Array, count: Array, probs: Array, shape: Shape) -> Array:
    """Each class takes a binomial share of what the earlier ones have left."""
    later = jnp.cumsum(jnp.pad(probs[..., :0:-1], [(0, 0)] * (probs.ndim - 1) + [(1, 0)]), -1)

    def take(left: Array, inputs: tuple[Array, ...]) -> tuple[Array, Array]:
        key, own, rest = inputs
        total = jnp.where(own + rest == 0, 1, own + rest)
        taken = binomial(key, left.astype(probs.dtype), own / total, rest / total, shape)
        return left - taken, taken

    by_class = (jnp.moveaxis(x, -1, 0) for x in (probs, later[..., ::-1]))
    keys, start = jax.random.split(key, probs.shape[-1]), jnp.broadcast_to(count.astype(int), shape)
    return jnp.moveaxis(jax.lax.scan(take, start, (keys, *by_class))[1], 0, -1)


def log_exponential(key: Array, shape: Shape, dtype: DType) -> Array:
    """The logarithm of an Exponential(1) variate, resolved far into both tails."""
    return -jax.random.gumbel(key, shape, dtype, mode="high")


def log_tail_area(key: Array, shape: Shape, dtype: DType) -> tuple[Array, Array]:
    """A uniform variate u, as log u and log(1 - u), neither of which loses the digits near 1."""
    x = log_exponential(key, shape, dtype)
    return log_inverse_cloglog(x), -jnp.exp(x)

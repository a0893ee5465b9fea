"""Variates on top of `jax.random`, in log space wherever a draw could underflow."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob._arrays import Shape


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


def bernoulli(key: Array, heads: Array, tails: Array, shape: Shape) -> Array:
    """True with probability `heads`. It draws the rarer outcome, whose probability is accurate."""
    rare = jax.random.bernoulli(key, jnp.minimum(heads, tails), shape, mode="high")
    return rare == (heads < tails)


def categorical(key: Array, logits: Array, shape: Shape) -> Array:
    return jax.random.categorical(key, logits, shape=shape, mode="high")

"""Unbiased estimates, for the pairs that have no rule."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.distributions import atoms
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.surrogates import draw_batch, weighted_mean


def by_sampling(
    p: Distribution, q: Distribution, key: Array, count: int, with_own_density: bool
) -> Array:
    """The mean of log p(x) - log q(x), or of -log q(x) alone. Its derivatives are unbiased too."""
    ours, theirs = p.support, q.support
    if (ours.is_discrete, ours._has_volume) != (theirs.is_discrete, theirs._has_volume):
        raise ValueError(
            f"The densities of p and q cannot be compared, since a draw of {type(p).__name__} is"
            f" {ours}, and one of {type(q).__name__} is {theirs}. Make both discrete, or both"
            " continuous in the same space."
        )

    def one(key: Array) -> tuple[Array, Array]:
        if p.reparameterized and with_own_density:
            (x, own), scored = p.sample_and_log_prob(key), jnp.zeros((), p._dtype)
        else:
            x, scored = draw_batch(p, key, "auto")
            own = p.log_prob(x) if with_own_density else jnp.zeros((), p._dtype)
        value = own - q.log_prob(x)
        if p._has_atoms and not ours.is_discrete:  # a density gives a point no mass
            value = jnp.where(atoms.count_atoms(p, x) > atoms.count_atoms(q, x), jnp.inf, value)
        return value, jnp.broadcast_to(scored, value.shape)

    return weighted_mean(*jax.vmap(one)(jax.random.split(key, count)))

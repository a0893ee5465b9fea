"""A guide fitted in learned coordinates, as a distribution over the target's own vector."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.core.arrays import Shape
from jaxprob.core.inputs import as_float, as_key, as_shape
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.multivariate.multivariate_normal import MultivariateNormal
from jaxprob.random import variates
from jaxprob.targets.bound import BoundDensity
from jaxprob.targets.whitening import SkewedGaussian, standard_log_prob
from jaxprob.tracing.staging import call_traced

_NUM_DRAWS = 4000  # from which its moments are estimated


class InCoordinates(Distribution, guarded=False):
    """`base` is over the coordinates u. Effects that were integrated out are exact given those."""

    base: Any
    density: BoundDensity

    support = constraints.real
    reparameterized = True

    @property
    def batch_shape(self) -> Shape:
        return ()

    @property
    def event_shape(self) -> Shape:
        return (self.density.target.size,)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return self.sample_and_log_prob(key, shape)[0]

    def sample_and_log_prob(self, key: Any, shape: Any = ()) -> tuple[Array, Array]:
        key, shape, density = as_key(key), as_shape(shape), self.density
        u, log_prob = self.base.sample_and_log_prob(key, shape)
        noise = variates.normal(
            jax.random.fold_in(key, 2), (*shape, density.num_integrated), u.dtype
        )
        whole = jnp.concatenate([u, noise], -1)
        position, log_det = density.over_draws(lambda x: density.view(x)[:2], whole)
        return position, log_prob + standard_log_prob(noise) - log_det

    def log_prob(self, x: Any) -> Array:
        def at(position: Array) -> Array:
            whole = self.density.locate(position)
            u, noise = jnp.split(whole, [self.density.density.size])
            own = self.base.log_prob(u) + standard_log_prob(noise)
            return own - self.density.view(whole).log_det

        return self.density.over_draws(at, as_float(x, "The value"))

    def mean(self) -> Array:
        return self._draws().mean(0)

    def variance(self) -> Array:
        return self._draws().var(0)

    def _draws(self) -> Array:
        return call_traced(lambda own: own.sample(jax.random.key(0), (_NUM_DRAWS,)), self)


def whitening_of(guide: Any) -> SkewedGaussian:
    """Exactly, for a Gaussian or a skewed one. Of any other guide it keeps two moments."""
    if isinstance(guide, SkewedGaussian):
        return guide
    if isinstance(guide, MultivariateNormal):
        return SkewedGaussian.of_root(guide.mean(), guide.scale_tril)
    try:
        return SkewedGaussian.of_root(guide.mean(), guide.stddev())
    except NotImplementedError:
        draws = guide.sample(jax.random.key(0), (_NUM_DRAWS,))
        return SkewedGaussian.of_root(draws.mean(0), draws.std(0))

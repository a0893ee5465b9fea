"""The Dirichlet-multinomial distribution."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob._arrays import Shape
from jaxprob._parameters import Parameter, parameter
from jaxprob.constraints._discrete import Counts
from jaxprob.distributions.distribution import Distribution
from jaxprob.random import variates
from jaxprob.special.kernels import log_dirichlet_kernel, log_multinomial


class DirichletMultinomial(Distribution):
    """Multinomial counts whose probabilities are Dirichlet(concentration).

    `concentration` has the shape `(..., classes)`. The rest of that shape broadcasts with
    `total_count` to the batch shape.

    >>> print(f"{jnp.exp(jp.DirichletMultinomial([1, 1], total_count=3).log_prob([1, 2])):.2f}")
    0.25
    """

    concentration: Parameter = parameter(constraints.positive, event_ndim=1)
    total_count: Parameter = parameter(constraints.nonnegative_integer, default=1)

    @property
    def support(self) -> constraints.Constraint:
        return Counts._unchecked(total=self.total_count)

    @property
    def event_shape(self) -> Shape:
        return self.concentration.shape[-1:]

    def log_prob(self, x: Any) -> Array:
        """By Bayes' rule it is likelihood * prior / posterior at any shares: take likely ones."""
        k, a = jax.lax.stop_gradient(x), self.concentration
        p = jax.lax.stop_gradient((a + k) / (a + k).sum(-1, keepdims=True))
        update = log_dirichlet_kernel(a, p, jnp.log(p)) - log_dirichlet_kernel(a + k, p, jnp.log(p))
        return log_multinomial(k, p, jnp.log(p)) + update

    def sample(self, key: Any, shape: Any = ()) -> Array:
        share_key, count_key = jax.random.split(key)
        logs = variates.log_gamma(share_key, self.concentration, self._draw_shape(shape))
        return variates.multinomial(
            count_key, self.total_count, jax.nn.softmax(logs), logs.shape[:-1]
        )

    def mean(self) -> Array:
        return self.total_count[..., None] * self.concentration / self._total

    def variance(self) -> Array:
        spread = (self.total_count[..., None] + self._total) / (1 + self._total)
        return self.mean() * (1 - self.concentration / self._total) * spread

    @property
    def _total(self) -> Array:
        return self.concentration.sum(-1, keepdims=True)

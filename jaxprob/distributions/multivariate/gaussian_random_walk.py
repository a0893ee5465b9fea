"""A random walk with normal steps."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.core.arrays import Shape
from jaxprob.core.inputs import as_count
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.continuous.normal import Normal
from jaxprob.distributions.distribution import Distribution
from jaxprob.random import variates


class GaussianRandomWalk(Distribution):
    """The running sum of `num_steps` independent Normal(0, scale) steps.

    The batch shape is that of `scale`, and the event shape is `(num_steps,)`.

    >>> print(jp.GaussianRandomWalk(scale=2, num_steps=3).variance())
    [ 4.  8. 12.]
    """

    scale: Parameter = parameter(constraints.positive, default=1.0)
    num_steps: int = 1
    support = constraints.real

    _is_symmetric = True

    @property
    def event_shape(self) -> Shape:
        return (self.num_steps,)

    def log_prob(self, x: Any) -> Array:
        return Normal(0, self.scale[..., None]).log_prob(jnp.diff(x, prepend=0)).sum(-1)

    def marginal_log_prob(self, x: Any, observed: Any) -> Array:
        """Each observed value is one longer step from the last observed one, or from the start."""
        x, observed = jnp.broadcast_arrays(x, observed)
        times, before = jnp.arange(1, self.num_steps + 1), [(0, 0)] * (x.ndim - 1) + [(1, 0)]
        last = jax.lax.cummax(jnp.pad(jnp.where(observed, times, 0), before)[..., :-1], x.ndim - 1)
        scales = self.scale[..., None] * jnp.sqrt((times - last).astype(x.dtype))
        step = Normal(jnp.take_along_axis(jnp.pad(x, before), last, -1), scales)
        return step.marginal_log_prob(x, observed).sum(-1)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        white = variates.normal(key, self._draw_shape(shape), self._dtype)
        return self.scale[..., None] * jnp.cumsum(white, -1)

    def mean(self) -> Array:
        return jnp.zeros((), self._dtype)

    def variance(self) -> Array:
        return self.scale[..., None] ** 2 * jnp.arange(1, self.num_steps + 1)

    def mode(self) -> Array:
        return self.mean()

    def entropy(self) -> Array:
        return self.num_steps * Normal(0, self.scale).entropy()

    def _check_structure(self) -> None:
        as_count(self.num_steps, "GaussianRandomWalk's num_steps")

"""What the two extreme-value families share."""

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.distributions.continuous.by_hazard import ByHazard
from jaxprob.special.quotients import expm1_over, log1p_over


class WithTailIndex(ByHazard):
    """A family in which y = log(1 + c z) / c is standard, for z = (x - loc) / scale.

    c is the concentration. Everything is smooth through c = 0, where y = z.
    """

    loc: Parameter = parameter(constraints.real, default=0.0)
    scale: Parameter = parameter(constraints.positive, default=1.0)
    concentration: Parameter = parameter(constraints.real, default=0.0)

    def _standardize(self, x: Array) -> Array:
        z = (x - self.loc) / self.scale
        inside = jnp.maximum(self.concentration * z, jnp.finfo(z.dtype).epsneg - 1)
        return z * log1p_over(inside)

    def _restore(self, y: Array) -> Array:
        c = self.concentration
        is_far = c * y < -1  # where the slope is tiny, and the product rule would lose it
        far = (jnp.exp(jnp.where(is_far, c * y, 0)) - 1) / jnp.where(is_far, c, 1)
        return self.loc + self.scale * jnp.where(is_far, far, y * expm1_over(c * y))

    def _end(self, sign: int) -> Array:
        """Where 1 + c z = 0: the lower end if c > 0, and the upper if c < 0."""
        exists = sign * self.concentration < 0
        end = self.loc - self.scale / jnp.where(exists, self.concentration, 1)
        return jnp.where(exists, end, sign * jnp.inf)

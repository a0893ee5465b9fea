"""The image of a set under a bijector."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.constraints._constraint import Constraint
from jaxprob.constraints._intervals import real
from jaxprob.core.parameters import all_over_last
from jaxprob.core.strictness import lenient

if TYPE_CHECKING:
    from jaxprob.bijectors import Bijector


def image(source: Constraint, through: "Bijector") -> Constraint:
    """Where `through` sends `source`, which must lie within its domain."""
    if source._is_same_as(real) or source._is_same_as(through.domain):
        return through.codomain
    return _Image._unchecked(source=source, through=through)


class _Image(Constraint):
    source: Constraint
    through: "Bijector"

    @property
    def event_ndim(self) -> int:
        before, after = self.through._event_ndims
        return max(self.source.event_ndim, before) + after - before

    @property
    def _has_volume(self) -> bool:
        return self.through.codomain._has_volume

    @lenient
    def contains(self, x: Any) -> Array:
        codomain, before = self.through.codomain, self.through._event_ndims[0]
        reached = all_over_last(codomain.contains(x), self.event_ndim - codomain.event_ndim)
        in_source = self.source.contains(self.through.inverse(x))
        return reached & all_over_last(in_source, before - self.source.event_ndim)

    def bijector(self) -> "Bijector":
        from jaxprob.bijectors import Chain

        return Chain([self.source.bijector(), self.through])

    def __str__(self) -> str:
        return f"the {type(self.through).__name__} of a value that is {self.source}"

    def _some_member(self, like: Array) -> Array:
        shape = self.through._inverse_shape(like.shape[like.ndim - self.event_ndim :])
        member = self.source._some_member(jnp.zeros(shape, like.dtype))
        return self.through.forward(member + jnp.zeros(shape, like.dtype))

    @lenient
    def _bounds(self) -> tuple[Any, Any]:
        if self.event_ndim > 0:
            return -np.inf, np.inf
        ends = [self._send_bound(jnp.asarray(1.0 * bound)) for bound in self.source._bounds()]
        return jnp.minimum(*ends), jnp.maximum(*ends)

    def _send_bound(self, bound: Array) -> Array:
        """`forward(bound)`, differentiable wherever it is finite and comes from a finite bound."""
        limit = jax.lax.stop_gradient(self.through).forward(jax.lax.stop_gradient(bound))
        regular = jnp.isfinite(bound) & jnp.isfinite(limit)
        inner = jnp.where(regular, bound, self.source._some_member(limit))
        return jnp.where(regular, self.through.forward(inner), limit)

    def _keep_inside(self, x: Array) -> Array:
        return super()._keep_inside(self.through.codomain._keep_inside(x))

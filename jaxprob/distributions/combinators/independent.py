"""Batch axes read as event axes."""

from typing import Any

from jax import Array

from jaxprob import constraints
from jaxprob.core.arrays import Shape
from jaxprob.core.inputs import as_count
from jaxprob.core.parameters import all_over_last, sum_over_last
from jaxprob.distributions.distribution import Distribution, require_distribution


class Independent(Distribution):
    """The joint distribution of the last `ndims` batch axes of `base`: their log densities add.

    Those axes move from the end of the batch shape to the front of the event shape.

    >>> d = jp.Independent(jp.Normal(jnp.zeros((4, 3)), 1), 1)
    >>> d.batch_shape, d.event_shape
    ((4,), (3,))
    """

    base: Distribution
    ndims: int

    @property
    def support(self) -> constraints.Constraint:
        return self.base.support

    @property
    def event_shape(self) -> Shape:
        batch = self.base.batch_shape
        return batch[len(batch) - self.ndims :] + self.base.event_shape

    @property
    def reparameterized(self) -> bool:
        return self.base.reparameterized

    def log_prob(self, x: Any) -> Array:
        return sum_over_last(self.base.log_prob(x), self.ndims)

    def marginal_log_prob(self, x: Any, observed: Any) -> Array:
        return sum_over_last(self.base.marginal_log_prob(x, observed), self.ndims)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return self.base.sample(key, shape)

    def sample_and_log_prob(self, key: Any, shape: Any = ()) -> tuple[Array, Array]:
        x, log_prob = self.base.sample_and_log_prob(key, shape)
        return x, sum_over_last(log_prob, self.ndims)

    def mean(self) -> Array:
        return self.base.mean()

    def variance(self) -> Array:
        return self.base.variance()

    def stddev(self) -> Array:
        return self.base.stddev()

    def median(self) -> Array:
        return self.base.median()

    def mode(self) -> Array:
        return self.base.mode()

    def entropy(self) -> Array:
        return sum_over_last(self.base.entropy(), self.ndims)

    @property
    def _has_atoms(self) -> bool:
        return self.base._has_atoms

    def _atoms(self) -> Array | None:
        return self.base._atoms()

    def _on_the_line(self) -> Distribution:
        return self._with(base=self.base._on_the_line())

    @property
    def _gap_ndim(self) -> int:
        return self.base._gap_ndim

    @property
    def _masked_out(self) -> Array | None:
        return self.base._masked_out

    def _is_valid_where(self, observed: Array) -> Array:
        return all_over_last(self.base._is_valid_where(observed), self.ndims)

    def _absorbed_axes(self) -> tuple[int, ...]:
        return (self.ndims,)

    def _check_structure(self) -> None:
        require_distribution(self.base, "Independent's base")
        if as_count(self.ndims, "Independent's ndims", least=0) > len(self.base.batch_shape):
            raise ValueError(
                f"Independent's ndims is {self.ndims}, but must not exceed the number of axes in"
                f" the base's batch shape, {self.base.batch_shape}."
            )

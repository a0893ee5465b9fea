"""The improper flat prior."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.core.arrays import Shape
from jaxprob.core.inputs import as_shape
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.core.pytree import static
from jaxprob.distributions.distribution import Distribution


class Flat(Distribution):
    """The improper prior with log density 0 on `support`. Its event shape is `shape`.

    A model with such a site can be given to `nuts`, but cannot be run forward.

    >>> print(jp.Flat((2,), jp.constraints.ordered).log_prob([[1, 2], [2, 1]]))
    [  0. -inf]
    """

    shape: Any = static(default=())
    support: constraints.Constraint = constraints.real
    # A batch shape lives in leaves, so `broadcast_to` and `vmap` need one to act on.
    _batch: Parameter = parameter(None, default=0.0)

    reparameterized = False

    def __post_init__(self) -> None:
        vars(self)["shape"] = as_shape(self.shape)
        super().__post_init__()

    @property
    def event_shape(self) -> Shape:
        return self.shape

    def log_prob(self, x: Any) -> Array:
        return jnp.zeros((), x.dtype)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        raise NotImplementedError(
            "Flat is improper, so it has no draws. Use jp.nuts on a posterior."
        )

    def _absorbed_axes(self) -> tuple[int, ...]:
        return (len(self.shape) - self.support.event_ndim,)

    def _check_structure(self) -> None:
        if not isinstance(self.support, constraints.Constraint):
            raise TypeError(f"Flat's support must be one of jp.constraints, not {self.support!r}.")
        (absorbed,) = self._absorbed_axes()
        bounds = self.support.batch_shape[::-1][:absorbed]
        sizes = self.shape[:absorbed][::-1]
        if absorbed < 0 or any(a not in (1, b) for a, b in zip(bounds, sizes, strict=False)):
            raise ValueError(
                f"Flat's shape must fit a value that is {self.support}, not {self.shape}."
            )

"""The base class of constraints.

A set has its bijector and a bijector has its range. To break that circle, constraints import
bijectors inside their `bijector` methods.
"""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import is_float
from jaxprob.core.host import array_module
from jaxprob.core.inputs import read
from jaxprob.core.parameters import Parametrised
from jaxprob.core.strictness import lenient

if TYPE_CHECKING:
    from jaxprob.bijectors import Bijector


class Constraint(Parametrised):
    """A set of scalars, vectors or matrices. No set of real numbers holds NaN or an infinity.

    A set of your own defines `contains` and `bijector`, and `event_ndim` if it is not of scalars.

    >>> print(jp.constraints.simplex.contains([[0.25, 0.75], [0.5, 0.75]]))
    [ True False]
    """

    @property
    def event_ndim(self) -> int:
        """How many trailing axes make up one member."""
        return 0

    @property
    def is_discrete(self) -> bool:
        return False

    @property
    def _has_atoms(self) -> bool:
        """Whether single points carry mass, as all do in a discrete set."""
        return self.is_discrete

    @property
    def _has_volume(self) -> bool:
        """False if the elements of a member are tied by an equation, as on the simplex."""
        return True

    @lenient
    def contains(self, x: Any) -> Array:
        """Whether each x is a member. The result has x's shape without its `event_ndim` axes."""
        x = read(x, "x")
        if x.ndim < self.event_ndim:
            raise ValueError(
                f"x needs {self.event_ndim} axes to be {self}, but has shape {x.shape}."
            )
        with np.errstate(all="ignore"):
            return self._contains(x if is_float(x) else x.astype(float), array_module(self, x))

    def bijector(self) -> "Bijector":
        """A smooth one-to-one map from unconstrained real numbers onto this set."""
        raise NotImplementedError(f"No bijector maps the real numbers onto values that are {self}.")

    def __str__(self) -> str:
        """What a member is, in words that follow "must be"."""
        return f"in the set {type(self).__name__}"

    def _brief(self) -> str:
        return f"<constraint: {self}>"

    def __eq__(self, other: object) -> bool:
        """Sets without array bounds compare by value, and the others by identity."""
        return self is other or (isinstance(other, Constraint) and self._is_same_as(other))

    def __hash__(self) -> int:
        return hash(type(self))

    def _contains(self, x: Any, xp: Any) -> Any:
        """Membership of floats, written for `xp`: NumPy when all is on the host, else JAX."""
        raise NotImplementedError(f"{type(self).__name__} must define contains(x).")

    def _some_member(self, like: Array) -> Array:
        """A point well inside the set, to stand in for the members of `like` that are not."""
        to_set = self.bijector()
        event_shape = like.shape[like.ndim - self.event_ndim :]
        return to_set.forward(jnp.zeros(to_set._inverse_shape(event_shape), like.dtype))

    def _bounds(self) -> tuple[Any, Any]:
        """The ends of an interval that holds every scalar in the set."""
        return -np.inf, np.inf

    def _keep_inside(self, x: Array) -> Array:
        """Move draws that rounding has put on an edge to the nearest normal float inside it."""
        low, high = (jnp.asarray(bound, x.dtype) for bound in self._bounds())
        tiny = jnp.finfo(x.dtype).tiny  # smaller numbers are flushed to zero
        lowest = jnp.maximum(jnp.nextafter(low, high), low + tiny)
        return jnp.clip(x, lowest, jnp.minimum(jnp.nextafter(high, low), high - tiny))

    def _is_same_as(self, other: "Constraint") -> bool:
        """Whether the two are known to be equal without looking at any array."""
        leaves, structure = jax.tree.flatten(self)
        return not leaves and structure == jax.tree.structure(other)  # type: ignore[operator]


def tolerance(x: Any) -> float:
    """How far rounding may move a sum or a symmetry. Float32 data often passes as float64."""
    return max(float(jnp.finfo(x.dtype).eps) ** 0.5, 1e-6)

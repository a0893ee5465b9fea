"""The base class of distributions."""

from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob import constraints, safe
from jaxprob.constraints import Constraint
from jaxprob.core.arrays import Shape, concretely
from jaxprob.core.inputs import as_shape
from jaxprob.core.parameters import Parametrised, any_over_last
from jaxprob.distributions import edges, guards, indexing, intervals, quadrature, tails


class Distribution(Parametrised):
    """An immutable pytree that describes a batch of probability distributions.

    A draw has the shape `shape + batch_shape + event_shape`. Methods that take `x` broadcast it
    against the batch, and return one value for each batch element.

    A family declares its parameters and its `support`, and writes the formulas that it has. They
    are called with float arrays of one dtype, and with `x` inside the support: conversion,
    validation, broadcasting and the edges are added around them. A family over vectors also gives
    `event_shape`. One of `cdf`, `log_cdf`, `sf` and `log_sf` yields the rest, and the quantiles.

    >>> class Rayleigh(jp.Distribution):
    ...     scale: jax.Array = jp.parameter(jp.constraints.positive)
    ...     support = jp.constraints.positive
    ...
    ...     def log_prob(self, x):
    ...         return jnp.log(x / self.scale**2) - 0.5 * (x / self.scale) ** 2
    >>> print(Rayleigh(1).log_prob([1, -1]))
    [-0.5 -inf]
    """

    # The parameters that are the ends of the support, if the likelihood rises as they close in.
    _fitted_ends: ClassVar[tuple[str | None, str | None]] = (None, None)

    # Real parameters of an event's shape, of which a gap leaves its own element unused.
    _by_element: ClassVar[tuple[str, ...]] = ()

    # False if its values are other pytrees, as a model's are.
    _is_over_arrays: ClassVar[bool] = True

    # Whether each element is symmetric about that of the mode.
    _is_symmetric: ClassVar[bool] = False

    # Or else Python would iterate by indexing, and a batch would pass for a list.
    __iter__: ClassVar[None] = None

    def __init_subclass__(cls, guarded: bool = True) -> None:
        guards.require_free_names(cls)
        super().__init_subclass__()
        if guarded:
            guards.install(cls)

    @property
    def support(self) -> Constraint:
        """The set in which values lie. A set of scalars applies to each element of an event."""
        return constraints.real

    @property
    def event_shape(self) -> Shape:
        """The shape of one value of one batch element."""
        return ()

    @property
    def reparameterized(self) -> bool:
        """Whether draws carry the right gradients with respect to the parameters."""
        return not self.support.is_discrete

    def broadcast_to(self, batch_shape: Any) -> Self:
        """The same distribution with this batch shape on every leaf, ready for `vmap` or `scan`.

        >>> jp.Normal([0, 1], 2).broadcast_to((3, 2)).scale.shape
        (3, 2)
        """
        shape, current = as_shape(batch_shape, "batch_shape"), self.batch_shape
        pairs = zip(reversed(current), reversed(shape), strict=False)
        if len(current) > len(shape) or any(old not in (1, new) for old, new in pairs):
            raise ValueError(
                f"The batch shape {current} does not broadcast to batch_shape {shape}."
            )
        if shape != current and not list(self._all_arrays()):
            raise ValueError(f"{type(self).__name__} has no parameter to take batch_shape {shape}.")
        return self._map_parameters(
            lambda array, ndim: jnp.broadcast_to(array, shape + array.shape[array.ndim - ndim :])
        )

    def __getitem__(self, index: Any) -> Self:
        """The batch elements that NumPy's indexing picks from an array of shape `batch_shape`.

        An index out of range is an `IndexError`. If it is traced, it gives NaN parameters.

        >>> d = jp.Normal([0, 1, 2], 5)
        >>> print(d[1:].mean(), d[:, None].batch_shape)
        [1. 2.] (3, 1)
        """
        return indexing.take(self, index)

    def reshape(self, batch_shape: Any) -> Self:
        """The same batch elements in another shape, in row-major order. One size may be -1.

        >>> jp.Dirichlet(jnp.ones((2, 3, 4))).reshape((-1,)).batch_shape
        (6,)
        """
        return indexing.reshape(self, batch_shape)

    def log_prob(self, x: Any) -> Array:
        """The log density at x, or the log mass. Outside the support it is -inf, with gradient 0.

        >>> print(jp.Exponential(1).log_prob([2, -1]))
        [ -2. -inf]
        """
        raise self._lacks("log_prob")

    def marginal_log_prob(self, x: Any, observed: Any) -> Array:
        """The log density of the elements of x where `observed` is true, the rest integrated out.

        `observed` broadcasts against x, and what x holds in a gap does not matter. An event with
        nothing observed scores 0. Gaps inside an event need a Gaussian or a time-series family,
        or a combinator of such. For the others they are an error, or NaN if `observed` is traced.

        >>> d = jp.MultivariateNormal([0, 1], covariance_matrix=[[1, 0.5], [0.5, 2]])
        >>> print(f"{d.marginal_log_prob([0, jnp.nan], [True, False]):.4f}")
        -0.9189
        """
        return self.log_prob(x)

    def sample(self, key: Any, shape: Any = ()) -> Array:
        """Independent draws, of shape `shape + batch_shape + event_shape`.

        >>> jp.Normal([0, 1], 1).sample(jax.random.key(0), (5,)).shape
        (5, 2)
        """
        raise self._lacks("sample")

    def sample_and_log_prob(self, key: Any, shape: Any = ()) -> tuple[Array, Array]:
        """The draws of `sample`, and their log densities from before they were rounded.

        To compare with a density that will be computed later, store `log_prob(x)` instead.

        >>> x, log_prob = jp.Exponential(1).sample_and_log_prob(jax.random.key(0))
        >>> print(x + log_prob)
        0.0
        """
        x = self.sample(key, shape)
        return x, self.log_prob(x)

    def cdf(self, x: Any) -> Array:
        """P[X <= x].

        >>> print(jp.Uniform(0, 4).cdf([1, 5]))
        [0.25 1.  ]
        """
        return jnp.exp(self.log_cdf(x))

    def sf(self, x: Any) -> Array:
        """P[X > x], which stays accurate where 1 - cdf(x) would be 0.

        >>> print(f"{jp.Normal(0, 1).sf(10):.3g}")
        7.62e-24
        """
        return jnp.exp(self.log_sf(x))

    def log_cdf(self, x: Any) -> Array:
        """log P[X <= x].

        >>> print(f"{jp.Normal(0, 1).log_cdf(-40):.1f}")
        -804.6
        """
        return tails.log_tail(self, x, "cdf", opposite="sf")

    def log_sf(self, x: Any) -> Array:
        """log P[X > x].

        >>> print(jp.Exponential(2).log_sf(1000))
        -2000.0
        """
        return tails.log_tail(self, x, "sf", opposite="cdf")

    def log_prob_between(self, low: Any, high: Any) -> Array:
        """log P[low < X <= high], accurate in either tail and however short. -inf if high <= low.

        >>> print(f"{jp.Exponential(1).log_prob_between(500, 501):.2f}")
        -500.46
        """
        return intervals.log_prob_between(self, low, high)

    def icdf(self, q: Any) -> Array:
        """The smallest x with P[X <= x] >= q, as a float. It is NaN unless 0 <= q <= 1.

        >>> print(jp.Poisson(4).icdf([0.5, 1]))
        [ 4. inf]
        """
        return tails.quantile(self, q, False)

    def isf(self, q: Any) -> Array:
        """The smallest x with P[X > x] <= q, which stays accurate where 1 - q would round to 1.

        >>> print(f"{jp.Normal(0, 1).isf(1e-20):.3f}")
        9.262
        """
        return tails.quantile(self, q, True)

    def mean(self) -> Array:
        """E[X], of shape `batch_shape + event_shape`. It is NaN where it is undefined.

        >>> print(jp.Gamma(2, [1, 4]).mean())
        [2.  0.5]
        """
        raise self._lacks("mean")

    def variance(self) -> Array:
        """The variance of each element, of shape `batch_shape + event_shape`.

        >>> print(jp.Normal([0, 1], 3).variance())
        [9. 9.]
        """
        raise self._lacks("variance")

    def stddev(self) -> Array:
        """The square root of `variance`, of shape `batch_shape + event_shape`.

        >>> print(jp.Poisson([4, 9]).stddev())
        [2. 3.]
        """
        return safe.sqrt(self.variance())

    def median(self) -> Array:
        """Each element's `icdf(0.5)`, as a float, of shape `batch_shape + event_shape`.

        >>> print(jp.LogNormal(0, [1, 2]).median())
        [1. 1.]
        """
        if self._is_symmetric:
            return self.mode()
        try:
            return self.icdf(0.5)
        except NotImplementedError:
            raise self._lacks("median") from None

    def mode(self) -> Array:
        """A point of highest density, of shape `batch_shape + event_shape`.

        >>> print(jp.Gamma(3, 1).mode())
        2.0
        """
        raise self._lacks("mode")

    def entropy(self) -> Array:
        """-E[log p(X)], in nats, of shape `batch_shape`.

        >>> print(jp.Exponential(1).entropy())
        1.0
        """
        raise self._lacks("entropy")

    def kl_to(self, q: "Distribution") -> Any:
        """KL(self || q), or `NotImplemented`. Define it to teach `jp.kl_divergence` a pair."""
        return NotImplemented

    def kl_from(self, p: "Distribution") -> Any:
        """KL(p || self), or `NotImplemented`: the same, for when p's class is not yours."""
        return NotImplemented

    def __repr__(self) -> str:
        try:
            shapes = {"batch_shape": self.batch_shape, "event_shape": self.event_shape}
        except (AttributeError, IndexError, TypeError, ValueError):  # its leaves are no arrays
            shapes = {}
        shown = (f"{name}={shape}" for name, shape in shapes.items() if shape)
        return " ".join([self._brief(), *shown])

    def _from_moments(self, mean: Array, sd: Array, skewness: Array) -> dict[str, Array]:
        """Parameters for a fit to start from, in a family whose likelihood has a trap."""
        return {}

    def _arranged(self, value: Any, name: str) -> Any:
        """A user's value, with a frame's columns in this distribution's order, if it has one."""
        return value

    def _either_tail(self, x: Array, upper: Array) -> Array:
        return jnp.where(upper, self.log_sf(x), self.log_cdf(x))

    def _solve_tail(self, log_q: Array, upper: Array) -> Array:
        """The value of `tails.invert`, for which a family may know a quicker way than bisection."""
        return tails.bisect(self, log_q, upper)

    @property
    def _has_atoms(self) -> bool:
        """Whether single points carry mass, as all do in a discrete family."""
        return self.support._has_atoms

    def _atoms(self) -> Array | None:
        """Where those points are, if the family is not discrete. `atoms` gives the layout."""
        return None

    @property
    def _is_piecewise(self) -> bool:
        """Whether the cdf may jump or stall, so that neither it nor its inverse is smooth."""
        parts = (part for part in self._parts() if isinstance(part, Distribution))
        return self._has_atoms or any(part._is_piecewise for part in parts)

    def _extremes(self, low: Array | float, high: Array | float) -> intervals.Extremes:
        """Among the values from `low` to `high` that these parameters allow."""
        return intervals.extremes(self, low, high)

    def _quadrature(self, low: Array, high: Array) -> quadrature.Rule | None:
        """For a family made of pieces, a rule over each one's part of this interval."""
        return None

    def _on_the_line(self) -> "Distribution":
        """The same distribution, whose mean and variance are ordinary even if it draws angles."""
        return self

    def _log_prob_of_unconstrained(self, z: Array) -> Array:
        """Optionally, `log_prob(support.bijector().forward(z))` without rounding that value.

        A density that is unbounded at an edge has mass closer to the edge than floats can reach.
        """
        raise self._lacks("_log_prob_of_unconstrained")

    @property
    def _scores_unconstrained(self) -> bool:
        """Whether the class that last defined the density also defined that form of it."""
        names = {"log_prob", "support", "_log_prob_of_unconstrained"}
        owner = next(cls for cls in type(self).__mro__ if names & vars(cls).keys())
        return owner is not Distribution and "_log_prob_of_unconstrained" in vars(owner)

    @property
    def _gap_ndim(self) -> int:
        """How many of an event's last axes can only be missing as a whole."""
        return 0 if self._defines("marginal_log_prob") else len(self.event_shape)

    @property
    def _masked_out(self) -> Array | None:
        """The elements of a draw that `log_prob` never looks at, if there can be any."""
        return None

    def _is_valid_where(self, observed: Array) -> Array:
        """`_is_valid`, for the parameters that the observed elements depend on."""
        own = {name: jnp.where(observed, getattr(self, name), 0) for name in self._by_element}
        return self._with(**own)._is_valid() | ~any_over_last(observed, len(self.event_shape))

    def _defines(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Distribution, method)

    def _lacks(self, method: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no formula for {method}.")

    def _with_batch_axis(self, axis: int) -> Self:
        """With a new batch axis of size 1, counted from the end of the batch shape."""

        def expand(x: Array, ndim: int) -> Array:
            with concretely(x):  # so that concrete bounds can still be checked
                return jnp.expand_dims(x, axis - ndim)

        return self._map_parameters(expand)

    def _draw_shape(self, shape: Shape) -> Shape:
        return shape + self.batch_shape + self.event_shape

    @property
    def _dtype(self) -> np.dtype[Any]:
        return edges.precision(self)


guards.install(Distribution)


def require_distribution(value: Any, name: str) -> None:
    """Refuse anything but a distribution over arrays."""
    if not (isinstance(value, Distribution) and value._is_over_arrays):
        raise TypeError(
            f"{name} must be a distribution over arrays, such as jp.Normal(0, 1), but is"
            f" {value!r:.80}."
        )


def require_scalar_distribution(value: Any, name: str) -> None:
    require_distribution(value, name)
    if value.event_shape != ():
        raise ValueError(f"{name} must draw scalars, but draws {value.event_shape}.")

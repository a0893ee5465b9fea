"""What the time-series families share: reading a series with gaps, and asking about its states."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import DType, is_traced, working_dtype
from jaxprob.core.inputs import as_count, as_key
from jaxprob.core.strictness import lenient_inside
from jaxprob.distributions import edges, guards
from jaxprob.distributions.distribution import Distribution


class Series(Distribution):
    """A family over whole series y, of event shape `(length, ...)`, with a hidden state x.

    `initial` is the state at `y[0]`. In the four methods here, NaN in `y` is a gap: a whole step,
    or one coordinate of it. Their results have the batch shape to which this family's and `y`'s
    broadcast, followed by an axis for time.
    """

    def filter(self, y: Any) -> Any:
        """The distribution of each state given the series so far: p(x[t] | y[: t + 1]).

        >>> level = jp.LinearGaussianSSM(jp.Normal(0, 1), 1, jp.Normal(0, 1), 1, None, length=3)
        >>> print(level.filter([1, jnp.nan, 3]).mean().ravel())
        [1. 1. 3.]
        """
        return self._given_series("_filter", y)

    def smooth(self, y: Any) -> Any:
        """The distribution of each state given the whole series: p(x[t] | y).

        >>> level = jp.LinearGaussianSSM(jp.Normal(0, 1), 1, jp.Normal(0, 1), 1, None, length=3)
        >>> print(level.smooth([1, jnp.nan, 3]).mean().ravel().round())
        [1. 2. 3.]
        """
        return self._given_series("_smooth", y)

    def forecast(self, y: Any, steps: int) -> Any:
        """The distribution of each of the next `steps` observations: p(y[length + k] | y).

        >>> level = jp.LinearGaussianSSM(jp.Normal(0, 1), 1, jp.Normal(0, 1), 1, None, length=3)
        >>> print(level.forecast([1, jnp.nan, 3], 2).variance().round(3))
        [1. 2.]
        """
        return self._given_series("_forecast", y, options=(as_count(steps, "steps"),))

    def sample_states(self, key: Any, y: Any) -> Array:
        """One draw of the whole path of states from p(x | y).

        >>> level = jp.LinearGaussianSSM(jp.Normal(0, 1), 1, jp.Normal(0, 1), 1, None, length=3)
        >>> level.sample_states(jax.random.key(0), [1, jnp.nan, 3]).shape
        (3, 1)
        """
        return self._given_series("_sample_states", y, as_key(key))

    @lenient_inside
    def _given_series(self, formula: str, y: Any, *args: Any, options: tuple[int, ...] = ()) -> Any:
        dtype = edges.precision(self, y)
        y = guards.as_point(self, y, "y", dtype)
        if not is_traced(y):
            guards.as_observed(self, ~np.isnan(np.asarray(y, float)), y.shape)
        return _evaluate(formula, options, dtype, self, y, *args)


@functools.partial(jax.jit, static_argnums=(0, 1, 2), inline=True)
def _evaluate(formula: str, options: Any, dtype: DType, d: Series, y: Array, *args: Any) -> Any:
    """Results stay in the working precision, in which a covariance can be told from singular."""
    y, valid = y.astype(working_dtype(dtype)), d._is_valid()
    result = getattr(edges.promote(d, dtype), formula)(y, ~jnp.isnan(y), *args, *options)
    rank = max(len(d.batch_shape), y.ndim - len(d.event_shape))

    def finish(leaf: Array) -> Array:
        return edges.finish_values(leaf, edges.with_event_axes(valid, leaf.ndim - rank), y.dtype)

    return jax.tree.map(finish, result)

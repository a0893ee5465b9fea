"""Observations that are more than a plain array."""

import functools
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import gathered, has_gaps, is_traced, to_device
from jaxprob.core.host import array_module, on_host
from jaxprob.core.inputs import as_data, as_flags, as_float, as_floats, describe_first
from jaxprob.core.pytree import Pytree
from jaxprob.core.strictness import lenient
from jaxprob.distributions.atoms import just_below
from jaxprob.distributions.distribution import Distribution
from jaxprob.models.data.digits import warn_if_rounded


class Bounds(NamedTuple):
    """What is known of censored entries. They are infinite at an exact one."""

    low: Array
    high: Array  # which is included
    includes_low: Array


class Observation(Pytree):
    """Data for one site. Inside a model every leaf has the data's shape, so `scan` can slice it."""

    values: Array
    # That of a pandas series, for `condition` to match with groups. A model never holds it.
    _index: ClassVar[Any] = None

    def log_prob(self, d: Distribution, value: Array) -> Array:
        """What the site adds to the log density, given the value that it took."""
        return d.log_prob(value)

    @property
    def exact_values(self) -> Any:
        """The values that the site took, with NaN where they are not known."""
        return self.values

    @property
    def bounds(self) -> Bounds | None:
        return None

    def take(self, places: np.ndarray) -> Self:
        """Of a vector, the entries at these places."""
        return jax.tree.map(lambda leaf: leaf[places], self)

    def _indexed_like(self, *given: Any) -> Self:
        indices = (index for index in map(index_of, given) if index is not None)
        return self._with(_index=next(indices, None))


class Censoring(Observation):
    left: Array | None
    right: Array | None

    @lenient
    def log_prob(self, d: Distribution, value: Array) -> Array:
        total = d.marginal_log_prob(value, ~self._is_bound)
        if self.left is not None:
            total += d.log_cdf(jnp.where(self.left, value, jnp.inf))
        if self.right is not None:
            total += d.log_sf(jnp.where(self.right, just_below(d, value), -jnp.inf))
        return total

    @property
    @lenient
    def exact_values(self) -> Any:
        with jax.ensure_compile_time_eval():
            return jnp.where(self._is_bound, jnp.nan, self.values)

    @property
    def bounds(self) -> Bounds:
        low, high = (
            jnp.where(False if side is None else side, self.values, end)
            for side, end in ((self.right, -jnp.inf), (self.left, jnp.inf))
        )
        return Bounds(low, high, jnp.ones(low.shape, bool))

    @property
    def _is_bound(self) -> Array:
        flags = (side for side in (self.left, self.right) if side is not None)
        return functools.reduce(jnp.logical_or, flags, jnp.zeros(self.values.shape, bool))


class Between(Observation):
    """`values` has the upper end of each interval, or the lower if only that is finite."""

    low: Array
    high: Array

    @lenient
    def log_prob(self, d: Distribution, value: Array) -> Array:
        low, high, _ = self.bounds
        total = d.marginal_log_prob(value, self.low == self.high) + d.log_prob_between(low, high)
        return total * jnp.where(self.low <= self.high, 1, jnp.nan)

    @property
    @lenient
    def exact_values(self) -> Any:
        with jax.ensure_compile_time_eval():
            return jnp.where(self.low == self.high, self.values, jnp.nan)

    @property
    def bounds(self) -> Bounds:
        is_exact = self.low == self.high
        low, high = jnp.where(is_exact, -jnp.inf, self.low), jnp.where(is_exact, jnp.inf, self.high)
        return Bounds(low, high, jnp.zeros(low.shape, bool))


class Missing(Observation):
    def log_prob(self, d: Distribution, value: Array) -> Array:
        return d.marginal_log_prob(value, ~jnp.isnan(self.values))


class Imputed(Observation):
    positions: Array | None  # of the gaps, in the flattened data

    def take(self, places: np.ndarray) -> Self:
        values = np.asarray(self.values)[places]
        return self._with(values=to_device(values), positions=_gaps_in(values), _index=None)


def missing(y: Any) -> Missing:
    """An observation whose NaN entries are left out of the likelihood, or integrated out of it.

    `None`, `pd.NA` and masked entries are gaps too. The site returns `y` with NaN in them. The
    posterior is differentiated through `jp.safe.exclude_unused`, so covariates may be NaN in the
    rows that are left out. Another pattern of gaps in the same shape compiles nothing new.

    >>> @jp.model
    ... def coin(site):
    ...     site("heads", jp.Bernoulli(probs=site("bias", jp.Uniform(0, 1))))
    >>> posterior = jp.condition(coin(), heads=jp.missing([1, None, 1]))
    >>> print(f"{jnp.exp(posterior.log_prob({'bias': 0.5})):.2f}")
    0.25
    """
    return Missing(_as_values(y, "missing"))._indexed_like(y)


def impute(y: Any) -> Imputed:
    """An observation whose NaN entries are unknowns: one vector, named `<site>.imputed`.

    They are in the order of `y[np.isnan(y)]`. The site returns `y` with the gaps filled, so choose
    this over `missing` when the model goes on to use the value. The gaps of a discrete site
    are summed out, and it returns integers.

    >>> @jp.model
    ... def heights(site):
    ...     site("y", jp.Normal(site("mean", jp.Normal(0, 10)), 1))
    >>> jp.condition(heights(), y=jp.impute([1.5, None, 2.5, None])).event_shape
    {'mean': (), 'y.imputed': (2,)}
    """
    values = _as_values(y, "impute")
    if is_traced(values):
        raise TypeError(
            "impute needs concrete data, since the number of gaps is the size of an unknown."
            " Call it outside jit and vmap and pass its result in, or use jp.missing."
        )
    return Imputed(values, _gaps_in(np.asarray(values)))._indexed_like(y)


def _gaps_in(values: np.ndarray) -> Array:
    return to_device(np.flatnonzero(np.isnan(values)), np.dtype("int32"))


def censored(y: Any, *, left: Any = None, right: Any = None) -> Censoring:
    """An observation whose flagged entries are known only to be at most, or at least, as given.

    An entry where `right` is true scores log P[Y >= y], and one where `left` is true log P[Y <= y].
    The flags broadcast to the shape of `y`, and they alone decide.

    >>> @jp.model
    ... def lamps(site):
    ...     site("life", jp.Exponential(site("rate", jp.Uniform(0, 1))))
    >>> posterior = jp.condition(lamps(), life=jp.censored([2, 6], right=[True, True]))
    >>> print(posterior.log_prob({"rate": 0.5}))
    -4.0
    """
    values = _as_values(y, "censored")
    if has_gaps(values):
        found = describe_first(values, np.isnan(np.asarray(values)))
        raise ValueError(f"The data given to censored has a gap: {found}. Drop those rows.")
    sides = [_side(flags, name, values) for flags, name in ((left, "left"), (right, "right"))]
    if left is not None and right is not None and not is_traced(sides):
        both = np.logical_and(*map(np.asarray, sides))
        if both.any():
            raise ValueError(
                f"No entry can be censored left and right: {describe_first(both, both)}."
            )
    return Censoring(values, *sides)._indexed_like(y)


def between(low: Any, high: Any) -> Between:
    """An observation whose entries are known only to lie in intervals: log P[low < Y <= high].

    The bounds broadcast together, to the data's shape, and may be infinite. Where they are equal
    the entry is exact, and scores its density. The site needs a cdf, and returns the upper bound,
    or the lower where only that is finite.

    >>> @jp.model
    ... def lamps(site):
    ...     site("life", jp.Exponential(site("rate", jp.Uniform(0, 1))))
    >>> posterior = jp.condition(lamps(), life=jp.between([0, 6], [2, jnp.inf]))
    >>> print(f"{posterior.log_prob({'rate': 0.5}):.3f}")
    -3.459
    """
    given = {"low": low, "high": high}
    arrays = as_floats(given, "between's ")
    ends = [on_host(warn_if_rounded(given[n], x, f"between's {n}")) for n, x in arrays.items()]
    xp = array_module(ends)
    try:
        low, high = xp.broadcast_arrays(*ends)
    except ValueError:
        shapes = " and ".join(str(end.shape) for end in ends)
        raise ValueError(f"between's low and high must broadcast, but have {shapes}.") from None
    if xp is np:
        _check_bounds(low, high)
    values = xp.where(xp.isfinite(high), high, xp.where(xp.isfinite(low), low, np.nan))
    return Between(*map(to_device, (values, low, high)))._indexed_like(*given.values())


def _check_bounds(low: np.ndarray, high: np.ndarray) -> None:
    for name, end, open_end in ("low", low, "-inf"), ("high", high, "inf"):
        if (gaps := np.isnan(end)).any():
            raise ValueError(
                f"between's {name} has a gap: {describe_first(end, gaps)}. For no bound, write"
                f" {open_end}."
            )
    if (empty := (low > high) | ((low == high) & np.isinf(low))).any():
        raise ValueError(
            "between's low must not exceed its high, nor be the same infinity, but low is"
            f" {describe_first(low, empty)} and high is {describe_first(high, empty)}."
        )


def _as_values(y: Any, receiver: str) -> Array:
    what = f"The data given to {receiver}"
    return warn_if_rounded(y, as_float(y, what), what)


def _side(value: Any, name: str, values: Array) -> Array | None:
    if value is None:
        return None
    flags = as_flags(value, name)
    try:
        return to_device(array_module(flags).broadcast_to(flags, values.shape))
    except ValueError:
        raise ValueError(
            f"{name} has shape {flags.shape}, but must broadcast to the data's, {values.shape}."
        ) from None


def index_of(value: Any) -> Any:
    """That of a pandas series, or of an observation that was made from one. Otherwise None."""
    if isinstance(value, Observation):
        return value._index
    return value.index if hasattr(type(value), "iloc") and value.ndim == 1 else None


def as_observation(name: str, value: Any) -> Observation:
    if isinstance(value, Observation):
        return value._with(_index=None)
    if isinstance(value, np.ma.MaskedArray):
        return missing(value)
    what = f"The observation of {name!r}"
    array = warn_if_rounded(value, as_data(value, what), what)
    if has_gaps(array):
        gaps = np.isnan(np.asarray(gathered(array)))
        raise ValueError(
            f"The observation of {name!r} has a gap: {describe_first(array, gaps)}. Pass"
            f" jp.missing({name}) to leave the gaps out of the likelihood, or jp.impute({name}) to"
            " make them unknowns."
        )
    return Observation(array)

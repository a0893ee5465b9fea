"""Observations that are more than a plain array."""

import functools
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import gathered, has_gaps, is_traced, to_device
from jaxprob.core.columns import in_order, names_of
from jaxprob.core.host import array_module, on_host
from jaxprob.core.inputs import as_data, as_flags, as_float, as_floats, describe_first
from jaxprob.core.pytree import Pytree
from jaxprob.core.strictness import lenient
from jaxprob.distributions.atoms import just_below, next_float
from jaxprob.distributions.combinators.truncated import Truncated
from jaxprob.distributions.distribution import Distribution
from jaxprob.models.data import alignment
from jaxprob.models.data.digits import warn_if_rounded
from jaxprob.models.data.tags import Tags, index_of


class Bounds(NamedTuple):
    """What is known of censored entries. They are infinite at an exact one."""

    low: Array
    high: Array  # which is included
    includes_low: Array

    def around(self, d: Distribution) -> Distribution:
        """The distribution, given that its values lie within these."""
        low = self.low  # which a `Truncated` includes
        if d.support.is_discrete:
            low = jnp.where(self.includes_low, low, jnp.floor(low) + 1)
        elif d._has_atoms:
            low = jnp.where(self.includes_low | jnp.isinf(low), low, next_float(low, 1))
        return Truncated(d, low, self.high)


class Observation(Pytree):
    """Data for one site. Inside a model every leaf has the data's shape, so `scan` can slice it."""

    values: Array
    # What came with the user's data. It is no part of the pytree, so JAX drops it.
    _tags: ClassVar[Tags] = Tags()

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

    @property
    def as_given(self) -> Array:
        """With its bound at each censored entry."""
        return self.values

    def take(self, places: np.ndarray, axis: int) -> Self:
        taken = jax.tree.map(lambda leaf: alignment.taken(leaf, places, axis), self)
        return taken._with(_tags=self._tags)

    def _tagged_like(self, **given: Any) -> Self:
        """With the first tags among the user's arrays, which must be in one order."""
        alignment.require_same_order((name, index_of(x)) for name, x in given.items())
        found = (
            x
            for x in map(Tags.of, given.values())
            if x.index is not None or x.columns or x.categories
        )
        return self._with(_tags=next(found, Tags()))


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

    def take(self, places: np.ndarray, axis: int) -> Self:
        values = np.asarray(self.values).take(places, axis)
        return self._with(values=to_device(values), positions=_gaps_in(values))


class ImputedWithin(Imputed):
    """Censored data that the model goes on to use. Its gaps are the entries that are bounds."""

    censored: Censoring | Between

    @classmethod
    def of(cls, censored: Censoring | Between) -> "ImputedWithin":
        values = np.asarray(gathered(censored.exact_values))
        return cls(to_device(values), _gaps_in(values), censored)._with(_tags=censored._tags)

    @property
    def bounds(self) -> Bounds:
        return self.censored.bounds

    @property
    def as_given(self) -> Array:
        return self.censored.values

    def take(self, places: np.ndarray, axis: int) -> Self:
        return super().take(places, axis)._with(censored=self.censored.take(places, axis))


class LeftOut(Observation):
    """Data of which some is not scored, though the site still returns all of it."""

    data: Observation
    is_kept: Array

    @classmethod
    def of(cls, data: Observation, is_kept: Any) -> "LeftOut":
        return cls(data.values, data, to_device(is_kept))

    @lenient
    def log_prob(self, d: Distribution, value: Array) -> Array:
        if self.data.bounds is not None:
            return jnp.where(self.is_kept, self.data.log_prob(d, value), 0)
        return d.marginal_log_prob(value, self.is_kept & (self.values == self.values))

    @property
    def exact_values(self) -> Any:
        return self.data.exact_values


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
    return Missing(_as_values(y, "missing"))._tagged_like(y=y)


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
    return Imputed(values, _gaps_in(np.asarray(values)))._tagged_like(y=y)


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
    left, right = (in_order(flags, names_of(y), "A flag of censored") for flags in (left, right))
    sides = [_side(flags, name, values) for flags, name in ((left, "left"), (right, "right"))]
    if left is not None and right is not None and not is_traced(sides):
        both = np.logical_and(*map(np.asarray, sides))
        if both.any():
            raise ValueError(
                f"No entry can be censored left and right: {describe_first(both, both)}."
            )
    return Censoring(values, *sides)._tagged_like(y=y, left=left, right=right)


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
    given = {"low": low, "high": in_order(high, names_of(low), "between's high")}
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
    return Between(*map(to_device, (values, low, high)))._tagged_like(**given)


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


def as_observation(name: str, value: Any) -> Observation:
    if isinstance(value, Observation):
        return value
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
    return Observation(array)._tagged_like(y=value)

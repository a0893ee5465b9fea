"""The `site` that a model function is given."""

import collections
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import get_opaque_trace_state

from jaxprob.core.arrays import Shape, is_float
from jaxprob.core.inputs import as_count, as_data, as_float
from jaxprob.distributions.distribution import Distribution, require_distribution
from jaxprob.models.axes import read_dims, read_shape
from jaxprob.models.data.arguments import is_number_list
from jaxprob.models.protocol import Chooser, Given, Request, Rule
from jaxprob.models.requirements import Limit, marked_as_required, marked_with
from jaxprob.models.scanning import Stacker, scan_length
from jaxprob.models.trace import Entry, Factor, Record, Variable
from jaxprob.models.tree_sites import declare_each, is_tree

_MOST_SITES = 5000


@dataclasses.dataclass(frozen=True)
class Site:
    """The first argument of a model function. It lives for one run, and is shared with no other."""

    _trace: MutableMapping[str, Entry]
    _choose: Chooser
    _given: Mapping[str, Given | str]  # or why an observation does not fit the scan around it
    _rules: Mapping[str, Rule]
    _prefix: str = ""
    _steps: tuple[Array, ...] = ()
    _jax_state: object = dataclasses.field(default_factory=get_opaque_trace_state)

    def __call__(self, name: str, distribution: Any, *, shape: Any = (), dims: Any = ()) -> Any:
        """Declare a random variable, and return its value.

        Its shape is `shape + batch_shape + event_shape`, and `dims` names those axes. `jp.groups`
        may stand in either, and labels its axis. An observation may have more axes in front, for
        independent repeats. A pytree of distributions declares a site "name.<path>" for each, and
        returns a pytree of their values.
        """
        if is_tree(distribution):
            return declare_each(name, distribution, lambda n, d: self(n, d, shape=shape, dims=dims))
        short, name = name, self._claim(name)
        require_distribution(distribution, f"The distribution of site {name!r}")
        shape, axes = read_shape(shape, name)
        given, aux = self._told_of(name), None
        if given.constant is not None:
            value = _fit_constant(name, given.constant, distribution._draw_shape(shape))
        elif given.observation is None:
            value, aux = self._choose(Request(name, distribution, shape, given, self._steps))
        else:
            value = _fit_observation(name, given.observation.values, distribution, shape)
        if name in self._rules:
            rule = self._rules[name]
            value = rule.at_site(
                name, distribution, value, given, lambda end, d: self(short + end, d)
            )
        repeats = value.ndim - len(distribution._draw_shape(shape))
        dims = read_dims(name, dims, value.shape, repeats, axes)
        variable = Variable(distribution, value, given.observation, aux, dims)
        self._trace[name] = variable if given.constant is None else Record(value, dims)
        return value

    def record(self, name: str, value: Any, *, dims: Any = ()) -> Array:
        """Keep a computed array with the draws, and return it."""
        name = self._claim(name)
        array = as_data(value, f"The recorded value {name!r}")
        if (constant := self._told_of(name).constant) is not None:
            array = _fit_constant(name, constant, array.shape)
        self._trace[name] = Record(array, read_dims(name, dims, array.shape))
        return array

    def factor(self, name: str, log_weight: Any) -> None:
        """Add the sum of `log_weight` to the log density."""
        name = self._claim(name)
        self._trace[name] = Factor(as_float(log_weight, f"The factor {name!r}"))

    def require(self, condition: Any, message: str) -> None:
        """Raise `ValueError(message)` unless every element of a condition on the data is true.

        It is checked with the rest of the data, so not if that is traced. For new rows, a statistic
        in it is the fit's, and `x <= x.max()` refuses to extrapolate.

        >>> @jp.model
        ... def growth(site, dose):
        ...     site.require(dose > 0, "A dose must be positive.")
        >>> growth([1.0, 0.0]).sample(jax.random.key(0))
        Traceback (most recent call last):
        ValueError: A dose must be positive. This is about the data from 'dose' at index 1.
        """
        marked_as_required(jnp.asarray(condition, bool), message)

    def warn_above(self, name: str, value: Any, most: float, message: str) -> Array:
        """Record a number, and have a fit warn if its posterior median is above `most`.

        The warning is `message.format(enough)`, for a number that is safely above most of its
        draws.
        """
        limit = Limit(self._prefix + name, float(most), message)
        return self.record(
            name, marked_with(limit, as_float(value, f"The recorded value {name!r}"))
        )

    def scope(self, name: str) -> "Site":
        """A `site` for a sub-model, whose names all start with `name` and a dot."""
        return dataclasses.replace(self, _prefix=f"{self._prefix}{name}.")

    def scan(
        self,
        step: Callable[["Site", Any, Any], tuple[Any, Any]],
        init: Any,
        xs: Any = None,
        length: int | None = None,
    ) -> tuple[Any, Any]:
        """`lax.scan` for sites: `step(site, carry, x)` returns `(carry, y)`.

        The result is the last carry and the stacked `y`. Whatever a step declares is stacked on a
        leading axis too, and an observation of it has the steps on that axis.

        >>> @jp.model
        ... def walk(site, length):
        ...     def step(site, position, _):
        ...         return site("x", jp.Normal(position, 1)), None
        ...
        ...     site.scan(step, 0.0, None, length)
        >>> walk(50).sample(jax.random.key(0))["x"].shape
        (50,)
        """
        self._require_untransformed("site.scan is called")
        xs = jax.tree.map(lambda x: as_data(x, "site.scan's xs"), xs, is_leaf=is_number_list)
        length = scan_length(xs, length if length is None else as_count(length, "length", 0))
        sliced, unfit = self._given_by_step(length)
        stackers: dict[str, Stacker] = {}

        def body(carry: Any, inputs: Any) -> tuple[Any, Any]:
            index, x, given = inputs
            entries: dict[str, Entry] = {}
            trace, steps = collections.ChainMap(entries, self._trace), (*self._steps, index)
            site = Site(trace, self._choose, given | unfit, self._rules, self._prefix, steps)
            result = step(site, carry, x)
            if not (isinstance(result, tuple | list) and len(result) == 2):
                raise TypeError(f"site.scan's step must return (carry, y), not {result!r:.80}.")
            stackers.update((name, Stacker(entry)) for name, entry in entries.items())
            return result[0], (result[1], {name: s.outputs for name, s in stackers.items()})

        carry, (ys, outputs) = jax.lax.scan(body, init, (jnp.arange(length), xs, sliced))
        self._trace.update((name, s.stacked(outputs[name])) for name, s in stackers.items())
        return carry, ys

    def _given_by_step(self, length: int) -> tuple[dict[str, Given], dict[str, str]]:
        """Which sites a step declares is not known yet, so all that could be its own is sliced."""
        sliced, unfit = {}, {}
        for name, given in self._given.items():
            if isinstance(given, str):
                unfit[name] = given
            elif (shape := jax.tree.leaves(given)[0].shape)[:1] != (length,):
                unfit[name] = (
                    f"Site {name!r} is inside a site.scan, so the first axis of its value must have"
                    f" the {length} steps, but its shape is {shape}."
                )
            elif name not in self._trace:
                sliced[name] = given
        return sliced, unfit

    def _told_of(self, name: str) -> Given:
        if isinstance(given := self._given.get(name, Given()), str):
            raise ValueError(given)
        return given

    def _claim(self, name: str) -> str:
        if not isinstance(name, str):
            raise TypeError(f"A site's name must be a string, but is {name!r:.80}.")
        name = self._prefix + name
        self._require_untransformed(f"Site {name!r} is declared")
        if name in self._trace:
            raise ValueError(
                f"The name {name!r} is used twice. Give each site its own, or use site.scope."
            )
        if len(self._trace) >= _MOST_SITES:
            raise ValueError(
                f"Site {name!r} is one more than the {_MOST_SITES:,} that a model may have, since"
                " each is traced by itself. Declare many values as one site with shape=, or write"
                " a loop whose steps depend on each other with site.scan."
            )
        return name

    def _require_untransformed(self, what: str) -> None:
        if get_opaque_trace_state() != self._jax_state:
            raise ValueError(
                f"{what} inside a JAX transformation such as scan, vmap, cond or jit, from which"
                " its value cannot return. Use site.scan, and the site that it gives to each step."
                " Or declare it outside, with shape= for one value per step, and pass the value in."
            )


def _fit_observation(name: str, value: Array, d: Distribution, shape: Shape) -> Array:
    wanted = d._draw_shape(shape)
    if value.shape[max(value.ndim - len(wanted), 0) :] != wanted:
        raise ValueError(
            f"The observation of {name!r} has shape {value.shape}, but must have the site's shape,"
            f" {wanted}, with any repeats on extra leading axes. Check the shapes of the data and"
            f" of {type(d).__name__}'s parameters. A site's shape= adds axes to those of its"
            " parameters, so where they have an axis already, name it with dims= instead."
        )
    return as_site_value(value, d)


def _fit_constant(name: str, value: Array, shape: Shape) -> Array:
    if value.shape[max(value.ndim - len(shape), 0) :] != shape:
        raise ValueError(f"Site {name!r} has shape {shape}, but jp.do set it to {value.shape}.")
    return value


def as_site_value(value: Array, d: Distribution) -> Array:
    """Integers stay integers at a discrete site, so that they can be used as indices."""
    return value if is_float(value) else value.astype(int if d.support.is_discrete else d._dtype)

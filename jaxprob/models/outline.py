"""What is known of a model's sites before any number is computed."""

import dataclasses
import difflib
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array
from jax.ad_checkpoint import checkpoint_name
from jax.extend.core import ClosedJaxpr, JaxprEqn

from jaxprob.constraints import Constraint
from jaxprob.constraints._intervals import circle
from jaxprob.core.arrays import DType, Shape, is_traced
from jaxprob.core.inputs import as_data
from jaxprob.core.parameters import Parametrised, require_member
from jaxprob.distributions.continuous.flat import Flat
from jaxprob.distributions.location_scale import may_be_an_effect
from jaxprob.distributions.multivariate.gaussian_random_walk import GaussianRandomWalk
from jaxprob.distributions.series.series import Series
from jaxprob.models.axes import Axis, name_of
from jaxprob.models.batching import leading_shape
from jaxprob.models.protocol import Chooser, Request
from jaxprob.models.trace import Entry, Factor, Record, Trace, Variable
from jaxprob.tracing.conversions import refresh_conversions

Kind = Literal["unknown", "observed", "record", "factor"]

_MARK = "the unknown "  # before its name, in the trace


@dataclasses.dataclass(frozen=True)
class SiteInfo:
    kind: Kind
    shape: Shape
    dtype: DType
    dims: tuple[str | None, ...] = ()
    axes: tuple[Axis, ...] = ()  # those that have labels
    family: str = ""
    is_discrete: bool = False
    is_improper: bool = False
    reparameterized: bool = False
    fixed_support: Constraint | None = None  # if it depends on no site, and is concrete
    unconstrained_shape: Shape | None = None  # if it is a continuous unknown
    gap_ndim: int = 0  # how many of the last axes can only be missing as a whole
    may_be_an_effect: bool = False  # whose location or scale depends on other unknowns
    event_ndim: int = 0
    num_scans: int = 0  # around it
    sample_ndim: int = 0  # how many of its first axes its parameters lack
    series_lengths: tuple[int, ...] = ()  # of the families over time that it is made of

    @property
    def is_angle(self) -> bool:
        return self.fixed_support == circle

    def require_in_support(self, what: str, value: Array, allow_gaps: bool = False) -> None:
        if self.fixed_support is not None:
            why = f" (the support of {self.family})"
            require_member(what, value, self.fixed_support, why, allow_gaps)


@dataclasses.dataclass(frozen=True)
class Outline:
    sites: dict[str, SiteInfo]  # in the order of their declaration
    code: ClosedJaxpr  # of the run. Its outputs are what the sites use: parameters, or values
    owners: list[str]  # the site of each
    entries: jax.tree_util.PyTreeDef  # the structure of the run's trace
    constants: list[object]  # its leaves that were concrete

    @classmethod
    def of(cls, run: Callable[[Chooser], Trace]) -> "Outline":
        """Trace one run. The model's arguments stay concrete, so their validity is checked."""
        sites: dict[str, SiteInfo] = {}
        owners: list[str] = []
        traces: list[Trace] = []

        def placeholder(request: Request) -> tuple[Array, None]:
            d = request.distribution
            dtype = int if d.support.is_discrete else d._dtype
            zeros = jnp.zeros(d._draw_shape(request.shape), dtype)
            return marked_as_unknown(zeros, request.name), None

        def describe() -> list[Array]:
            used: list[Array] = []
            traces.append(run(placeholder))
            for name, entry in traces[0].items():
                sites[name], arrays = _describe(entry), _arrays_used_by(entry)
                owners.extend([name] * len(arrays))
                used += arrays
            return used

        code = jax.make_jaxpr(describe)()
        refresh_conversions(code)
        leaves, entries = jax.tree.flatten(traces[0])
        return cls(sites, code, owners, entries, [None if is_traced(x) else x for x in leaves])

    def rows(self) -> list[list[str]]:
        """A table of the sites, under its header."""
        rows = [["site", "kind", "family", "shape", "support"]]
        for name, info in self.sites.items():
            pairs = itertools.zip_longest(info.dims, info.shape)
            shape = ", ".join(f"{dim}: {size}" if dim else str(size) for dim, size in pairs)
            support = str(info.fixed_support or "computed in the model") if info.family else ""
            rows.append([name, info.kind, info.family, f"({shape})", support])
        return rows

    def of_kind(self, *kinds: Kind) -> dict[str, SiteInfo]:
        return {name: info for name, info in self.sites.items() if info.kind in kinds}

    def as_records(self, names: Iterable[str]) -> "Outline":
        changed = {name: dataclasses.replace(self.sites[name], kind="record") for name in names}
        return dataclasses.replace(self, sites=self.sites | changed)

    def shapes(self, *kinds: Kind) -> dict[str, Shape]:
        return {name: info.shape for name, info in self.of_kind(*kinds).items()}

    def check_names(self, names: Iterable[str], source: str, *kinds: Kind) -> None:
        """Refuse any name that is not a site of one of these kinds."""
        allowed = list(self.of_kind(*kinds))
        for name in names:
            if name in allowed:
                continue
            if name in self.sites:
                problem = f"is {_KIND_WORDS[self.sites[name].kind]}"
            else:
                similar = difflib.get_close_matches(str(name), allowed, 1)
                problem = "is not in the model" + "".join(f" (is it {s!r}?)" for s in similar)
            raise ValueError(f"{source} names {name!r}, which {problem}. It may name: {allowed}.")

    def pick_unknowns(self, values: Any, source: str, *ignored: Kind) -> dict[str, Any]:
        """The value of every unknown, from a mapping that may also hold `ignored` kinds."""
        require_mapping(values, source)
        self.check_names(values, source, "unknown", *ignored)
        if lacking := [name for name in self.of_kind("unknown") if name not in values]:
            raise ValueError(f"{source} must have a value for every unknown, but lacks {lacking}.")
        return {name: values[name] for name in self.of_kind("unknown")}

    def checked_values(self, values: Mapping[str, Any], what: str) -> dict[str, Array]:
        """As arrays of the right shape, inside their supports where those are fixed."""
        arrays = {name: as_data(value, f"{what} of {name!r}") for name, value in values.items()}
        for name, array in arrays.items():
            leading_shape(name, array, self.sites[name].shape)
            self.sites[name].require_in_support(f"{what} of {name!r}", array)
        return arrays


_KIND_WORDS = {
    "unknown": "an unknown",
    "observed": "already observed",
    "record": "a recorded value",
    "factor": "a factor",
}


def require_mapping(values: Any, source: str) -> None:
    if not isinstance(values, Mapping):
        raise TypeError(
            f"{source} must be a dict of arrays by site, not a {type(values).__name__}."
        )


def marked_as_unknown(value: Array, site: str) -> Array:
    """So that what depends on it can be read from an outline."""
    return checkpoint_name(value, _MARK + site)


def unknown_named_by(equation: JaxprEqn) -> str | None:
    """The site whose value this equation of an outline gives, if it gives one."""
    is_mark = equation.primitive.name == "name" and equation.params["name"].startswith(_MARK)
    return equation.params["name"].removeprefix(_MARK) if is_mark else None


def _arrays_used_by(entry: Entry) -> list[Array]:
    leaves = jax.tree.leaves(entry.distribution if isinstance(entry, Variable) else entry.value)
    return [
        x for x in leaves if isinstance(x, Array) and (x.ndim or isinstance(x, jax.core.Tracer))
    ]


def _describe(entry: Entry) -> SiteInfo:
    shape, dtype = entry.value.shape, entry.value.dtype
    if isinstance(entry, Factor):
        return SiteInfo("factor", shape, dtype)
    dims = tuple(map(name_of, entry.dims))
    axes = tuple(dim for dim in entry.dims if isinstance(dim, Axis))
    if isinstance(entry, Record):
        return SiteInfo("record", shape, dtype, dims, axes)
    d, support = entry.distribution, entry.distribution.support
    free = not (entry.observed or support._has_atoms)
    return SiteInfo(
        "observed" if entry.observed else "unknown",
        shape,
        dtype,
        dims,
        axes,
        family=type(d).__name__,
        is_discrete=support.is_discrete,
        is_improper=_is_improper(d),
        reparameterized=d.reparameterized,
        fixed_support=None if is_traced(support) or d._masked_out is not None else support,
        unconstrained_shape=support.bijector()._inverse_shape(shape) if free else None,
        gap_ndim=d._gap_ndim,
        may_be_an_effect=free and may_be_an_effect(d, entry.value.size),
        event_ndim=len(d.event_shape),
        num_scans=entry.num_scans,
        sample_ndim=len(shape) - len(d._draw_shape(())),
        series_lengths=_series_lengths(d),
    )


def _series_lengths(node: Parametrised) -> tuple[int, ...]:
    if isinstance(node, GaussianRandomWalk | Series):
        return node.event_shape[:1]
    return tuple(length for part in node._parts() for length in _series_lengths(part))


def _is_improper(node: Parametrised) -> bool:
    return isinstance(node, Flat) or any(map(_is_improper, node._parts()))

"""`jp.flow`."""

import functools
from typing import Any, Self

import jax
import numpy as np
from jax import Array

from jaxprob import constraints
from jaxprob.bijectors._layers import as_bins
from jaxprob.bijectors._stack import KINDS, Architecture, Stack
from jaxprob.core.arrays import DType, Shape, all_to_device, float_dtype, to_device
from jaxprob.core.columns import Names
from jaxprob.core.inputs import as_count, as_float, as_key, unwrap
from jaxprob.core.parameters import Parameter, parameter, require_member
from jaxprob.core.pytree import static
from jaxprob.core.strictness import lenient
from jaxprob.core.tables import Categories, arranged
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.flows import tails
from jaxprob.distributions.flows.standardiser import Standardiser
from jaxprob.random import variates
from jaxprob.special.logs import LOG_SQRT_2PI


@lenient
def flow(
    key: Any,
    size: int,
    context_size: int = 0,
    *,
    kind: str = "coupling",
    layers: int = 8,
    hidden: Any = (64, 64),
    bins: int = 8,
) -> "Flow":
    """A normalising flow over vectors: p(x) = N(z; 0, I) |det dz/dx|, where networks map x to z.

    It is a standard normal until `jp.fit` has trained it. That also sets its units, so the data
    needs no scaling.

    Args:
        key: A JAX random key, for the networks' first weights.
        size: The length of a draw.
        context_size: If it is not 0, the flow is conditional, and `given(context)` is a
            distribution with the batch shape of the context.
        kind: "coupling" is quick both ways. "autoregressive" can do more in a layer, and draws one
            element at a time.
        layers: How many there are.
        hidden: The widths of each layer's network.
        bins: Of each rational-quadratic spline, or 0 for affine layers.

    >>> d = jp.flow(jax.random.key(0), 2, context_size=3, layers=2, hidden=(8,))
    >>> d.given(jnp.ones((5, 3))).sample(jax.random.key(1)).shape
    (5, 2)
    """
    if kind not in KINDS:
        raise ValueError(f"kind must be one of {KINDS}, but is {kind!r}.")
    widths = hidden if np.iterable(hidden) else (hidden,)
    architecture = Architecture(
        size=as_count(size, "size"),
        context_size=as_count(context_size, "context_size", least=0),
        kind=kind,
        layers=as_count(layers, "layers"),
        hidden=tuple(as_count(width, "Each of hidden") for width in widths),
        bins=as_bins(bins, "bins"),
    )
    dtype = float_dtype()
    return Flow._unchecked(
        architecture=architecture,
        layers=_new_stack(as_key(key), architecture, dtype),
        heaviness=to_device(np.zeros(size, dtype)),
        _standardiser=all_to_device(Standardiser.identity(size, context_size, dtype)),
        # An empty one still has batch axes, for indexing and `broadcast_to` to act on.
        context=None if context_size else to_device(np.zeros(0, dtype)),
        _columns=None,
        _context_columns=None,
        _categories=(None, None),
    )


@functools.partial(jax.jit, static_argnums=(1, 2))
def _new_stack(key: Array, architecture: Architecture, dtype: DType) -> Stack:
    return Stack.new(key, architecture, dtype)


class Flow(Distribution):
    """What `jp.flow` returns. Its batch shape is that of its context."""

    architecture: Architecture = static()
    layers: Stack
    heaviness: Array  # of each element's tails
    _standardiser: Standardiser
    context: Parameter = parameter(constraints.real, event_ndim=1, default=None)
    # Of the frames that it was fitted to, by which it reads any other frame.
    _columns: Names | None = static(default=None)
    _context_columns: Names | None = static(default=None)
    _categories: tuple[Categories | None, Categories | None] = static(default=(None, None))

    _never_fitted = ("context",)

    def __setstate__(self, fields: dict[str, Any]) -> None:
        """A released pickle knows no categories of its data or of its context."""
        vars(self).update({"_categories": (None, None)} | fields)

    @property
    def event_shape(self) -> Shape:
        return (self.architecture.size,)

    @lenient
    def given(self, context: Any) -> Self:
        """The distribution of x for each context, of shape `batch_shape + (context_size,)`.

        A context of one number may leave that last axis out.
        """
        context = arranged(context, self._context_columns, self._categories[1], "context")
        array, size = as_float(context, "context"), self.architecture.context_size
        array = to_device(array, float_dtype(unwrap(context), self._standardiser.root))
        if size == 1 and array.shape[-1:] != (1,):
            array = array[..., None]
        if array.shape[-1:] != (size,):
            raise ValueError(
                f"context has shape {array.shape}, but must end in the flow's context_size, {size}."
            )
        require_member("context", array, constraints.real)
        return self._with(context=array)

    def log_prob(self, x: Any) -> Array:
        context = self._standard_context()
        w, outer = self._standardiser.apply(x, context)
        u, inner = self.layers._with(context=context).inverse_and_log_det(w)
        z, last = tails.thin(self.heaviness, u)
        return _of_noise(z) + last + inner + outer

    def sample(self, key: Any, shape: Any = ()) -> Array:
        return self.sample_and_log_prob(key, shape)[0]

    def sample_and_log_prob(self, key: Any, shape: Any = ()) -> tuple[Array, Array]:
        context = self._standard_context()
        z = variates.normal(key, self._draw_shape(shape), self._dtype)
        u, first = tails.thicken(self.heaviness, z)
        w, inner = self.layers._with(context=context).forward_and_log_det(u)
        x, outer = self._standardiser.undo(w, context)
        return x, _of_noise(z) - first - inner - outer

    def _arranged(self, value: Any, name: str) -> Any:
        return arranged(value, self._columns, self._categories[0], name)

    def _brief(self) -> str:
        shown = (f"{name}={value!r}" for name, value in self.architecture._asdict().items())
        return f"Flow({', '.join(shown)})"

    def _standard_context(self) -> Array:
        if self._standardiser.root.ndim != 2:
            raise ValueError(
                "This is a stack of flows, each with its own networks, as vmap or scan returns. Use"
                " it under jax.vmap, or take one, as in jax.tree.map(lambda x: x[0], flows)."
            )
        if self.context is None:
            raise ValueError(
                f"This flow has a context_size of {self.architecture.context_size}, so it is a"
                " distribution only with a context. Use flow.given(context)."
            )
        return self._standardiser.context_units.apply(self.context)[0]


def _of_noise(z: Array) -> Array:
    return -(z**2 / 2 + LOG_SQRT_2PI).sum(-1)

"""The layers of a normalising flow, in which a network shapes a curve for each element."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.bijectors._bijector import Bijector
from jaxprob.bijectors._curves import follow, numbers_per_curve
from jaxprob.bijectors._perceptron import Perceptron
from jaxprob.core.arrays import broadcast_shapes, float_dtype, is_below, working_dtype
from jaxprob.core.inputs import as_count
from jaxprob.core.parameters import Parameter, held, parameter
from jaxprob.core.precision import full_precision
from jaxprob.core.pytree import static

_BLOCK = 1024  # rows at a time, whose temporaries then stay in the cache

# From vectors and their contexts, as columns, to the moved vectors and their log determinants.
OnColumns = Callable[[Array, Array], tuple[Array, Array]]


def by_columns(f: OnColumns, x: Array, context: Array | None) -> tuple[Array, Array]:
    """`f` for vectors on the last axis, whose batch shapes broadcast."""
    context = jnp.zeros(0, x.dtype) if context is None else context
    batch, size = broadcast_shapes(x.shape[:-1], context.shape[:-1]), x.shape[-1]
    count = math.prod(batch)
    rows = [jnp.broadcast_to(a, batch + a.shape[-1:]) for a in (x, context)]
    rows = [a.reshape(count, a.shape[-1]) for a in rows]
    if is_below(count, 2 * _BLOCK) or not isinstance(count, int):
        y, log_det = f(*(a.T for a in rows))
        return y.T.reshape(*batch, size), log_det.reshape(batch)
    blocks = -(-count // _BLOCK)
    length = -(-count // blocks)
    padded = (jnp.pad(a, ((0, blocks * length - count), (0, 0)), "edge") for a in rows)
    columns = [a.reshape(blocks, length, a.shape[-1]).mT for a in padded]
    y, log_det = jax.lax.map(lambda block: f(*block), columns)
    y, log_det = y.mT.reshape(-1, size)[:count], log_det.ravel()[:count]
    return y.reshape(*batch, size), log_det.reshape(batch)


class Conditioned(Bijector):
    """A map of vectors that may also depend on a context, whose batch shape is its own."""

    context: Parameter = parameter(constraints.real, event_ndim=1, default=None, kw_only=True)

    event_ndim = 1
    _never_fitted = ("context",)

    def forward_and_log_det(self, x: Any) -> tuple[Array, Array]:
        return self._on_rows(x, backwards=False)

    def inverse_and_log_det(self, y: Any) -> tuple[Array, Array]:
        return self._on_rows(y, backwards=True)

    def _on_rows(self, x: Array, backwards: bool) -> tuple[Array, Array]:
        if x.ndim == 0:
            raise ValueError(f"{type(self).__name__}'s argument must be a vector, not a number.")
        dtype = float_dtype(x, *jax.tree.leaves(self))
        y, log_det = by_columns(
            lambda x, context: self._on_columns(x, context, backwards),
            x.astype(working_dtype(dtype)),
            self.context,
        )
        return y.astype(dtype), log_det

    def _on_columns(self, x: Array, context: Array, backwards: bool) -> tuple[Array, Array]:
        raise NotImplementedError


class Layer(Conditioned):
    """What `Coupling` and `MaskedAutoregressive` share."""

    conditioner: Any = held()
    bins: int = static(default=0, kw_only=True)
    bound: float = static(default=5.0, kw_only=True)

    def _ask(self, inputs: Array, context: Array, elements: int) -> Array:
        """The numbers of each curve, as `follow` takes them."""
        inputs, conditioner = jnp.concatenate([inputs, context]), self.conditioner
        if isinstance(conditioner, Perceptron):
            return conditioner.outputs(inputs)
        wanted = elements, numbers_per_curve(self.bins)

        @full_precision()
        def ask(vector: Array) -> Array:
            numbers = conditioner(vector)
            if getattr(numbers, "shape", None) not in (wanted, (math.prod(wanted),)):
                found = getattr(numbers, "shape", f"a {type(numbers).__name__}")
                raise ValueError(
                    f"{type(self).__name__}'s conditioner must return one array of shape {wanted}"
                    f" or ({math.prod(wanted)},), with {wanted[1]} numbers for each of the"
                    f" {elements} elements that change, but returned {found}."
                )
            return numbers.reshape(wanted).T.astype(inputs.dtype)

        return jax.vmap(ask, in_axes=1, out_axes=2)(inputs)

    def _check_structure(self) -> None:
        super()._check_structure()
        name = type(self).__name__
        if not callable(self.conditioner):
            raise TypeError(
                f"{name}'s conditioner must be callable, but is {self.conditioner!r:.80}. Join a"
                " function to its parameters with jax.tree_util.Partial(function, parameters)."
            )
        as_bins(self.bins, f"{name}'s bins")
        if not (isinstance(self.bound, int | float) and 0 < self.bound < math.inf):
            raise ValueError(f"{name}'s bound must be a positive number, but is {self.bound!r}.")


def as_bins(value: Any, name: str) -> int:
    if (bins := as_count(value, name, least=0)) == 1:
        raise ValueError(
            f"{name} must be 0 for an affine curve, or at least 2 for a spline: not 1."
        )
    return bins


class Coupling(Layer):
    """y_i = x_i for i < split, and y_i = curve(x_i; conditioner(x[:split])_i) for the rest.

    Args:
        conditioner: Any callable pytree. It gets one vector, `x[:split]` and then any context, and
            returns `(size - split, n)` numbers, or those flattened. Zeros give the identity.
        split: How many elements stay as they are. Put a `Permute` between layers.
        bins: With 0, the curve is affine, and its n = 2 numbers are a shift and a log scale, which
            is squashed to within 5. Otherwise it is a rational-quadratic spline, with
            n = 3 bins - 1 numbers for the widths, the heights and the inner slopes.
        bound: A spline is the identity outside (-bound, bound).
        context: Of shape `(..., context_size)`. It broadcasts against x, and is never fitted.

    Dinh, Sohl-Dickstein and Bengio (2017); Durkan, Bekasov, Murray and Papamakarios (2019).

    >>> shear = jp.bijectors.Coupling(lambda kept: jnp.array([kept[0] ** 2, 0]), split=1)
    >>> print(shear.forward([3, 1]))
    [ 3. 10.]
    """

    split: int

    def _on_columns(self, x: Array, context: Array, backwards: bool) -> tuple[Array, Array]:
        if self.split >= len(x):
            raise ValueError(
                f"Coupling's split is {self.split}, but must be below the size of its argument,"
                f" {len(x)}."
            )
        kept, changed = jnp.split(x, [self.split])
        numbers = self._ask(kept, context, len(changed))
        changed, log_slopes = follow(numbers, changed, self.bound, backwards)
        return jnp.concatenate([kept, changed]), log_slopes.sum(0)

    def _check_structure(self) -> None:
        super()._check_structure()
        as_count(self.split, "Coupling's split", least=0)


class MaskedAutoregressive(Layer):
    """y_i = curve(x_i; conditioner(y_0, ..., y_(i-1), 0, ..., 0)_i), for each i in turn.

    The arguments are those of `Coupling`. The conditioner gets a vector of the whole size, and then
    any context, and returns `(size, n)` numbers. It need not be autoregressive itself: it is called
    once for each element, with that element and the later ones masked. For the inverse, and so for
    a density, those calls are one batch. Papamakarios, Pavlakou and Murray (2017).

    >>> def shift_by_the_sum(y):
    ...     return jnp.tile(jnp.array([y.sum(), 0]), 3)
    >>> print(jp.bijectors.MaskedAutoregressive(shift_by_the_sum).forward([1, 1, 1]))
    [1. 2. 4.]
    """

    def _on_columns(self, x: Array, context: Array, backwards: bool) -> tuple[Array, Array]:
        elements = jnp.arange(len(x))
        if not backwards:
            return self._in_turn(x, context)
        if isinstance(self.conditioner, Perceptron):  # whose weights are masked
            numbers = self._ask(x, context, len(x))
        else:
            masked = jnp.where(jnp.tri(len(x), k=-1, dtype=bool)[..., None], x, 0)
            numbers = jax.vmap(self._ask_about, (0, None, 0), 1)(masked, context, elements)
        x, log_slopes = follow(numbers, x, self.bound, backwards=True)
        return x, log_slopes.sum(0)

    def _in_turn(self, x: Array, context: Array) -> tuple[Array, Array]:
        def step(y: Array, element: Array) -> tuple[Array, Array]:
            numbers = self._ask_about(y, context, element)
            value, log_slope = follow(numbers, x[element], self.bound, backwards=False)
            return y.at[element].set(value), log_slope

        y, log_slopes = jax.lax.scan(step, jnp.zeros_like(x), jnp.arange(len(x)))
        return y, log_slopes.sum(0)

    def _ask_about(self, y: Array, context: Array, element: Array) -> Array:
        if isinstance(self.conditioner, Perceptron):
            return self.conditioner.outputs(jnp.concatenate([y, context]), element)
        return self._ask(y, context, len(y))[:, element]

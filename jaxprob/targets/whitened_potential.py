"""A potential in the coordinates that a fit has learned, for any sampler."""

from collections.abc import Callable
from typing import Any, Self, TypeVar

import jax.numpy as jnp
from jax import Array

from jaxprob.core.arrays import PyTree
from jaxprob.core.inputs import as_float, as_key
from jaxprob.core.pytree import Pytree, static
from jaxprob.models.batching import map_over_values
from jaxprob.random import variates
from jaxprob.targets.bound import BoundDensity
from jaxprob.targets.target import Sites
from jaxprob.targets.whitening import Whitening

T = TypeVar("T")


class WhitenedPotential(Pytree):
    """V(x) = -log p(f(x)) - log |det df/dx|, for one flat vector x that is nearly standard normal.

    It is exact however poor the fit was. Its methods map over any axes before the last.

    >>> target = {"x": jp.LogNormal(3, 0.1)}
    >>> V = jp.potential(target, coordinates=jp.laplace(target, jax.random.key(0)))
    >>> print(f"{V(jnp.ones(1)) - V(jnp.zeros(1)):.2f} {V.constrain(jnp.zeros(1))['x']:.1f}")
    0.50 20.1
    """

    _density: BoundDensity
    _whitening: Whitening
    size: int = static()

    @classmethod
    def of(cls, target: Any, fit: Any) -> Self:
        if not hasattr(type(fit), "_whitened"):
            raise TypeError(
                "coordinates must be the result of jp.nuts, jp.hmc, jp.laplace or jp.vi, but is"
                f" {fit!r:.80}."
            )
        density, whitening = fit._whitened(target)
        return cls(density, whitening, density.density.size + density.num_integrated)

    def __call__(self, x: Any) -> Array:
        """The energy at x, which is `-log_density(x)`."""
        return -self.log_density(x)

    def log_density(self, x: Any) -> Array:
        """The log density of x, up to the model's normalising constant."""
        return self._at(WhitenedPotential._log_density, x)

    def log_prior(self, x: Any) -> Array:
        """The unknowns' own log density at x, with the log Jacobians."""

        def log_prior(own: WhitenedPotential, x: Array) -> Array:
            z, log_det = own._place(x)
            return own._density.target.log_prior(z) + log_det

        return self._at(log_prior, x)

    def log_likelihood(self, x: Any) -> Array:
        """That of the observed sites and the factors: `log_density(x) - log_prior(x)`."""
        return self._at(lambda own, x: own._density.target.log_likelihood(own._place(x)[0]), x)

    def constrain(self, x: Any, key: Any = None) -> Any:
        """The model's own values at x. With a key, discrete unknowns are drawn given those."""

        def values(own: WhitenedPotential, x: Array, *key: Array) -> PyTree:
            target, (z, _) = own._density.target, own._place(x)
            return (target.drawn_at(z, *key) if key else target).constrain(z)

        return self._at(values, x, None if key is None else as_key(key))

    def init(self, key: Any) -> Array:
        """A standard normal x, which is about a draw from the posterior."""
        return variates.normal(as_key(key), (self.size,), self._density.target.dtype)

    def _whole(self, x: Array) -> tuple[Array, Array]:
        moved, integrated = jnp.split(x, [self._density.density.size])
        u, log_det = self._whitening.forward_and_log_det(moved)
        return jnp.concatenate([u, integrated]).astype(x.dtype), log_det

    def _place(self, x: Array) -> tuple[Sites, Array]:
        whole, log_det = self._whole(x)
        view = self._density.view(whole)
        return self._density.target.packing.unpack(view.position), log_det + view.log_det

    def _log_density(self, x: Array) -> Array:
        if self._density.num_integrated:
            z, log_det = self._place(x)
            return self._density.target.total(z) + log_det
        u, log_det = self._whole(x)  # by the noise, which keeps its digits in a funnel's neck
        return self._density.log_density(u) + log_det

    def _at(self, f: Callable[..., T], x: Any, key: Array | None = None) -> T:
        values = {"x": as_float(x, "x").astype(self._density.target.dtype)}
        at_once = self._density.target.draws_at_once

        def at(own: WhitenedPotential, one: Sites, *key: Array) -> T:
            return f(own, one["x"], *key)

        return map_over_values(at, self, values, {"x": (self.size,)}, key, at_once)

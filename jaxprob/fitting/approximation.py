"""A guide that stands in for a posterior, as a distribution over the posterior's own values."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob.constraints import real
from jaxprob.core.arrays import Shape
from jaxprob.core.display import brief
from jaxprob.core.inputs import as_key, as_shape
from jaxprob.distributions.distribution import Distribution
from jaxprob.fitting.results import Judged
from jaxprob.models.batching import map_over_values
from jaxprob.models.model import split_key
from jaxprob.models.potential import Potential
from jaxprob.models.trace import add_terms, kept_values, notes
from jaxprob.tracing.mapping import map_in_blocks
from jaxprob.tracing.staging import call_traced


class Approximation(Judged, Distribution, guarded=False):
    """What `jp.laplace` and `jp.vi` return: a distribution over the target's values.

    Attributes:
        guide: A Gaussian over the unconstrained unknowns, flattened in the order of their names,
            or else the fitted guide of your own.
        converged: Whether the fit came to rest. `warnings` says what is wrong, if anything is.
    """

    guide: Any
    converged: Array
    _potential: Potential

    @property
    def batch_shape(self) -> Shape:
        return ()

    @property
    def event_shape(self) -> Any:
        return self._potential.model.event_shape

    @property
    def support(self) -> Any:
        return self._potential.model.support

    @property
    def reparameterized(self) -> bool:
        return self.guide.reparameterized

    @property
    def loc(self) -> Any:
        """A Gaussian guide's mean on unconstrained space, in the structure of the values."""
        return self._by_site(self._gaussian.mean())

    @property
    def scale(self) -> Any:
        """A Gaussian guide's standard deviations on unconstrained space, likewise."""
        return self._by_site(self._gaussian.variance() ** 0.5)

    def sample(self, key: Any, shape: Any = ()) -> Any:
        """The unknowns and the recorded values, with `shape` in front."""
        return self.sample_and_log_prob(key, shape)[0]

    def sample_and_log_prob(self, key: Any, shape: Any = ()) -> tuple[Any, Array]:
        key, shape = as_key(key), as_shape(shape)
        self._require_single()

        def draw_all(self: Approximation, key: Array) -> tuple[Any, Array]:
            if self._is_gaussian:
                return map_in_blocks(self._push, self.guide.sample_and_log_prob(key, shape), shape)
            return map_in_blocks(self._draw_from_own_guide, split_key(key, shape), shape)

        return call_traced(draw_all, self, key)

    def log_prob(self, x: Any) -> Array:
        """The log density of the unknowns in x. Recorded values are ignored."""
        self._require_single()
        outline, values = self._potential.model._outline(), self._potential._naming.to_sites(x)
        values = outline.pick_unknowns(values, "The values given to log_prob", "record")
        if not self._is_gaussian:
            return self.guide.log_prob(values)
        return map_over_values(Approximation._pull, self, values, outline.shapes("unknown"))

    def mean(self) -> Any:
        """If the guide is Gaussian and no unknown is constrained. Otherwise, average draws."""
        self._require_unconstrained("mean")
        return self.loc

    def variance(self) -> Any:
        self._require_unconstrained("variance")
        return self._by_site(self._gaussian.variance())

    def __repr__(self) -> str:
        return self._brief()

    def _brief(self) -> str:
        about = f"{self._potential.model._title}, converged={brief(self.converged)}"
        return f"<{type(self).__name__} of {about}>"

    def _as_init(self, key: Array, num_chains: int) -> Any:
        if self._potential._naming.is_for_function:  # whose init gives the shapes of one value
            return self.sample(key)
        return self.sample(key, (num_chains,))

    @property
    def _is_gaussian(self) -> bool:
        return isinstance(self.guide.event_shape, tuple)

    @property
    def _gaussian(self) -> Distribution:
        if not self._is_gaussian:
            raise NotImplementedError("A guide of your own has no loc or scale. Read its params.")
        return self.guide

    def _by_site(self, vector: Array) -> Any:
        return self._potential._naming.from_sites(self._potential._packing.unpack(vector))

    def _push(self, drawn: tuple[Array, Array]) -> tuple[Any, Array]:
        U, z = self._potential, self._potential._packing.unpack(drawn[0])
        return U._constrain(z), drawn[1] - add_terms(notes(U._run(z)).values())

    def _pull(self, values: Mapping[str, Array]) -> Array:
        U = self._potential
        z = U._packing.pack(U._unconstrain(values))
        is_inside = jnp.isfinite(z).all()
        z = jnp.where(is_inside, z, 0)
        result = self.guide.log_prob(z) - add_terms(notes(U._run(U._packing.unpack(z))).values())
        has_nan = jnp.array([jnp.isnan(x).any() for x in values.values()]).any()
        return jnp.where(is_inside, result, jnp.where(has_nan, jnp.nan, -jnp.inf))

    def _draw_from_own_guide(self, key: Array) -> tuple[Any, Array]:
        U, values = self._potential, self.guide._draw(key, {})
        return U._naming.from_sites(kept_values(U.model._run_at(values))), self.guide._log_joint(
            values
        )

    def _require_single(self) -> None:
        if shape := jnp.shape(self.converged):
            raise ValueError(
                f"This is a batch of {shape} results. Use jax.vmap over it, or take one, as in"
                " jax.tree.map(lambda x: x[0], results)."
            )

    def _require_unconstrained(self, statistic: str) -> None:
        for name, info in self._potential.model._outline().of_kind("unknown").items():
            if info.fixed_support != real:
                raise NotImplementedError(
                    f"There is no formula for the {statistic} of the constrained site {name!r}."
                    " Average draws from sample, or read loc and scale."
                )
